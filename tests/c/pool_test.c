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

// A modelled machine, in nanoseconds: each helper adds to the hand-off.
static double cost(double work, int size) { return work / size + (size > 1) * (900 + 150 * size); }

// Gives the time taken over that of the best size.
static double tune(PufTuner *tuner, double work, int runs) {
    double total = 0, best = work;
    for (int size = 1; size <= tuner->most; size++) {
        if (cost(work, size) < best) best = cost(work, size);
    }
    for (int run = 0; run < runs; run++) {
        const bool timed = puf_tuner_wants_time(tuner);
        assert(1 <= tuner->size && tuner->size <= tuner->most);
        const double taken = cost(work, tuner->size);
        if (timed) puf_tuner_report(tuner, (int64_t)taken * (run % 7 ? 1 : 5));  // with outliers
        total += taken;
    }
    return total / runs / best;
}

static void test_tuner(int most) {
    static const double works[] = {300, 3e6, 1500, 4e4, 6000, 4e5};
    PufTuner tuner = puf_tuner(most);
    for (size_t i = 0; i < sizeof works / sizeof *works; i++) {
        tune(&tuner, works[i], 300000);  // it finds its way from the last work's size
        assert(tune(&tuner, works[i], 300000) < 1.05);
    }
}

int main(void) {
    static const int threads[] = {1, 2, 3, 5, 16, 64};
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        test_pool(threads[i]);
        test_tuner(threads[i]);
    }
    puts("pool_test passed");
}
