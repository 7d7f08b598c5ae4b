#include "statistics.h"

#include <puffer/rng.h>

#include "system/parallel.h"

// Times the mean size of a reward. At most a quarter of all steps can pay that much.
#define VERDICT 4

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
    parallel_for(pool, estimate_segment, &job, rollout->segments, true);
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
    parallel_for(pool, sum_segment, &job, rollout->segments, stride == 1);
}

static bool are_finite(const void *floats, size_t count) {
    int finite = 1;
    for (size_t i = 0; i < count; i++) finite &= fabsf(((const float *)floats)[i]) < INFINITY;
    return finite;
}

static bool is_segment_finite(const void *context, int segment) {
    const PufRollout *rollout = ((const Summation *)context)->rollout;
    const PufSummed part = ((const Summation *)context)->part;
    const size_t rows = (size_t)rollout->rows, steps = (size_t)rollout->horizon * rows;
    const size_t first = (size_t)segment * steps, first_seen = first + (size_t)segment * rows;
    bool finite = are_finite(rollout->rewards + first, steps);
    for (size_t at = 0; at < steps + rows; at++) {
        if (!rollout->active[first_seen + at]) continue;
        const char *obs = rollout->obs + (first_seen + at) * part.row_bytes;
        finite &= are_finite(obs + part.offset, part.size);
        finite &= at >= steps || isfinite(rollout->log_probs[first + at]);
    }
    if (!memchr(rollout->truncated + first, 1, steps)) return finite;
    const size_t final_rows = (size_t)rollout->final_slots * rows;
    for (size_t at = (size_t)segment * final_rows; at < (size_t)(segment + 1) * final_rows; at++) {
        finite &= are_finite(rollout->final_obs + at * part.row_bytes + part.offset, part.size);
    }
    return finite;
}

bool puf_is_finite(PufPool *pool, const PufRollout *rollout, PufSummed part) {
    const Summation job = {.rollout = rollout, .part = part};
    return parallel_for(pool, is_segment_finite, &job, rollout->segments, true);
}

typedef struct {
    const PufRollout *rollout;
    PufDiscount discount;
    const int32_t *blocks;
    double *carried;
    PufRewardSums *sums;
} Accounting;

static void add_strip_of_rewards(const PufRollout *rollout, size_t segment, size_t first,
                                 PufDiscount discount, double *restrict carried,
                                 PufRewardSums *sums) {
    const float clip = discount.reward_clip, decay = discount.gamma * discount.lambda;
    const size_t rows = (size_t)rollout->rows, horizon = (size_t)rollout->horizon;
    double squares[PUF_STRIP_ROWS] = {0};
    float peaks[PUF_STRIP_ROWS] = {0}, paid[PUF_STRIP_ROWS] = {0}, paid_last[PUF_STRIP_ROWS] = {0};
    int32_t steps = 0, truncations = 0;
    for (size_t step = 0; step < horizon; step++) {
        const size_t at = (segment * horizon + step) * rows + first;
        const uint8_t *active = rollout->active + at + segment * rows;
        for (size_t i = 0; i < PUF_STRIP_ROWS; i++) {
            const float raw = rollout->rewards[at + i], scaled = raw * discount.reward_scale;
            const float raised = -clip > scaled ? -clip : scaled;  // a NaN stays a NaN
            const float reward = clip < raised ? clip : raised;
            const double so_far = carried[i] + reward;
            const int ends = rollout->terminated[at + i] | rollout->truncated[at + i];
            squares[i] += so_far * so_far * active[i];
            peaks[i] = fabsf(reward) > peaks[i] ? fabsf(reward) : peaks[i];
            carried[i] = so_far * decay * (1 ^ ends);
            paid[i] += fabsf(raw), paid_last[i] += fabsf(raw) * (float)ends;
            steps += active[i], truncations += rollout->truncated[at + i];
        }
    }
    sums->steps += steps, sums->truncations += truncations;
    for (size_t i = 0; i < PUF_STRIP_ROWS; i++) {
        sums->squares += squares[i], sums->paid += paid[i], sums->paid_last += paid_last[i];
        sums->peak = peaks[i] > sums->peak ? peaks[i] : sums->peak;
    }
}

// A block may have several segments in a rollout. Its first takes them all, in their order.
static bool sum_rewards_of_block(const void *context, int first) {
    const Accounting job = *(const Accounting *)context;
    const size_t rows = (size_t)job.rollout->rows;
    for (int segment = 0; segment < job.rollout->segments; segment++) {
        if (job.blocks[segment] != job.blocks[first]) continue;
        if (segment < first) break;
        PufRewardSums sums = {0};
        for (size_t row = 0; row < rows; row += PUF_STRIP_ROWS) {
            add_strip_of_rewards(job.rollout, (size_t)segment, row, job.discount,
                                 job.carried + (size_t)job.blocks[first] * rows + row, &sums);
        }
        job.sums[segment] = sums;
    }
    return true;
}

static double count_verdicts(const PufRollout *rollout, size_t segment, PufRewardSums all) {
    const size_t size = (size_t)rollout->horizon * (size_t)rollout->rows;
    const uint8_t *at = rollout->truncated + segment * size, *end = at + size;
    double count = 0;
    for (; (at = memchr(at, 1, (size_t)(end - at))); at++) {
        count += fabsf(rollout->rewards[at - rollout->truncated]) * all.steps > VERDICT * all.paid;
    }
    return count;
}

PufRewardSums puf_sum_rewards(PufPool *pool, const PufRollout *rollout, const PufDiscount *discount,
                              const int32_t *blocks, double *carried, PufRewardSums *by_segment) {
    const Accounting job = {rollout, *discount, blocks, carried, by_segment};
    parallel_for(pool, sum_rewards_of_block, &job, rollout->segments, true);
    PufRewardSums all = {0};
    for (const PufRewardSums *own = by_segment; own < by_segment + rollout->segments; own++) {
        all.steps += own->steps, all.squares += own->squares, all.truncations += own->truncations;
        all.paid += own->paid, all.paid_last += own->paid_last;
        all.peak = own->peak > all.peak ? own->peak : all.peak;
    }
    for (size_t segment = 0; segment < (size_t)rollout->segments; segment++) {
        if (by_segment[segment].truncations) all.verdicts += count_verdicts(rollout, segment, all);
    }
    return all;
}

void puf_shuffle(int32_t *pieces, int32_t count, const uint64_t keys[4]) {
    const uint64_t seed = puf_mix64(puf_mix64(puf_mix64(keys[0]) ^ keys[1]) ^ keys[2]);
    PufRng rng = puf_rng_seeded(seed, keys[3]);
    for (int32_t last = count - 1; last > 0; last--) {
        const int32_t other = puf_rng_below(&rng, last + 1), piece = pieces[other];
        pieces[other] = pieces[last], pieces[last] = piece;
    }
}
