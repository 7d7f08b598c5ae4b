// Worker threads that run errands. Any number of threads may post and wait at once. Each worker has
// a mailbox of its own, so no lock is shared unless all are busy. team.h spreads loops over them.
#ifndef PUFFER_POOL_H
#define PUFFER_POOL_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct PufPool PufPool;

// Owned by the poster, who sets `run` and `context`, zeroes the rest, and keeps it while it is out.
typedef struct PufErrand {
    void (*run)(void *context);
    void *context;
    atomic_int out;            // 1 from posting until it has run or is recalled
    struct PufWorker *worker;  // whose mailbox it went to; NULL for the backlog
    struct PufErrand *next;    // in the backlog, under its lock
} PufErrand;

// `threads` counts the caller. Where the system refuses threads, the pool has fewer, down to the
// caller alone. Gives NULL only when out of memory.
PufPool *puf_pool_create(int threads);
// No errand may be out.
void puf_pool_destroy(PufPool *pool);
int puf_pool_threads(const PufPool *pool);
// The most threads that a new team may have; at first, all.
int puf_pool_team_size(const PufPool *pool);
void puf_pool_limit_teams(PufPool *pool, int size);
// True in a forked child, where the workers do not exist and the caller runs every new errand.
bool puf_pool_is_orphaned(const PufPool *pool);

// Errands of one `affinity` go to the same worker whenever it is free, so their data stays put.
void puf_pool_post(PufPool *pool, PufErrand *errand, int affinity);
// Takes back an errand that no worker has begun, and gives true; or else waits for its end.
bool puf_pool_recall(PufPool *pool, PufErrand *errand);
// True while an errand waits for a free worker.
bool puf_pool_has_backlog(const PufPool *pool);

// A count of work left: lowering it publishes that work's results to the thread that awaits 0.
void puf_pool_count_down(PufPool *pool, atomic_int *count, int done);
void puf_pool_await_zero(PufPool *pool, const atomic_int *count);

#endif
