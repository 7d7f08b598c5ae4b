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
    PufSummed part;
    size_t stride;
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

static bool is_empty(const void *thing, bool bytes, size_t size) {
    bool held = false;
    for (size_t i = 0; i < size; i++) {
        held |= (bytes ? ((const uint8_t *)thing)[i] : ((const float *)thing)[i]) != 0;
    }
    return !held;
}

static bool sum_segment(const void *context, int segment) {
    const Summation job = *(const Summation *)context;
    const size_t rows = (size_t)job.rollout->rows, horizon = (size_t)job.rollout->horizon;
    const bool bytes = job.part.type == PUF_UINT8;
    const size_t size = job.part.size, slot_bytes = size * (bytes ? 1 : sizeof(float));
    double *counts = job.sums + (size_t)segment * 4 * size, *sums = counts + size;
    memset(sums, 0, 3 * size * sizeof *sums);
    size_t count = 0;
    for (size_t step = 0; step < horizon; step += job.stride) {
        const size_t first = ((size_t)segment * (horizon + 1) + step) * rows;
        for (size_t row = first; row < first + rows; row++) {
            if (!job.rollout->active[row]) continue;
            const char *obs = job.rollout->obs + row * job.part.row_bytes + job.part.offset;
            for (size_t slot = 0; slot < (job.part.slots ? job.part.slots : 1);
                 slot++, obs += slot_bytes) {
                if (job.part.slots && is_empty(obs, bytes, size)) continue;
                count++;
                if (bytes) {
                    add_row(obs, true, size, job.origin, sums, sums + size, sums + 2 * size);
                } else {
                    add_row(obs, false, size, job.origin, sums, sums + size, sums + 2 * size);
                }
            }
        }
    }
    for (size_t i = 0; i < size; i++) counts[i] = (double)count;
    return true;
}

void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufSummed part,
                          const double *origin, int stride, double *sums) {
    const Summation job = {rollout, part, (size_t)stride, origin, sums};
    spread(pool, sum_segment, &job, rollout->segments, stride == 1);
}

static void add_strip_of_returns(const PufRollout *rollout, size_t segment, size_t first,
                                 PufDiscount discount, double *restrict carried, double *sums) {
    const float clip = discount.reward_clip, decay = discount.gamma * discount.lambda;
    const size_t rows = (size_t)rollout->rows, horizon = (size_t)rollout->horizon;
    double squares[PUF_STRIP_ROWS] = {0};
    float peaks[PUF_STRIP_ROWS] = {0};
    int32_t count = 0;
    for (size_t step = 0; step < horizon; step++) {
        const size_t at = (segment * horizon + step) * rows + first;
        const uint8_t *active = rollout->active + at + segment * rows;
        for (size_t i = 0; i < PUF_STRIP_ROWS; i++) {
            const float scaled = rollout->rewards[at + i] * discount.reward_scale;
            const float raised = -clip > scaled ? -clip : scaled;  // a NaN stays a NaN
            const float reward = clip < raised ? clip : raised;
            const double so_far = carried[i] + reward;
            const int goes_on = 1 ^ (rollout->terminated[at + i] | rollout->truncated[at + i]);
            squares[i] += so_far * so_far * active[i];
            peaks[i] = fabsf(reward) > peaks[i] ? fabsf(reward) : peaks[i];
            carried[i] = so_far * decay * goes_on;
            count += active[i];
        }
    }
    sums[0] += count;
    for (size_t i = 0; i < PUF_STRIP_ROWS; i++) {
        sums[1] += squares[i];
        sums[2] = peaks[i] > sums[2] ? peaks[i] : sums[2];
    }
}

void puf_sum_returns(const PufRollout *rollout, const PufDiscount *discount, const int32_t *blocks,
                     double *carried, double *sums) {
    const PufFloatMode callers = puf_enter_float_mode();  // a sum fades through the denormals
    const size_t rows = (size_t)rollout->rows;
    sums[0] = sums[1] = sums[2] = 0;
    for (size_t segment = 0; segment < (size_t)rollout->segments; segment++) {
        double *own = carried + (size_t)blocks[segment] * rows;
        for (size_t row = 0; row < rows; row += PUF_STRIP_ROWS) {
            add_strip_of_returns(rollout, segment, row, *discount, own + row, sums);
        }
    }
    puf_set_float_mode(callers);
}
