// What the learner needs to know of a rollout before and after it descends. Each segment is summed
// by itself, so results never depend on the number of threads.
#ifndef PUFFER_TRAIN_STATISTICS_H
#define PUFFER_TRAIN_STATISTICS_H

#include "rollout.h"

// Writes advantages[segments][horizon][rows] and sums[segments].
void puf_estimate_advantages(PufPool *pool, const PufKernels *kernels, const PufRollout *rollout,
                             const PufDiscount *discount, float *advantages,
                             PufAdvantageSums *sums);

// Writes sums[segments][2][obs_size]: each element, and its square, summed over active rows.
void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufObsType type, int obs_size,
                          double *sums);

#endif
