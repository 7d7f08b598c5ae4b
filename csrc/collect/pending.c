#include "pending.h"

#include "system/parallel.h"

enum { SHARED_ROWS = 1024 };  // fewer do not repay a hand-off

// One row of one segment.
typedef struct {
    const PufPending *pending;
    size_t segment, row, seat;  // seat: among the rows of all segments
} Agent;

// In an array with `more` steps than the horizon.
static size_t index_at(Agent agent, int step, int more) {
    const PufRollout *rollout = agent.pending->rollout;
    const size_t steps = agent.segment * (size_t)(rollout->horizon + more) + (size_t)step;
    return steps * (size_t)rollout->rows + agent.row;
}

// Beyond the last step, a rollout has only what is seen.
static void put(Agent agent, int step) {
    const PufPending *pending = agent.pending;
    for (const PufMoved *x = pending->moved; x < pending->moved + pending->moved_count; x++) {
        if (step == pending->rollout->horizon && !x->is_seen) continue;
        memcpy(x->played + index_at(agent, step, x->is_seen) * x->bytes,
               x->held + agent.seat * x->bytes, x->bytes);
    }
    pending->rollout->active[index_at(agent, step, 1)] = true;
}

static void take(Agent agent, int step) {
    const PufPending *pending = agent.pending;
    const PufRollout *rollout = pending->rollout;
    for (const PufMoved *x = pending->moved; x < pending->moved + pending->moved_count; x++) {
        memcpy(x->held + agent.seat * x->bytes,
               x->played + index_at(agent, step, x->is_seen) * x->bytes, x->bytes);
    }
    rollout->active[index_at(agent, step, 1)] = false;
    pending->rewards[agent.seat] = 0;
    for (int later = step; later < rollout->horizon; later++) {
        pending->rewards[agent.seat] += rollout->rewards[index_at(agent, later, 0)];
        rollout->rewards[index_at(agent, later, 0)] = 0;
    }
}

// Gives the step of the action after which the agent still waits, or -1.
static int open_step(Agent agent) {
    const PufRollout *rollout = agent.pending->rollout;
    if (rollout->active[index_at(agent, rollout->horizon, 1)]) return -1;
    for (int step = rollout->horizon - 1; step >= 0; step--) {
        const size_t at = index_at(agent, step, 0);
        if (rollout->terminated[at] | rollout->truncated[at]) break;
        if (rollout->active[index_at(agent, step, 1)]) return step;
    }
    return -1;
}

static bool exchange_segment(const void *context, int segment) {
    const PufPending *pending = context;
    const PufRollout *rollout = pending->rollout;
    const size_t rows = (size_t)rollout->rows, bytes = pending->state_bytes;
    for (size_t row = 0, seat = (size_t)segment * rows; row < rows; row++, seat++) {
        const Agent agent = {pending, (size_t)segment, row, seat};
        char *state = pending->state + seat * bytes, *first = pending->initial_state + seat * bytes;
        if (pending->active[seat] && !rollout->active[index_at(agent, 0, 1)]) {
            put(agent, 0);
            rollout->rewards[index_at(agent, 0, 0)] += pending->rewards[seat];
            memcpy(first, state, bytes);
        }
        const int step = open_step(agent);
        pending->active[seat] = step >= 0;
        if (step < 0) continue;
        take(agent, step);
        put(agent, rollout->horizon);
        // An action at step 0 may have been held before, and then only `initial_state` knows of it.
        memcpy(state, step ? pending->last_state + seat * bytes : first, bytes);
    }
    return true;
}

void puf_exchange_pending(PufPool *pool, const PufPending *pending) {
    const PufRollout *rollout = pending->rollout;
    parallel_for(pool, exchange_segment, pending, rollout->segments,
                 (int64_t)rollout->segments * rollout->rows >= SHARED_ROWS);
}
