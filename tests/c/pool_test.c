// Several threads share one pool. Every item must run exactly once, and be seen to have run.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "system/team.h"
#include "system/tuner.h"

enum { LEADERS = 3, ROUNDS = 150, MAX_ITEMS = 37, LOOPS = 5 };

static void outlast_a_spin(void) { nanosleep(&(struct timespec){.tv_nsec = 400000}, NULL); }

static void count(void *counts, int item) {
    if (item == MAX_ITEMS - 2) outlast_a_spin();
    ((int *)counts)[item]++;
}

static void count_first(void *counts) { count(counts, 0); }

static void lead(PufTeam *team, void *round) {
    int counts[MAX_ITEMS] = {0}, expected[MAX_ITEMS] = {0};
    for (int loop = 0; loop < LOOPS; loop++) {
        const int items = (*(int *)round + 7 * loop) % MAX_ITEMS;
        if (items == 5) outlast_a_spin();  // so that the members leave, and are hired again
        puf_team_run(team, count, counts, items);
        for (int i = 0; i < MAX_ITEMS; i++) assert(counts[i] == (expected[i] += i < items));
    }
}

static void *use_pool(void *pool) {
    for (int round = 0; round < ROUNDS; round++) {
        const int items = round % MAX_ITEMS;
        int sent = 0, counts[MAX_ITEMS] = {0};
        PufErrand errand = {.run = count_first, .context = &sent};
        puf_pool_post(pool, &errand, round);
        puf_run_loop(pool, 1 + round % 19, count, counts, items);
        puf_team_lead(pool, PUF_MAX_TEAM, lead, &round);
        if (puf_pool_recall(pool, &errand)) count_first(&sent);
        assert(sent == 1);
        for (int i = 0; i < MAX_ITEMS; i++) assert(counts[i] == (i < items));
    }
    return NULL;
}

static void meet(void *barrier, int item) { (void)item, pthread_barrier_wait(barrier); }

static void test_pool(int threads) {
    PufPool *pool = puf_pool_create(threads);
    assert(puf_pool_threads(pool) == threads);
    pthread_t leaders[LEADERS];
    for (int i = 0; i < LEADERS; i++) assert(!pthread_create(&leaders[i], NULL, use_pool, pool));
    for (int i = 0; i < LEADERS; i++) pthread_join(leaders[i], NULL);

    // This ends only if every worker comes, whether it was spinning or asleep.
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, (unsigned)threads);
    for (long pause = 0; pause < 1200000; pause += 30000) {
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        puf_run_loop(pool, threads, meet, &barrier, threads);
    }
    pthread_barrier_destroy(&barrier);
    puf_pool_destroy(pool);
}

static bool count_round(PufTeam *team, void *rounds) {
    int counts[MAX_ITEMS] = {0};
    puf_team_run(team, count, counts, MAX_ITEMS);
    for (int i = 0; i < MAX_ITEMS; i++) assert(counts[i] == 1);
    return ++*(int *)rounds < ROUNDS;
}

// These rounds outlast a window, so the team changes its size among them.
static void test_rounds(int threads) {
    PufPool *pool = puf_pool_create(threads);
    PufTuner tuner = puf_tuner(threads);
    tuner.kept_mean = 1;  // as after its first rest
    int rounds = 0;
    puf_team_repeat(pool, &tuner, count_round, &rounds);
    assert(rounds == ROUNDS);
    puf_pool_destroy(pool);
}

// A modelled machine, in nanoseconds. Each helper adds to the hand-off. A team that outnumbers the
// free cores stalls for a whole time slice, and the more often the larger it is.
typedef struct {
    double work;
    int free_cores;
} Machine;

#define SLICE 4e6

static double unstalled(Machine machine, int size) {
    const int running = size < machine.free_cores ? size : machine.free_cores;
    return machine.work / running + (size > 1) * (900 + 150 * size);
}

// Gives the time taken over that of the best size.
static double tune(PufTuner *tuner, Machine machine, double nanoseconds) {
    double total = 0, best = machine.work, runs = 0;
    for (int size = 1; size <= tuner->most && size <= machine.free_cores; size++) {
        if (unstalled(machine, size) < best) best = unstalled(machine, size);
    }
    for (unsigned luck = 1; total < nanoseconds; runs++) {
        const int size = tuner->size;
        assert(1 <= size && size <= tuner->most);
        const double chance = (double)((luck = luck * 1664525 + 1013904223) >> 8) / (1 << 24);
        double taken = unstalled(machine, size);
        if (chance < taken / SLICE * (size - machine.free_cores)) taken += SLICE;
        const double noisy = taken * ((int64_t)runs % 7 ? 1 : 5);
        if (tuner->most > 1 && tuner->rest-- <= 0) puf_tuner_report(tuner, (int64_t)noisy);
        total += taken;
    }
    return total / runs / best;
}

static void test_tuner(int most) {
    static const Machine machines[] = {{300, 64}, {3e6, 64}, {1500, 64}, {4e4, 64}, {6000, 64},
                                       {4e5, 64}, {4e5, 1},  {4e5, 8},   {4e4, 2},  {3e6, 64}};
    PufTuner tuner = puf_tuner(most);
    assert(tune(&tuner, (Machine){1e7 * most, 64}, 2e8) <
           1.001);  // a short run tries no other size
    for (size_t i = 0; i < sizeof machines / sizeof *machines; i++) {
        const double span = machines[i].work < 1e4 ? 5e8 : 3e10;
        tuner.rest = 0;                   // it is counted in runs, which may now be far longer
        tune(&tuner, machines[i], span);  // it finds its way from the last machine's size
        assert(tune(&tuner, machines[i], span) < 1.05);
    }
}

int main(void) {
    static const int threads[] = {1, 2, 3, 5, 16, 64};
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        test_pool(threads[i]);
        test_rounds(threads[i]);
        test_tuner(threads[i]);
    }
    puts("pool_test passed");
}
