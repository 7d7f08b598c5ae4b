#include "descent.h"

#include "system/parallel.h"
#include "system/scratch.h"

enum {
    CHUNK_FLOATS = 1024,  // the norm is summed by chunks, and elementwise work is cut between them
    PART_FLOATS = 16384,  // less does not repay a thread's share of a loop
    // Threads take groups of shards: subtrees, of which only the sum leaves the core. Several
    // groups each even out their speeds, if the groups can have this many rows.
    GROUPS_PER_THREAD = 4,
    GROUP_ROWS = 512,
    PROBE_SHARDS = 8,
};

typedef struct {
    const PufDescent *descent;
    const int32_t *pieces;
    int piece_count, shard_count, group_count;
    int parts;  // of the current loop
    PufStep step;
    bool sums_only;
} Minibatch;

static size_t gradient_size(const PufNetwork *network) {
    return puf_round_up(network->parameters + PUF_MOST_SUMS, PUF_PANEL_WIDTH);
}

size_t puf_gradient_chunks(const PufNetwork *network) {
    return puf_round_up(gradient_size(network), CHUNK_FLOATS) / CHUNK_FLOATS;
}

static size_t clamp(size_t value, size_t low, size_t high) {
    return value < low ? low : value < high ? value : high;
}

// Runs `work` in as many parts as repay their hand-off, of which `wanted` is the caller's estimate.
static void run_parts(PufTeam *team, bool (*work)(const void *, int), Minibatch *batch,
                      size_t wanted) {
    batch->parts = (int)clamp(wanted, 1, (size_t)puf_team_size(team));
    parallel_for_in(team, work, batch, batch->parts);
}

// The sums lie after the gradient, so a pass that wants only them leaves the rest alone.
static size_t skipped_chunks(const Minibatch *batch) {
    return batch->sums_only ? batch->descent->network->parameters / CHUNK_FLOATS : 0;
}

static size_t first_chunk(const Minibatch *batch, int part) {
    const size_t skipped = skipped_chunks(batch),
                 all = puf_gradient_chunks(batch->descent->network);
    return skipped + (all - skipped) * (size_t)part / (size_t)batch->parts;
}

// ---- The gradient

static PufShare share_of(const Minibatch *batch, int part) {
    return (PufShare){(double)part / batch->parts, (double)(part + 1) / batch->parts};
}

static bool copy_part(const void *context, int part) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    descent->kernels->update_copies(descent->network, descent->trained.weights, descent->transposed,
                                    share_of(batch, part));
    return true;
}

void puf_refresh_copies(PufTeam *team, const PufDescent *descent) {
    run_parts(team, copy_part, &(Minibatch){.descent = descent},
              descent->network->transposed_floats / PART_FLOATS);
}

// A pass that wants only the sums has an empty one, and leaves alone all that lies before it.
static PufTable table_of(const Minibatch *batch) {
    return batch->sums_only ? (PufTable){.first = skipped_chunks(batch) * CHUNK_FLOATS}
                            : batch->descent->network->table;
}

// Leaves the sum of `count` shards in `sum`, and overwrites log2(count) gradients after it. Their
// tables' flags follow each other likewise.
static void compute_subtree(const Minibatch *batch, int first, int count, float *sum,
                            uint8_t *written, void *workspace) {
    const PufDescent *descent = batch->descent;
    const PufTable table = table_of(batch);
    const size_t before = batch->sums_only ? 0 : table.first,
                 rest = table.first + table.rows * table.width;
    const size_t after = gradient_size(descent->network) - rest;
    if (count > 1) {
        float *right = sum + descent->shard_stride;
        compute_subtree(batch, first, count / 2, sum, written, workspace);
        compute_subtree(batch, first + count / 2, count / 2, right, written + table.rows,
                        workspace);
        descent->kernels->add_floats(sum, sum, right, before);
        descent->kernels->add_table(&table, sum, written, right, written + table.rows);
        descent->kernels->add_floats(sum + rest, sum + rest, right + rest, after);
        return;
    }
    const int start = (int)((int64_t)batch->piece_count * first / batch->shard_count);
    const int end = (int)((int64_t)batch->piece_count * (first + 1) / batch->shard_count);
    PufShard shard = {
        .network = descent->network,
        .weights = descent->trained.weights,
        .transposed = descent->transposed,
        .pieces = batch->pieces + start,
        .piece_count = end - start,
        .later_pieces = batch->piece_count - end,
        .sums_only = batch->sums_only,
        .gradient = sum,
        .written = written,
    };
    memset(sum, 0, before * sizeof(float)), memset(written, 0, table.rows);
    memset(sum + rest, 0, after * sizeof(float));
    for (int i = 0; i < (batch->sums_only ? 1 : descent->term_count); i++) {
        shard.term = &descent->terms[i], shard.counts_rows = i == 0;
        descent->kernels->gradient(&shard, workspace);
    }
}

