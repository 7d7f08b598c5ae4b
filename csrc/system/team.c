#include "team.h"

#include "spin.h"

// A loop's number, from 1, above a count of items. With the two in one word, a member that wakes
// late cannot take an item of one loop for an item of another.
typedef uint64_t Tagged;

static Tagged tag(uint32_t loop, uint32_t items) { return (Tagged)loop << 32 | items; }

static uint32_t loop_of(Tagged tagged) { return (uint32_t)(tagged >> 32); }

static uint32_t items_of(Tagged tagged) { return (uint32_t)tagged; }

#define LAST_LOOP UINT32_MAX  // after which the members leave

typedef struct {
    _Alignas(PUF_CACHE_LINE) _Atomic Tagged taken;  // of its range
    _Alignas(PUF_CACHE_LINE) PufErrand errand;      // out while a worker holds the place
    PufTeam *team;
} Member;

struct PufTeam {
    _Alignas(PUF_CACHE_LINE) _Atomic Tagged posted;
    PufWork work;  // a member may read these two only while it holds an item
    void *context;
    PufPool *pool;
    Member *members;  // the first is the leader's
    int size;
    _Alignas(PUF_CACHE_LINE) atomic_int unfinished;
};

static int least(int a, int b) { return a < b ? a : b; }

int puf_team_size(const PufTeam *team) { return team->size; }

// Gives the next of the `length` places in a member's range, or -1.
static int claim(Member *own, uint32_t loop, uint32_t length) {
    Tagged seen = atomic_load(&own->taken);
    for (;;) {
        const uint32_t next = loop_of(seen) == loop ? items_of(seen) : 0;
        if (loop_of(seen) > loop || next == length) return -1;
        if (atomic_compare_exchange_weak(&own->taken, &seen, tag(loop, next + 1))) {
            return (int)next;
        }
    }
}

// Works through the member's own range, and then the others'.
static void take_part(PufTeam *team, int member, Tagged posted) {
    const int64_t items = items_of(posted);
    const int ranges = least(team->size, (int)items);
    for (int i = 0; member < ranges && i < ranges && atomic_load(&team->posted) == posted; i++) {
        const int range = (member + i) % ranges, first = (int)(items * range / ranges);
        const uint32_t length = (uint32_t)(items * (range + 1) / ranges - first);
        int done = 0;
        for (int next; (next = claim(&team->members[range], loop_of(posted), length)) >= 0;
             done++) {
            team->work(team->context, first + next);
        }
        if (done) puf_pool_count_down(team->pool, &team->unfinished, done);
    }
}

// A worker's errand. It gives up its place rather than idle long, or while other work waits.
static void serve(void *context) {
    const Member *own = context;
    PufTeam *team = own->team;
    PufSpin spin = {0};
    for (Tagged seen = 0; loop_of(seen) != LAST_LOOP;) {
        const Tagged posted = atomic_load(&team->posted);
        if (posted != seen) {
            take_part(team, (int)(own - team->members), seen = posted);
            spin = (PufSpin){0};
        } else if (puf_pool_has_backlog(team->pool) || !puf_spin_idle(&spin)) {
            return;
        }
    }
}

static void run(PufTeam *team, uint32_t loop, PufWork work, void *context, int items) {
    team->work = work, team->context = context;
    atomic_store_explicit(&team->unfinished, items, memory_order_relaxed);
    atomic_store(&team->posted, tag(loop, (uint32_t)items));
    for (int member = 1; member < least(team->size, items); member++) {
        PufErrand *errand = &team->members[member].errand;
        if (!atomic_load(&errand->out)) puf_pool_post(team->pool, errand, member - 1);
    }
    take_part(team, 0, tag(loop, (uint32_t)items));
    puf_pool_await_zero(team->pool, &team->unfinished);
}

void puf_team_run(PufTeam *team, PufWork work, void *context, int items) {
    if (team->size > 1 && items > 1) {
        run(team, loop_of(atomic_load(&team->posted)) + 1, work, context, items);
    } else {
        for (int item = 0; item < items; item++) work(context, item);
    }
}

void puf_team_lead(PufPool *pool, int size, void (*lead)(PufTeam *, void *), void *context) {
    size = size < 1 ? 1 : least(least(size, PUF_MAX_TEAM), puf_pool_team_size(pool));
    Member members[size];
    PufTeam team = {.pool = pool, .members = members, .size = size};
    for (int i = 0; i < size; i++) {
        members[i] = (Member){.errand = {.run = serve, .context = &members[i]}, .team = &team};
    }
    lead(&team, context);
    if (loop_of(atomic_load(&team.posted)) != LAST_LOOP) {
        atomic_store(&team.posted, tag(LAST_LOOP, 0));
    }
    for (int i = 1; i < size; i++) puf_pool_recall(pool, &members[i].errand);
}

typedef struct {
    PufTuner *tuner;
    bool (*round)(PufTeam *, void *);
    void *context;
    bool goes_on;
} Rounds;

static void lead_rounds(PufTeam *team, void *context) {
    Rounds *rounds = context;
    for (const int size = rounds->tuner->size; rounds->goes_on && rounds->tuner->size == size;) {
        puf_tuner_begin(rounds->tuner);
        rounds->goes_on = rounds->round(team, rounds->context);
        puf_tuner_end(rounds->tuner);
    }
}

void puf_team_repeat(PufPool *pool, PufTuner *tuner, bool (*round)(PufTeam *, void *),
                     void *context) {
    Rounds rounds = {tuner, round, context, true};
    while (rounds.goes_on) puf_team_lead(pool, tuner->size, lead_rounds, &rounds);
}

typedef struct {
    PufWork work;
    void *context;
    int items;
} Loop;

static void lead_loop(PufTeam *team, void *context) {
    const Loop *loop = context;
    run(team, LAST_LOOP, loop->work, loop->context, loop->items);
}

void puf_run_loop(PufPool *pool, int size, PufWork work, void *context, int items) {
    size = least(least(size, items), puf_pool_team_size(pool));
    if (size > 1) {
        puf_team_lead(pool, size, lead_loop, &(Loop){work, context, items});
    } else {
        for (int item = 0; item < items; item++) work(context, item);
    }
}
