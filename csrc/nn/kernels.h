// The policy's maths: one table of kernels for each instruction set. No kernel allocates or keeps
// state, and each works in the float mode that its caller has set.
#ifndef PUFFER_NN_KERNELS_H
#define PUFFER_NN_KERNELS_H

#include "nn.h"

// Minibatches are shuffled in strips of this many rows, which lie together in memory.
enum { PUF_STRIP_ROWS = 16 };

// Segments of experience. Step t acts on obs[t], and earns rewards[t] and the end flags at t.
typedef struct {
    int32_t segments, horizon, rows;  // rows: a multiple of PUF_STRIP_ROWS
    // A row truncates at most once in this many steps, so step t has slot t / final_period.
    int32_t final_period, final_slots;
    char *obs;            // [segments][horizon + 1][rows][obs_size]
    char *final_obs;      // [segments][final_slots][rows][obs_size] where truncated
    uint8_t *masks;       // [segments][horizon + 1][rows][outputs]
    uint8_t *active;      // [segments][horizon + 1][rows]
    float *values;        // [segments][horizon + 1][rows]
    char *actions;        // [segments][horizon][rows][dims] int32 or float, unclipped
    float *log_probs;     // [segments][horizon][rows], as are the next four
    float *rewards;       // raw
    float *final_values;  // of final_obs, where truncated
    uint8_t *terminated, *truncated;
    float *initial_state;  // [segments][rows][state_size]
    float *last_state;     // the same shape, from before each row's last action; or NULL
} PufRollout;

typedef struct {
    float gamma, lambda;
    float reward_scale, reward_clip;  // applied in this order
} PufDiscount;

// Sums over active rows.
typedef struct {
    double count, advantage, advantage_squared, target, target_squared;
} PufAdvantageSums;

typedef struct {
    const float *advantages;  // [segments][horizon][rows]; the value's target is this plus `values`
    const float *importance;  // the same shape, weighting the policy loss; or NULL
    float advantage_shift, advantage_scale;  // the policy sees (advantage - shift) * scale
    float clip, value_clip, value_coef, entropy_coef;
} PufObjective;

// Sums over active rows, kept after the gradient in one array so that they are reduced with it.
enum {
    PUF_SUM_ROWS,
    PUF_SUM_POLICY,
    PUF_SUM_VALUE,
    PUF_SUM_ENTROPY,
    PUF_SUM_KL,
    PUF_SUM_CLIPPED,
    PUF_LOSS_SUMS,
};

// Part of a minibatch. A piece is the index of a strip in [segments][horizon][rows]. For a
// recurrent network it is one at step 0, and stands for those rows over the whole horizon.
typedef struct {
    const PufNetwork *network;
    const float *weights, *transposed;
    const PufRollout *rollout;
    const PufObjective *objective;
    const int32_t *pieces;
    int piece_count;
    float *gradient;  // [parameters + PUF_LOSS_SUMS]
} PufShard;

typedef struct {
    void (*lay_out)(PufNetwork *network);
    // For `decide`, pass a horizon of 1.
    size_t (*workspace_bytes)(const PufNetwork *network, int horizon);
    void (*decide)(const PufNetwork *network, const float *weights, const PufDecision *decision,
                   void *workspace);

    // Samples from outputs[rows][head->outputs] of any other network; rows need no padding.
    size_t (*sample_workspace_bytes)(const PufHead *head);
    void (*sample)(const PufHead *head, const float *outputs, const float *log_std,
                   const PufDecision *decision, void *workspace);

    // Generalized advantage estimation for one segment.
    PufAdvantageSums (*advantages)(const PufRollout *rollout, int segment,
                                   const PufDiscount *discount, float *advantages);

    // Brings a matrix's copy for the backward pass up to date.
    void (*transpose)(const PufMatrix *matrix, const float *weights, float *transposed,
                      PufShare share);
    // Adds the PPO loss's gradient, summed over active rows.
    void (*gradient)(const PufShard *shard, void *workspace);
    // `sum` may be `a`. `size` is a multiple of PUF_PANEL_WIDTH.
    void (*add_floats)(float *sum, const float *a, const float *b, size_t size);
    double (*squared_norm)(const float *values, size_t size);

    void (*adam)(const PufTrained *trained, size_t first, size_t end, const PufStep *step);
    size_t (*muon_workspace_bytes)(const PufTensor *tensor);
    // Every share of a stage must be done before any of the next.
    void (*muon)(const PufTrained *trained, const PufTensor *tensor, const PufStep *step, int stage,
                 PufShare share);
} PufKernels;

// Those of a set in puffer/building/isa_table.py. Gives NULL where this CPU cannot run them.
const PufKernels *puf_find_kernels(const char *isa);

#endif
