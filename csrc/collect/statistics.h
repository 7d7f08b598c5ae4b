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

// Whether the rewards, and the log-probabilities and a part of floats where they count, are finite.
bool puf_is_finite(PufPool *pool, const PufRollout *rollout, PufSummed part);

typedef struct {
    double steps;        // the active rows
    double squares;      // of their episodes' rewards so far: scaled, clipped and fading
    double peak;         // the size of the largest such reward
    double paid;         // the sizes of the raw rewards
    double paid_last;    // and of those that end an episode
    double truncations;  // the episodes that ran out of time
    double verdicts;     // those of them that did on a reward of many times the mean size
} PufRewardSums;

// Rewards so far fade by gamma * lambda, and carried[blocks][rows] takes them from a block's
// segment to its next. `blocks` has that of each segment, and by_segment[segments] is scratch.
PufRewardSums puf_sum_rewards(PufPool *pool, const PufRollout *rollout, const PufDiscount *discount,
                              const int32_t *blocks, double *carried, PufRewardSums *by_segment);

// Into an order that depends on the keys alone.
void puf_shuffle(int32_t *pieces, int32_t count, const uint64_t keys[4]);

#endif
