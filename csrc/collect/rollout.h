#ifndef PUFFER_COLLECT_ROLLOUT_H
#define PUFFER_COLLECT_ROLLOUT_H

#include "nn/kernels.h"

// Segments of experience. Step t acts on obs[t], and earns rewards[t] and the end flags at t.
typedef struct PufRollout {
    int32_t segments, horizon, rows;  // rows: a multiple of PUF_STRIP_ROWS
    // A row truncates at most once in this many steps, so step t has slot t / final_period.
    int32_t final_period, final_slots;
    char *obs;             // [segments][horizon + 1][rows][obs_size]
    char *final_obs;       // [segments][final_slots][rows][obs_size] where truncated
    uint8_t *masks;        // [segments][horizon + 1][rows][outputs]
    uint8_t *final_masks;  // [segments][final_slots][rows][outputs] where truncated; or NULL
    uint8_t *active;       // [segments][horizon + 1][rows]
    float *values;         // [segments][horizon + 1][rows]
    char *actions;         // [segments][horizon][rows][dims] int32 or float, unclipped
    float *log_probs;      // [segments][horizon][rows], as are the next four
    float *rewards;        // raw
    float *final_values;   // of final_obs, where truncated
    uint8_t *terminated, *truncated;
    float *initial_state;   // [segments][rows][state_size]
    float *expert_actions;  // shaped as `actions`, in the env's units; or NULL
    float *improved;        // [segments][horizon][rows][logits] search's policy; or NULL
    float *last_state;      // as `initial_state`, from before each row's last action; or NULL
} PufRollout;

typedef struct PufDiscount {
    float gamma, lambda;
    float reward_scale, reward_clip;  // applied in this order
} PufDiscount;

// Sums over active rows.
typedef struct PufAdvantageSums {
    double count, advantage, advantage_squared, target, target_squared;
} PufAdvantageSums;

#endif
