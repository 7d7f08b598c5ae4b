#include "stepped.h"

#include "opponents.h"
#include "spread.h"

// Workers have gone to sleep while the envs stepped, and a shorter turn does not repay waking them.
#define WAKING_NANOSECONDS 100000

typedef struct {
    const PufLane *lane;
    int step;
} Turn;

static void record_outcome(const Walk *walk, const PufRows *from, size_t first, int step) {
    const PufRows to = rows_after(walk, step);
    const size_t rows = (size_t)walk->rows, bytes = walk->obs_bytes;
    memcpy(to.rewards, from->rewards + first, rows * sizeof(float));
    memcpy(to.terminated, from->terminated + first, rows);
    memcpy(to.truncated, from->truncated + first, rows);
    for (size_t row = 0; row < rows; row++) {
        if (!to.truncated[row]) continue;
        memcpy(to.final_obs + row * bytes, from->final_obs + (first + row) * bytes, bytes);
    }
}

static void record_seen(const Walk *walk, const PufLane *lane, size_t first, int step) {
    const PufHead *head = &lane->policy.network->head;
    const PufRows to = rows_after(walk, step - 1);
    const size_t rows = (size_t)walk->rows, mask_bytes = head->masked ? (size_t)head->outputs : 0;
    memcpy(to.obs, lane->rows.obs + first * walk->obs_bytes, rows * walk->obs_bytes);
    memcpy(to.masks, lane->rows.masks + first * mask_bytes, rows * mask_bytes);
    memcpy(walk->rollout->active + seen_at(walk, step), lane->active + first, rows);
}

static bool turn_of_segment(const void *context, int index) {
    const PufLane *lane = ((const Turn *)context)->lane;
    const int step = ((const Turn *)context)->step;
    const size_t first = (size_t)lane->first_rows[index];
    Walk walk;
    if (!begin_walk(&walk, &lane->policy, lane->rollout, lane->seating, lane->first_segment + index,
                    lane->state)) {
        return false;
    }
    walk.rows = lane->first_rows[index + 1] - lane->first_rows[index];
    if (step > 0) record_outcome(&walk, &lane->rows, first, step - 1);
    if (step > 0 && walk.seating) follow_games(&walk, step - 1);
    record_seen(&walk, lane, first, step);
    if (walk.seating) hide_opponents(&walk, step);
    if (!lane->policy.weights) return true;
    if (step > 0) close_episodes(&walk, step - 1);
    if (step == lane->rollout->horizon) {
        finish_values(&walk);
        return true;
    }
    const PufDraw draw = {lane->draw.seed, lane->draw.step + (uint64_t)step,
                          lane->draw.first_agent + (uint32_t)first, lane->draw.greedy};
    decide(&walk, step, &draw);
    if (walk.seating) decide_for_opponents(&walk, step, draw);
    const size_t row_bytes = (size_t)lane->policy.network->head.dims * sizeof(float);
    memcpy(lane->actions + first * row_bytes, outgoing_actions(&walk, step),
           (size_t)walk.rows * row_bytes);
    return true;
}

bool puf_take_turn(PufLane *lane, int step) {
    const int64_t start = puf_nanoseconds();
    const bool parallel = lane->segments > 1 && lane->nanoseconds > WAKING_NANOSECONDS;
    const bool done =
        spread(lane->pool, turn_of_segment, &(Turn){lane, step}, lane->segments, parallel);
    lane->nanoseconds = puf_nanoseconds() - start;
    return done;
}
