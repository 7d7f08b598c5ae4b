// What a collector does besides, where it has a seating.
#ifndef PUFFER_COLLECT_OPPONENTS_H
#define PUFFER_COLLECT_OPPONENTS_H

#include "cursor.h"

static inline size_t first_seat(const Cursor *cursor) {
    return cursor->segment * (size_t)cursor->rollout->rows;
}

// Call once a step's `active` is recorded.
static inline void hide_opponents(const Cursor *cursor, int step) {
    const int32_t *players = cursor->seating->seats.players + first_seat(cursor);
    uint8_t *active = cursor->rollout->active + observation_index(cursor, step);
    memcpy(cursor->seating->seats.acting + first_seat(cursor), active, (size_t)cursor->rows);
    for (int row = 0; row < cursor->rows; row++) active[row] &= !players[row];
}

// The rollout holds actions in the learner's units.
static inline void adopt_action(const PufActor *ours, const PufActor *theirs, const float *from,
                                float *to) {
    memcpy(to, from, (size_t)ours->dims * sizeof *to);
    for (int dim = 0; ours->has_numbers && dim < ours->dims; dim++) {
        const float in_box = theirs->centre[dim] + theirs->radius[dim] * from[dim];
        to[dim] = (in_box - ours->centre[dim]) / ours->radius[dim];
    }
}

// Call after the learner has decided. Each opponent takes all its rows at once.
static inline void decide_for_opponents(const Cursor *cursor, int step, PufDraw draw) {
    const PufSeating *seating = cursor->seating;
    const PufActor *actor = &cursor->policy->network->actor;
    const int32_t *players = seating->seats.players + first_seat(cursor);
    const size_t rows = (size_t)cursor->rows, dims = (size_t)actor->dims;
    uint8_t waiting[rows], chosen[rows];
    float log_probs[rows], *actions = cursor->outgoing;
    for (size_t row = 0; row < rows; row++) {
        waiting[row] = players[row] && seating->seats.acting[first_seat(cursor) + row];
    }
    draw.noise = seating->greedy ? PUF_GREEDY : PUF_FRESH;
    for (const uint8_t *next; (next = memchr(waiting, 1, rows));) {
        const int32_t player = players[next - waiting];
        for (size_t row = 0; row < rows; row++) {
            chosen[row] = waiting[row] && players[row] == player;
        }
        const PufDecision decision = {
            .rows = cursor->rows,
            .obs = cursor->rollout->obs + observation_index(cursor, step) * cursor->obs_bytes,
            .masks = masks_at(cursor, step),
            .active = chosen,
            .state = seating->state + first_seat(cursor) * (size_t)seating->network->state_size,
            .draw = &draw,
            .actions = actions,
            .log_probs = log_probs,
            .row_by_row = cursor->row_by_row,
        };
        cursor->policy->kernels->decide(seating->network, seating->weights[player], &decision,
                                        cursor->workspace);
        for (size_t row = 0; row < rows; row++) {
            if (!chosen[row]) continue;
            adopt_action(actor, &seating->network->actor, actions + row * dims,
                         (float *)actions_at(cursor, step) + row * dims);
            waiting[row] = 0;
        }
    }
}

// Call once a step's outcome is recorded.
static inline void close_opponents_episodes(const Cursor *cursor, int step) {
    const PufSeating *seating = cursor->seating;
    const PufRows outcome = rows_after(cursor, step);
    const size_t size = seating->weights ? (size_t)seating->network->state_size : 0;
    for (size_t row = 0; size && row < (size_t)cursor->rows; row++) {
        if (!(outcome.terminated[row] | outcome.truncated[row])) continue;
        memset(seating->state + (first_seat(cursor) + row) * size, 0, size * sizeof(float));
    }
}

#endif
