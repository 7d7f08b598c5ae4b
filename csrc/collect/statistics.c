#include "statistics.h"

#include "system/spread.h"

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
    size_t size, stride;
    const double *origin;
    double *sums;
} Summation;

// `bytes` is a constant.
static inline void add_row(const void *obs, bool bytes, size_t size, const double *restrict origin,
                           double *restrict sums, double *restrict squares,
                           double *restrict sizes) {
    for (size_t i = 0; i < size; i++) {
        const double value =
            (bytes ? ((const uint8_t *)obs)[i] : ((const float *)obs)[i]) - origin[i];
        sums[i] += value;
        squares[i] += value * value;
        sizes[i] += fabs(value);
    }
}

static bool sum_segment(const void *context, int segment) {
    const Summation job = *(const Summation *)context;
    const size_t rows = (size_t)job.rollout->rows, horizon = (size_t)job.rollout->horizon;
    const size_t size = job.size, row_bytes = size * (job.type == PUF_UINT8 ? 1 : sizeof(float));
    double *sums = memset(job.sums + (size_t)segment * 3 * size, 0, 3 * size * sizeof *sums);
    for (size_t step = 0; step < horizon; step += job.stride) {
        const size_t first = ((size_t)segment * (horizon + 1) + step) * rows;
        for (size_t row = first; row < first + rows; row++) {
            if (!job.rollout->active[row]) continue;
            const void *obs = job.rollout->obs + row * row_bytes;
            if (job.type == PUF_UINT8) {
                add_row(obs, true, size, job.origin, sums, sums + size, sums + 2 * size);
            } else {
                add_row(obs, false, size, job.origin, sums, sums + size, sums + 2 * size);
            }
        }
    }
    return true;
}

void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufObsType type, int obs_size,
                          const double *origin, int stride, double *sums) {
    const Summation job = {rollout, type, (size_t)obs_size, (size_t)stride, origin, sums};
    spread(pool, sum_segment, &job, rollout->segments, stride == 1);
}

static void add_strip_of_returns(const PufRollout *rollout, size_t segment, size_t first,
                                 double gamma, double *sums) {
    const size_t rows = (size_t)rollout->rows, horizon = (size_t)rollout->horizon;
    double carried[PUF_STRIP_ROWS] = {0}, squares[PUF_STRIP_ROWS] = {0};
    int32_t count = 0;
    for (size_t step = 0; step < horizon; step++) {
        const size_t at = (segment * horizon + step) * rows + first;
        const uint8_t *active = rollout->active + at + segment * rows;
        for (size_t i = 0; i < PUF_STRIP_ROWS; i++) {
            const double so_far = carried[i] + rollout->rewards[at + i];
            const int goes_on = 1 ^ (rollout->terminated[at + i] | rollout->truncated[at + i]);
            squares[i] += so_far * so_far * active[i];
            carried[i] = so_far * gamma * goes_on;
            count += active[i];
        }
    }
    sums[0] += count;
    for (size_t i = 0; i < PUF_STRIP_ROWS; i++) sums[1] += squares[i];
}

void puf_sum_returns(const PufRollout *rollout, double gamma, double *sums) {
    for (size_t segment = 0; segment < (size_t)rollout->segments; segment++, sums += 2) {
        sums[0] = sums[1] = 0;
        for (size_t row = 0; row < (size_t)rollout->rows; row += PUF_STRIP_ROWS) {
            add_strip_of_returns(rollout, segment, row, gamma, sums);
        }
    }
}