static bool compute_group(const void *context, int group) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    const PufTable table = table_of(batch);
    const int count = batch->shard_count / batch->group_count, first = group * count;
    const size_t bytes =
        descent->kernels->workspace_bytes(descent->network, descent->terms->source.steps) +
        descent->terms->room;
    uint8_t *workspace =
        puf_scratch(bytes + (size_t)(1 + __builtin_ctz((unsigned)count)) * table.rows);
    if (!workspace) return false;
    float *sum = descent->trained.gradient + (size_t)first * descent->shard_stride;
    uint8_t *written = workspace + bytes;
    compute_subtree(batch, first, count, sum, written, workspace);
    for (size_t row = 0; row < table.rows; row++) {
        if (!written[row])
            memset(sum + table.first + row * table.width, 0, table.width * sizeof *sum);
    }
    return true;
}

// The top of the tree, for one chunk. Gives where the sum is: `sum`, unless there is one group.
static const float *add_groups(const PufKernels *kernels, float *sum, const float *groups,
                               size_t stride, size_t count, size_t size) {
    if (count == 1) return groups;
    _Alignas(PUF_CACHE_LINE) float spare[CHUNK_FLOATS];
    const float *left = add_groups(kernels, sum, groups, stride, count / 2, size);
    const float *right =
        add_groups(kernels, spare, groups + count / 2 * stride, stride, count / 2, size);
    kernels->add_floats(sum, left, right, size);
    return sum;
}

// Adds the groups, and measures their sum.
static bool total_part(const void *context, int part) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    const size_t size = gradient_size(descent->network), parameters = descent->network->parameters;
    const size_t stride = descent->shard_stride * (size_t)(batch->shard_count / batch->group_count);
    for (size_t chunk = first_chunk(batch, part); chunk < first_chunk(batch, part + 1); chunk++) {
        const size_t first = chunk * CHUNK_FLOATS, end = clamp(first + CHUNK_FLOATS, 0, size);
        float *sum = descent->trained.gradient + first;
        add_groups(descent->kernels, sum, sum, stride, (size_t)batch->group_count, end - first);
        descent->squares[chunk] =
            descent->kernels->squared_norm(sum, clamp(parameters, first, end) - first);
    }
    return true;
}

static Minibatch cut_minibatch(const PufDescent *descent, int64_t first, int pieces, int shards,
                               int threads) {
    const int64_t rows = (int64_t)pieces * PUF_STRIP_ROWS *
                         (descent->network->state_size ? descent->terms->source.steps : 1);
    int groups = 1;
    while (shards > 1 && shards > pieces) shards /= 2;
    while (groups < shards && groups < threads) groups *= 2;
    while (threads > 1 && groups < shards && groups < GROUPS_PER_THREAD * threads &&
           rows >= 2 * groups * GROUP_ROWS) {
        groups *= 2;
    }
    return (Minibatch){descent, descent->pieces + first, pieces, shards,
                       groups,  .step = descent->step};
}

static size_t elementwise_parts(const Minibatch *batch) {
    const size_t size =
        gradient_size(batch->descent->network) - skipped_chunks(batch) * CHUNK_FLOATS;
    return size * (size_t)batch->group_count / PART_FLOATS;
}

static bool compute_gradient(PufTeam *team, Minibatch *batch) {
    const PufDescent *descent = batch->descent;
    if (!parallel_for_in(team, compute_group, batch, batch->group_count)) return false;
    run_parts(team, total_part, batch, elementwise_parts(batch));
    if (!descent->reduce) return true;
    const int64_t start = puf_nanoseconds();
    if (!descent->reduce(descent->context)) return false;
    puf_tuner_excuse(descent->tuner, puf_nanoseconds() - start);
    Minibatch reduced = {.descent = descent, .shard_count = 1, .group_count = 1};
    run_parts(team, total_part, &reduced, elementwise_parts(batch));
    return true;
}

// ---- The step

static size_t first_parameter(const Minibatch *batch, int part) {
    return clamp(first_chunk(batch, part) * CHUNK_FLOATS, 0, batch->descent->network->parameters);
}

static bool adam_part(const void *context, int part) {
    const Minibatch *batch = context;
    batch->descent->kernels->adam(&batch->descent->trained, first_parameter(batch, part),
                                  first_parameter(batch, part + 1), &batch->step);
    return true;
}

