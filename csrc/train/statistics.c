#include "statistics.h"

#include "spread.h"

typedef struct {
    const PufKernels *kernels;
    const PufRollout *rollout;
    const PufDiscount *discount;
    float *advantages;
    PufAdvantageSums *sums;
} Estimation;

static bool estimate_segment(const void *context, int segment) {
    const Estimation *job = context;
    job->sums[segment] =
        job->kernels->advantages(job->rollout, segment, job->discount, job->advantages);
    return true;
}

void puf_estimate_advantages(PufPool *pool, const PufKernels *kernels, const PufRollout *rollout,
                             const PufDiscount *discount, float *advantages,
                             PufAdvantageSums *sums) {
    const Estimation job = {kernels, rollout, discount, advantages, sums};
    spread(pool, estimate_segment, &job, rollout->segments, true);
}

typedef struct {
    const PufRollout *rollout;
    PufObsType type;
    size_t size;
    double *sums;
} Summation;

static bool sum_segment(const void *context, int segment) {
    const Summation job = *(const Summation *)context;
    const size_t rows = (size_t)job.rollout->rows, steps = (size_t)job.rollout->horizon * rows;
    const size_t first = (size_t)segment * (steps + rows);
    double *sums =
        memset(job.sums + (size_t)segment * 2 * job.size, 0, 2 * job.size * sizeof *sums);
    const uint8_t *bytes = (const uint8_t *)job.rollout->obs;
    const float *floats = (const float *)(const void *)job.rollout->obs;
    for (size_t row = first; row < first + steps; row++) {
        if (!job.rollout->active[row]) continue;
        for (size_t i = 0, at = row * job.size; i < job.size; i++, at++) {
            const double value = job.type == PUF_UINT8 ? bytes[at] : floats[at];
            sums[i] += value;
            sums[job.size + i] += value * value;
        }
    }
    return true;
}

void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufObsType type, int obs_size,
                          double *sums) {
    const Summation job = {rollout, type, (size_t)obs_size, sums};
    spread(pool, sum_segment, &job, rollout->segments, true);
}
