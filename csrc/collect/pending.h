// Actions whose outcome is not known when their rollout ends. See puffer/experience/rollout.py.
#ifndef PUFFER_COLLECT_PENDING_H
#define PUFFER_COLLECT_PENDING_H

#include "rollout.h"
#include "system/pool.h"

enum { PUF_MOST_MOVED = 6 };

// One of a rollout's arrays, of which a row moves with the action.
typedef struct {
    char *played;  // [segments][horizon + is_seen][rows][bytes]
    char *held;    // [segments][rows][bytes]
    size_t bytes;
    bool is_seen;  // earlier actions bootstrap from it
} PufMoved;

// All of it is borrowed, and the arrays are [segments][rows].
typedef struct {
    const PufRollout *rollout;
    PufMoved moved[PUF_MOST_MOVED];
    int moved_count;
    uint8_t *active;  // an action is held
    float *rewards;   // that it has earned so far
    // The last two are the rollout's. They are given here because it lacks a torch network's.
    size_t state_bytes;
    char *state, *initial_state, *last_state;
} PufPending;

// Gives a new rollout the actions that were held, and takes those that it leaves open.
void puf_exchange_pending(PufPool *pool, const PufPending *pending);

#endif
