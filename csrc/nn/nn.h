// The policy's maths: one table of kernels for each instruction set. No kernel allocates or keeps
// state, and each works in the float mode that its caller has set.
#ifndef PUFFER_NN_H
#define PUFFER_NN_H

#include <puffer/abi.h>

// Kernels take rows in strips, and keep a tile of strips in cache through all the layers.
enum { PUF_STRIP_ROWS = 16, PUF_TILE_ROWS = 64 };

typedef struct {
    int32_t dims;
    int32_t sizes[PUF_MAX_ACTION_DIMS];  // unused if continuous
    int32_t outputs;                     // logits, or means
    bool continuous, masked;
} PufHead;

// Its weights are one array, each matrix [outputs][inputs] as in torch:
//   encoder    [hidden][obs_size], bias [hidden]
//   MLP        layers - 1 times: [hidden][hidden], bias [hidden]
//   or MinGRU  layers times: [3 * hidden][hidden]
//   heads      [outputs + 1][hidden], bias [outputs + 1]; the last row is the value's
//   log_std    [dims] if continuous
//   not trained: obs_offset [obs_size], obs_scale [obs_size]
typedef struct {
    int32_t obs_size, hidden, layers;
    PufObsType obs_type;
    bool recurrent;
    float obs_clip;  // bounds the scaled observations
    PufHead head;
} PufNetwork;

// Names one random draw of each row. A draw is a hash of these, so sampling carries no state.
typedef struct {
    uint64_t seed, step;
    uint32_t first_agent;
} PufDraw;

// One step of some rows, a multiple of PUF_STRIP_ROWS.
typedef struct {
    int rows;
    const void *obs;        // [rows][obs_size]
    const uint8_t *masks;   // [rows][outputs]
    const uint8_t *active;  // [rows] an inactive row's state stays as it is
    float *state;           // [rows][layers][hidden]
    const PufDraw *draw;    // NULL: `actions` are given
    void *actions;          // [rows][dims] NULL: give the values alone, and keep the state
    float *log_probs;       // [rows]
    float *values;          // [rows]
} PufDecision;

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
    float *initial_state;  // [segments][rows][layers][hidden]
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

// A run of the weights with its gradient and optimizer state, each [rows * columns].
typedef struct {
    float *weights, *momentum, *variance;
    const float *gradient;
    int32_t rows, columns;
} PufTensor;

typedef struct {
    float learning_rate, momentum, beta2, eps;
    float gradient_scale;
    int64_t step;  // from 1
} PufStep;

typedef struct {
    size_t (*parameter_count)(const PufNetwork *network);  // those that are trained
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

    // Adds the PPO loss's gradient, summed over rows, to gradient[parameters + PUF_LOSS_SUMS].
    // A piece is the index of a strip in [segments][horizon][rows]. For a recurrent network it is
    // one at step 0, and stands for those rows over the whole horizon.
    void (*gradient)(const PufNetwork *network, const float *weights, const PufRollout *rollout,
                     const PufObjective *objective, const int32_t *pieces, int piece_count,
                     float *gradient, void *workspace);
    // total[i] = parts[i] + parts[stride + i] + ..., in that order.
    void (*add_parts)(const float *parts, size_t stride, int part_count, size_t size, float *total);
    double (*squared_norm)(const float *values, size_t size);

    void (*adam)(const PufTensor *tensor, const PufStep *step);
    size_t (*muon_workspace_bytes)(int rows, int columns);
    void (*muon)(const PufTensor *tensor, const PufStep *step, void *workspace);
} PufKernels;

extern const PufKernels puf_kernels_baseline;
#ifdef __x86_64__
extern const PufKernels puf_kernels_avx2;
#endif

#endif
