// Worker threads that run the items of jobs. Any number of threads may submit and wait at once.
#ifndef PUFFER_POOL_H
#define PUFFER_POOL_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct PufPool PufPool;
typedef void (*PufWork)(void *context, int item);

// Owned by the submitter, who keeps it alive until puf_pool_wait returns.
typedef struct PufJob {
    PufWork work;
    void *context;
    int items;
    int claimed;          // guarded by the pool's lock
    struct PufJob *next;  // likewise
    atomic_int unfinished;
} PufJob;

// `threads` counts the caller. Where the system refuses threads, the pool has fewer, down to the
// caller alone. Gives NULL only when out of memory.
PufPool *puf_pool_create(int threads);
// No job may be in flight.
void puf_pool_destroy(PufPool *pool);
int puf_pool_threads(const PufPool *pool);
// True in a forked child, where the workers do not exist and the caller runs every new job.
bool puf_pool_is_orphaned(const PufPool *pool);

// Has work(context, item) called exactly once for each item in [0, items).
void puf_pool_submit(PufPool *pool, PufJob *job, PufWork work, void *context, int items);
// Runs the job's unclaimed items on the caller, then waits for the rest.
void puf_pool_wait(PufPool *pool, PufJob *job);
// Submit, then wait.
void puf_pool_run(PufPool *pool, PufWork work, void *context, int items);

#endif
