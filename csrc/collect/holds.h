// policy.action_repeat, where the envs cannot pause. An agent decides, and keeps that action for
// its next few steps, unless its episode ends or the action is masked. Its row is inactive
// meanwhile, so what it earns counts toward the decision.
#ifndef PUFFER_COLLECT_HOLDS_H
#define PUFFER_COLLECT_HOLDS_H

#include "cursor.h"

typedef struct {
    int32_t left;  // steps
    int32_t acts;  // at this step, whether it decides or holds
    union {
        int32_t choice;
        float number;
    } action[];  // as the env takes it
} Hold;

static inline size_t seat_of(const Cursor *cursor, int row) {
    return cursor->segment * (size_t)cursor->rollout->rows + cursor->first_row + (size_t)row;
}

static inline Hold *hold_of(const Cursor *cursor, int row) {
    const size_t words = 2 + (size_t)cursor->policy->network->actor.dims;
    return (Hold *)(cursor->holds.rows + seat_of(cursor, row) * words);
}

static inline bool is_masked(const PufActor *actor, const Hold *hold, const uint8_t *mask) {
    for (int dim = 0; actor->mask_bytes && dim < actor->dims; dim++) {
        if (actor->types[dim] != PUF_DISCRETE) continue;
        const int choice =
            actor->has_numbers ? (int)hold->action[dim].number : hold->action[dim].choice;
        if (!mask[actor->firsts[dim] + choice]) return true;
    }
    return false;
}

// Call once a step's `active` is recorded, and the outcome of the one before.
static inline void hide_holders(const Cursor *cursor, int step) {
    const PufActor *actor = &cursor->policy->network->actor;
    const PufRows seen = rows_after(cursor, step - 1);
    uint8_t *active = cursor->rollout->active + observation_index(cursor, step);
    for (int row = 0; cursor->holds.rows && row < cursor->rows; row++) {
        Hold *hold = hold_of(cursor, row);
        const uint8_t *mask = seen.masks + (size_t)row * (size_t)actor->mask_bytes;
        hold->acts = active[row];
        if (step && (seen.terminated[row] | seen.truncated[row])) hold->left = 0;
        if (hold->acts && hold->left && is_masked(actor, hold, mask)) hold->left = 0;
        active[row] &= !hold->left;
    }
}

// Call once all have decided, with actions[rows][dims]. Keeps the new ones, and puts in the held.
static inline void hold_actions(const Cursor *cursor, char *actions) {
    const size_t bytes = (size_t)cursor->policy->network->actor.dims * sizeof(float);
    for (int row = 0; cursor->holds.rows && row < cursor->rows; row++, actions += bytes) {
        Hold *hold = hold_of(cursor, row);
        if (!hold->acts) continue;
        if (hold->left) {
            memcpy(actions, hold->action, bytes);
        } else {
            const PufSeating *seating = cursor->seating;
            hold->left =
                cursor->holds.repeats[seating && seating->seats.players[seat_of(cursor, row)]];
            memcpy(hold->action, actions, bytes);
        }
        hold->left--;
    }
}

#endif
