// A block's hand of tasks, and its record of them. The caller owns the arrays, and touches them
// only while the block is idle: it fills `waiting` and empties `finished`.
#ifndef PUFFER_HAND_H
#define PUFFER_HAND_H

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
} PufHandCounts;

typedef struct {
    PufHandCounts *counts;  // NULL without task sets
    int64_t capacity;
    PufDealt *waiting;    // [capacity]
    PufRecord *running;   // [envs]
    PufRecord *finished;  // [capacity + envs]
} PufHand;

// The next step could need more tasks than there are.
static inline bool puf_hand_is_short(const PufHand *hand, int envs) {
    const PufHandCounts *counts = hand->counts;
    return counts && !counts->closed && counts->dealt - counts->taken < envs;
}

static inline bool puf_hand_is_empty(const PufHand *hand) {
    return hand->counts->taken == hand->counts->dealt;
}

static inline const PufDealt *puf_hand_take(const PufHand *hand, int env) {
    hand->running[env] = (PufRecord){.task = hand->waiting[hand->counts->taken++ % hand->capacity]};
    return &hand->running[env].task;
}

static inline void puf_hand_finish(const PufHand *hand, int env) {
    if (hand->running[env].task.kind == PUF_NO_TASK) return;
    hand->finished[hand->counts->finished++] = hand->running[env];
    hand->running[env].task.kind = PUF_NO_TASK;
}

#endif
