// What the learner needs to know of a rollout before and after it descends. Each segment is summed
// by itself, so results never depend on the number of threads.
#ifndef PUFFER_COLLECT_STATISTICS_H
#define PUFFER_COLLECT_STATISTICS_H

#include "fused.h"

// Writes advantages[segments][horizon][rows] and sums[segments].
void puf_estimate_advantages(PufPool *pool, const PufKernels *kernels, const PufRollout *rollout,
                             const PufDiscount *discount, float *advantages,
                             PufAdvantageSums *sums);

// One part of the observations.
typedef struct {
    PufObsType type;
    size_t row_bytes, offset;
    size_t size, slots;  // a set's fields and slots; or its elements, and 0
} PufSummed;

// Writes sums[segments][4][size] over the active rows of every `stride`th step, or over their
// things: the count, each element's difference from its origin, the square of that, and its size.
void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufSummed part,
                          const double *origin, int stride, double *sums);

// Writes sums[3]: the active rows; the squares of their episodes' rewards so far, scaled, clipped
// and fading by gamma * lambda; and the largest reward's size. carried[blocks][rows] takes those
// running sums from a block's segment to its next.
void puf_sum_returns(const PufRollout *rollout, const PufDiscount *discount, const int32_t *blocks,
                     double *carried, double *sums);

#endif
