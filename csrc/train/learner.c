#include "learner.h"

#include "system/activity.h"
#include "system/scratch.h"

// Elementwise work on fewer floats than this does not repay a hand-off.
#define CHUNK_FLOATS 32768

// Runs `work` in the runtime's float mode, and remembers whether any item failed.
typedef struct {
    bool (*work)(const void *context, int item);
    const void *context;
    atomic_bool failed;
} Spread;

static void run_spread_item(void *argument, int item) {
    Spread *spread = argument;
    const PufFloatMode callers = puf_enter_float_mode();
    puf_activity_mark(PUF_COMPUTING);
    if (!spread->work(spread->context, item)) spread->failed = true;
    puf_set_float_mode(callers);
    puf_activity_mark(PUF_NO_BUFFER);
}

static bool spread(PufPool *pool, bool (*work)(const void *, int), const void *context, int items,
                   bool parallel) {
    Spread job = {.work = work, .context = context};
    if (parallel) {
        puf_pool_run(pool, run_spread_item, &job, items);
    } else {
        for (int item = 0; item < items; item++) run_spread_item(&job, item);
    }
    return !job.failed;
}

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

static size_t gradient_size(const PufPolicy *policy) {
    return policy->kernels->parameter_count(policy->network) + PUF_LOSS_SUMS;
}

static bool compute_shard(const void *context, int shard) {
    const PufMinibatch *batch = context;
    const PufPolicy *policy = batch->policy;
    void *workspace =
        puf_scratch(policy->kernels->workspace_bytes(policy->network, batch->rollout->horizon));
    if (!workspace) return false;
    const int first = (int)((int64_t)batch->piece_count * shard / batch->shard_count);
    const int end = (int)((int64_t)batch->piece_count * (shard + 1) / batch->shard_count);
    float *gradient = batch->shards + (size_t)shard * batch->shard_stride;
    memset(gradient, 0, gradient_size(policy) * sizeof(float));
    policy->kernels->gradient(policy->network, policy->weights, batch->rollout, batch->objective,
                              batch->pieces + first, end - first, gradient, workspace);
    return true;
}

static size_t chunk_size(const PufMinibatch *batch) {
    return puf_round_up(4 * CHUNK_FLOATS / (size_t)batch->shard_count, PUF_CACHE_LINE);
}

static bool add_chunk(const void *context, int chunk) {
    const PufMinibatch *batch = context;
    const size_t size = chunk_size(batch), first = (size_t)chunk * size;
    const size_t left = gradient_size(batch->policy) - first;
    batch->policy->kernels->add_parts(batch->shards + first, batch->shard_stride,
                                      batch->shard_count, left < size ? left : size,
                                      batch->gradient + first);
    return true;
}

bool puf_compute_gradient(PufPool *pool, const PufMinibatch *batch) {
    const size_t chunks =
        (gradient_size(batch->policy) + chunk_size(batch) - 1) / chunk_size(batch);
    return spread(pool, compute_shard, batch, batch->shard_count, true) &&
           spread(pool, add_chunk, batch, (int)chunks, true);
}

static bool step_tensor(const void *context, int index) {
    const PufUpdate *update = context;
    const PufTensor *tensor = &update->tensors[index];
    if (index >= update->muon_count) {
        update->kernels->adam(tensor, &update->step);
        return true;
    }
    void *workspace =
        puf_scratch(update->kernels->muon_workspace_bytes(tensor->rows, tensor->columns));
    if (workspace) update->kernels->muon(tensor, &update->step, workspace);
    return workspace;
}

bool puf_apply_gradient(PufPool *pool, const PufUpdate *update, double *norm) {
    const double rows = fmax(update->gradient[update->parameters + PUF_SUM_ROWS], 1);
    const PufFloatMode callers = puf_enter_float_mode();
    *norm = sqrt(update->kernels->squared_norm(update->gradient, update->parameters)) / rows;
    puf_set_float_mode(callers);
    if (!isfinite(*norm)) return true;
    PufUpdate scaled = *update;
    scaled.step.gradient_scale = (float)(fmin(1, update->max_norm / (*norm + 1e-6)) / rows);
    return spread(pool, step_tensor, &scaled, update->tensor_count,
                  update->muon_count > 0 || update->parameters > CHUNK_FLOATS);
}
