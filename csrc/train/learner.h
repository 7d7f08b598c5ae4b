// The native learner's steps, spread over the pool. How the work is split depends on the arguments
// alone and parts are summed in order, so results never depend on the number of threads.
// Those that give a bool give false when out of memory.
#ifndef PUFFER_LEARNER_H
#define PUFFER_LEARNER_H

#include "rollout.h"

// Writes advantages[segments][horizon][rows] and sums[segments].
void puf_estimate_advantages(PufPool *pool, const PufKernels *kernels, const PufRollout *rollout,
                             const PufDiscount *discount, float *advantages,
                             PufAdvantageSums *sums);

// Writes sums[segments][2][obs_size]: each element, and its square, summed over active rows.
void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufObsType type, int obs_size,
                          double *sums);

typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    const PufObjective *objective;
    const int32_t *pieces;  // see PufKernels.gradient
    int piece_count, shard_count;
    float *shards;  // [shard_count][shard_stride] scratch, each on cache lines of its own
    size_t shard_stride;
    float *gradient;  // [parameters + PUF_LOSS_SUMS] receives the sums over the pieces' rows
} PufMinibatch;

bool puf_compute_gradient(PufPool *pool, const PufMinibatch *minibatch);

typedef struct {
    const PufKernels *kernels;
    const PufTensor *tensors;  // the Muon ones first
    int tensor_count, muon_count;
    const float *gradient;  // [parameters + PUF_LOSS_SUMS] which the tensors point into
    size_t parameters;
    float max_norm;
    PufStep step;  // but for gradient_scale
} PufUpdate;

// Averages the gradient over its rows, clips it and takes a step, unless its norm is not finite.
bool puf_apply_gradient(PufPool *pool, const PufUpdate *update, double *norm);

#endif