// The item after the blocks is all that Adam takes.
static bool step_block(const void *context, int item) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    if (item == descent->muon_count) {
        descent->kernels->adam(&descent->trained, descent->first_for_adam,
                               descent->network->parameters, &batch->step);
        return true;
    }
    const PufMuonBlock *block = &descent->muon_blocks[item];
    void *workspace = puf_scratch(descent->kernels->muon_workspace_bytes(block));
    if (workspace) descent->kernels->muon(&descent->trained, block, &batch->step, workspace);
    return workspace;
}

static bool take_step(PufTeam *team, Minibatch *batch) {
    const int blocks = batch->descent->muon_count;
    if (blocks) return parallel_for_in(team, step_block, batch, blocks + 1);
    run_parts(team, adam_part, batch, elementwise_parts(batch));
    return true;
}

static bool trail_part(const void *context, int part) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    const size_t first = first_parameter(batch, part),
                 size = first_parameter(batch, part + 1) - first;
    descent->kernels->blend_floats(descent->target + first, descent->trained.weights + first,
                                   descent->tau, size);
    return true;
}

static void trail(PufTeam *team, Minibatch *batch) {
    const PufNetwork *network = batch->descent->network;
    PufDescent target = *batch->descent;
    run_parts(team, trail_part, batch, network->parameters / PART_FLOATS + 1);
    target.trained.weights = target.target, target.transposed = NULL;
    if (network->pair_words) puf_refresh_copies(team, &target);
}

// ---- The update

typedef struct {
    const PufDescent *descent;
    PufDescended *result;
    bool is_stale;  // the weights' copies
    bool failed;
} Update;

static bool probe(PufTeam *team, const PufDescent *descent, double *sums) {
    const int shards = descent->shard_count < PROBE_SHARDS ? descent->shard_count : PROBE_SHARDS;
    Minibatch batch =
        cut_minibatch(descent, 0, descent->probed_pieces, shards, puf_team_size(team));
    batch.sums_only = true;
    if (!compute_gradient(team, &batch)) return false;
    const float *found = descent->trained.gradient + descent->network->parameters;
    for (int i = 0; i < PUF_MOST_SUMS; i++) sums[i] = found[i];
    return true;
}

// Gives false if that was the last, or if it failed.
static bool take_minibatch(PufTeam *team, Update *update) {
    const PufDescent *descent = update->descent;
    PufDescended *result = update->result;
    const float *sums = descent->trained.gradient + descent->network->parameters;
    const int64_t *span = descent->starts + result->steps;
    Minibatch batch = cut_minibatch(descent, span[0], (int)(span[1] - span[0]),
                                    descent->shard_count, puf_team_size(team));
    if ((update->failed = !compute_gradient(team, &batch))) return false;

    double squares = 0;
    for (size_t chunk = 0; chunk < puf_gradient_chunks(descent->network); chunk++) {
        squares += descent->squares[chunk];
    }
    const double rows = fmax(sums[0], 1), norm = sqrt(squares) / rows;
    if (!(result->finite = isfinite(norm))) return false;
    if (result->steps && sums[descent->limited_sum] / rows > descent->limit) return false;
    batch.step.step += result->steps;
    if (descent->tapers)
        batch.step.learning_rate *= 1 - (float)result->steps / (float)descent->minibatches;
    batch.step.gradient_scale = (float)(fmin(1, descent->max_norm / (norm + 1e-6)) / rows);
    if ((update->failed = !take_step(team, &batch))) return false;
    puf_refresh_copies(team, descent);
    if (descent->target) trail(team, &batch);
    result->norms += norm;
    for (int i = 0; i < PUF_MOST_SUMS; i++) result->sums[i] += sums[i];
    return ++result->steps < descent->minibatches;
}

static bool take_round(PufTeam *team, void *context) {
    Update *update = context;
    const PufDescent *descent = update->descent;
    if (update->is_stale) puf_refresh_copies(team, descent);
    update->is_stale = false;
    if (take_minibatch(team, update)) return true;
    if (descent->probed_pieces && update->result->finite && !update->failed) {
        update->failed = !probe(team, descent, update->result->after);
    }
    return false;
}

bool puf_descend_in(PufTeam *team, const PufDescent *descent, PufDescended *result) {
    Update update = {.descent = descent, .result = result};
    for (*result = (PufDescended){0}; take_round(team, &update);) continue;
    return !update.failed;
}

// A worker joins the team only when a loop has an item for it.
bool puf_descend(const PufDescent *descent, PufDescended *result) {
    Update update = {.descent = descent, .result = result, .is_stale = true};
    *result = (PufDescended){0};
    puf_team_repeat(descent->pool, descent->tuner, take_round, &update);
    return !update.failed;
}
