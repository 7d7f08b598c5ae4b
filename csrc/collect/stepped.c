#include "stepped.h"

#include "holds.h"
#include "opponents.h"
#include "system/parallel.h"

// Workers have gone to sleep while the envs stepped, and a shorter turn does not repay waking them.
#define WAKING_NANOSECONDS 100000

typedef struct {
    const PufSteppedBuffer *buffer;
    int step;
} Turn;

static void record_outcome(const Cursor *cursor, const PufRows *from, size_t first, int step) {
    const PufRows to = rows_after(cursor, step);
    const size_t rows = (size_t)cursor->rows, bytes = cursor->obs_bytes;
    const size_t flags = (size_t)cursor->policy->network->actor.mask_bytes;
    const bool has_room = cursor->rollout->final_period == 1;
    memcpy(to.rewards, from->rewards + first, rows * sizeof(float));
    memcpy(to.terminated, from->terminated + first, rows);
    memcpy(to.truncated, from->truncated + first, rows);
    for (size_t row = 0; row < rows; row++) {
        if (!(to.truncated[row] || (to.terminated[row] && has_room))) continue;
        memcpy(to.final_obs + row * bytes, from->final_obs + (first + row) * bytes, bytes);
        if (to.final_masks)
            memcpy(to.final_masks + row * flags, from->final_masks + (first + row) * flags, flags);
    }
}

static void record_observation(const Cursor *cursor, const PufSteppedBuffer *buffer, size_t first,
                               int step) {
    const PufActor *actor = &buffer->policy.network->actor;
    const PufRows to = rows_after(cursor, step - 1);
    const size_t rows = (size_t)cursor->rows, mask_bytes = (size_t)actor->mask_bytes;
    memcpy(to.obs, buffer->rows.obs + first * cursor->obs_bytes, rows * cursor->obs_bytes);
    memcpy(to.masks, buffer->rows.masks + first * mask_bytes, rows * mask_bytes);
    memcpy(cursor->rollout->active + observation_index(cursor, step), buffer->active + first, rows);
}

static Cursor cursor_at(const PufSteppedBuffer *buffer, int index, float *scratch) {
    Cursor cursor = open_cursor(&buffer->policy, buffer->rollout, buffer->seating,
                                buffer->first_segment + index, buffer->state, scratch);
    cursor.rows = buffer->first_rows[index + 1] - buffer->first_rows[index];
    cursor.holds = buffer->holds;
    cursor.row_by_row = buffer->row_by_row, cursor.values_later &= !buffer->row_by_row;
    if (index == 0 && buffer->first_row) {
        cursor.first_row = (size_t)buffer->first_row;
        cursor.state += cursor.first_row * cursor.state_size;
    }
    return cursor;
}

static char *actions_of(const PufSteppedBuffer *buffer, int index) {
    const size_t row_bytes = (size_t)buffer->policy.network->actor.dims * sizeof(float);
    return buffer->actions + (size_t)buffer->first_rows[index] * row_bytes;
}

static bool turn_of_segment(const void *context, int index) {
    const PufSteppedBuffer *buffer = ((const Turn *)context)->buffer;
    const int step = ((const Turn *)context)->step;
    const size_t first = (size_t)buffer->first_rows[index];
    float *scratch = puf_scratch(cursor_bytes(&buffer->policy, buffer->rollout, buffer->seating));
    if (!scratch) return false;
    const Cursor cursor = cursor_at(buffer, index, scratch);
    if (step > 0) record_outcome(&cursor, &buffer->rows, first, step - 1);
    if (step > 0 && cursor.seating) close_opponents_episodes(&cursor, step - 1);
    record_observation(&cursor, buffer, first, step);
    hide_holders(&cursor, step);
    if (cursor.seating) hide_opponents(&cursor, step);
    if (!buffer->policy.weights) return true;
    if (step > 0) close_episodes(&cursor, step - 1);
    if (step == buffer->rollout->horizon) {
        finish_values(&cursor);
        return true;
    }
    const PufDraw draw = {buffer->draw.seed, buffer->draw.step + (uint64_t)step,
                          buffer->draw.first_agent + (uint32_t)first, buffer->draw.noise};
    decide(&cursor, step, &draw);
    if (cursor.seating) decide_for_opponents(&cursor, step, draw);
    char *actions = actions_of(buffer, index);
    memcpy(actions, outgoing_actions(&cursor, step),
           (size_t)(actions_of(buffer, index + 1) - actions));
    hold_actions(&cursor, actions);
    return true;
}

bool puf_take_turn(PufSteppedBuffer *buffer, int step) {
    const int64_t start = puf_nanoseconds();
    const bool parallel = buffer->segments > 1 && buffer->nanoseconds > WAKING_NANOSECONDS;
    const bool done = parallel_for(buffer->pool, turn_of_segment, &(Turn){buffer, step},
                                   buffer->segments, parallel);
    buffer->nanoseconds = puf_nanoseconds() - start;
    return done;
}

void puf_hold_actions(const PufSteppedBuffer *buffer) {
    for (int index = 0; index < buffer->segments; index++) {
        const Cursor cursor = cursor_at(buffer, index, NULL);
        hold_actions(&cursor, actions_of(buffer, index));
    }
}
