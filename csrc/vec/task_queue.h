// A block's queue of tasks, and its record of them. The caller owns the arrays, and touches them
// only while the block is idle: it fills `waiting` and empties `finished`.
#ifndef PUFFER_TASK_QUEUE_H
#define PUFFER_TASK_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    PUF_NO_TASK,
    PUF_SEED_TASK,
    PUF_LEVEL_TASK,
    PUF_ORDINARY_EPISODE,  // recorded, but begun as if there were no tasks
} PufTaskKind;

// Every field has 64 bits, so that there is no padding to agree on.
typedef struct {
    uint64_t kind, seed;
    int64_t ticket, epoch;       // the caller's
    uint64_t level, level_size;  // an address
} PufDealt;

typedef struct {
    PufDealt task;
    double episodes, total_reward, length, score, perf;  // sums over the env's agents
} PufRecord;

typedef struct {
    int64_t dealt, taken;  // task i waits at i % capacity
    int64_t finished;
    int64_t closed;  // no more will be dealt, so do not wait for them
    int64_t padding[12];
} PufQueueCounts;

typedef struct {
    PufQueueCounts *counts;  // NULL without task sets
    int64_t capacity;
    PufDealt *waiting;    // [capacity]
    PufRecord *running;   // [envs]
    PufRecord *finished;  // [capacity + envs]
} PufTaskQueue;

// The next step could need more tasks than there are.
static inline bool puf_queue_is_short(const PufTaskQueue *queue, int envs) {
    const PufQueueCounts *counts = queue->counts;
    return counts && !counts->closed && counts->dealt - counts->taken < envs;
}

static inline bool puf_queue_is_empty(const PufTaskQueue *queue) {
    return queue->counts->taken == queue->counts->dealt;
}

static inline const PufDealt *puf_queue_take(const PufTaskQueue *queue, int env) {
    queue->running[env] =
        (PufRecord){.task = queue->waiting[queue->counts->taken++ % queue->capacity]};
    return &queue->running[env].task;
}

static inline void puf_queue_finish(const PufTaskQueue *queue, int env) {
    if (queue->running[env].task.kind == PUF_NO_TASK) return;
    queue->finished[queue->counts->finished++] = queue->running[env];
    queue->running[env].task.kind = PUF_NO_TASK;
}

#endif
