// Generalized advantage estimation (Schulman et al., 2016).
#ifndef PUFFER_COLLECT_ADVANTAGES_H
#define PUFFER_COLLECT_ADVANTAGES_H

#include "nn/lanes.h"
#include "rollout.h"

// One group of rows, backward in time. An inactive step takes no time: what it earns, and its
// ending, count toward the row's last action. Its own advantage is 0.
static void estimate_group(const PufRollout *rollout, size_t segment, size_t row,
                           const PufDiscount *discount, float *advantages, PufAdvantageSums *sums) {
    const size_t horizon = (size_t)rollout->horizon, rows = (size_t)rollout->rows;
    const float gamma = discount->gamma, decay = gamma * discount->lambda;
    const size_t first = segment * horizon * rows + row, first_seen = first + segment * rows;
    puf_f32 next_value = puf_load(rollout->values + first_seen + horizon * rows);
    puf_f32 next_advantage = {0}, earned = {0}, moments[5] = {{0}};
    for (size_t step = horizon; step-- > 0;) {
        const size_t at = first + step * rows, observation_index = first_seen + step * rows;
        const puf_i32 active = puf_load_flags(rollout->active + observation_index);
        const puf_i32 truncated = puf_load_flags(rollout->truncated + at);
        const puf_i32 continues = ~(truncated | puf_load_flags(rollout->terminated + at));
        const puf_f32 reward = puf_clamp(puf_load(rollout->rewards + at) * discount->reward_scale,
                                         -discount->reward_clip, discount->reward_clip);
        earned = reward + puf_where(continues, earned);
        next_value = puf_where(continues, next_value) +
                     puf_where(truncated, puf_load(rollout->final_values + at));
        next_advantage = puf_where(continues, next_advantage);

        const puf_f32 value = puf_load(rollout->values + observation_index);
        const puf_f32 advantage =
            puf_where(active, earned + gamma * next_value - value + decay * next_advantage);
        const puf_f32 target = puf_where(active, advantage + value);
        puf_store(advantages + at, advantage);
        next_value = puf_select(active, value, next_value);
        next_advantage = puf_select(active, advantage, next_advantage);
        earned = puf_where(~active, earned);

        moments[0] += puf_where(active, puf_splat(1));
        moments[1] += advantage;
        moments[2] += advantage * advantage;
        moments[3] += target;
        moments[4] += target * target;
    }
    sums->count += puf_sum(moments[0]);
    sums->advantage += puf_sum(moments[1]);
    sums->advantage_squared += puf_sum(moments[2]);
    sums->target += puf_sum(moments[3]);
    sums->target_squared += puf_sum(moments[4]);
}

static PufAdvantageSums estimate_advantages(const PufRollout *rollout, int segment,
                                            const PufDiscount *discount, float *advantages) {
    PufAdvantageSums sums = {0};
    for (size_t row = 0; row < (size_t)rollout->rows; row += PUF_LANES) {
        estimate_group(rollout, (size_t)segment, row, discount, advantages, &sums);
    }
    return sums;
}

#endif
