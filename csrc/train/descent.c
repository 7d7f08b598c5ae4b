#include "descent.h"

#include "spread.h"
#include "system/scratch.h"

// Elementwise work on fewer floats than this does not repay a hand-off.
enum { CHUNK_FLOATS = 16384 };

typedef struct {
    const PufDescent *descent;
    const int32_t *pieces;
    int piece_count, shard_count;
    PufStep step;
} Minibatch;

static size_t gradient_size(const PufNetwork *network) {
    return network->parameters + puf_round_up(PUF_LOSS_SUMS, PUF_WIDTH_UNIT);
}

size_t puf_gradient_chunks(const PufNetwork *network) {
    return puf_round_up(gradient_size(network), CHUNK_FLOATS) / CHUNK_FLOATS;
}

// Where a chunk starts, among the first `size` floats.
static size_t chunk_start(const PufNetwork *network, int chunk, size_t size) {
    const size_t even = gradient_size(network) * (size_t)chunk / puf_gradient_chunks(network);
    const size_t start = puf_round_up(even, PUF_CACHE_LINE / sizeof(float));
    return start < size ? start : size;
}

static bool compute_shard(const void *context, int index) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    void *workspace =
        puf_scratch(descent->kernels->workspace_bytes(descent->network, descent->rollout->horizon));
    if (!workspace) return false;
    const int first = (int)((int64_t)batch->piece_count * index / batch->shard_count);
    const int end = (int)((int64_t)batch->piece_count * (index + 1) / batch->shard_count);
    const PufShard shard = {
        .network = descent->network,
        .weights = descent->trained.weights,
        .transposed = descent->transposed,
        .rollout = descent->rollout,
        .objective = descent->objective,
        .pieces = batch->pieces + first,
        .piece_count = end - first,
        .gradient = descent->trained.gradient + (size_t)index * descent->shard_stride,
    };
    memset(shard.gradient, 0, gradient_size(descent->network) * sizeof(float));
    descent->kernels->gradient(&shard, workspace);
    return true;
}

// Adds the shards, and measures their sum.
static bool total_chunk(const void *context, int chunk) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    const PufNetwork *net = descent->network;
    const size_t size = gradient_size(net), first = chunk_start(net, chunk, size);
    float *gradient = descent->trained.gradient + first;
    if (batch->shard_count > 1) {
        const size_t floats = chunk_start(net, chunk + 1, size) - first;
        descent->kernels->add_parts(gradient, descent->shard_stride, batch->shard_count, floats);
    }
    const size_t trained =
        chunk_start(net, chunk + 1, net->parameters) - chunk_start(net, chunk, net->parameters);
    descent->squares[chunk] = descent->kernels->squared_norm(gradient, trained);
    return true;
}

// Muon's tensors come first, since they take longest. Adam's chunks follow.
static bool step_part(const void *context, int index) {
    const Minibatch *batch = context;
    const PufDescent *descent = batch->descent;
    const PufNetwork *net = descent->network;
    if (index >= descent->muon_count) {
        const int chunk = index - descent->muon_count;
        const size_t start = chunk_start(net, chunk, net->parameters);
        descent->kernels->adam(&descent->trained,
                               start > descent->first_for_adam ? start : descent->first_for_adam,
                               chunk_start(net, chunk + 1, net->parameters), &batch->step);
        return true;
    }
    const PufTensor *tensor = &descent->muon_tensors[index];
    void *workspace = puf_scratch(descent->kernels->muon_workspace_bytes(tensor));
    if (workspace) descent->kernels->muon(&descent->trained, tensor, &batch->step, workspace);
    return workspace;
}

// Items count the matrices of both towers.
static bool transpose_one(const void *context, int index) {
    const PufDescent *descent = context;
    const PufTower *actor = descent->network->towers;
    const int layer = index / 2;
    const PufLayer *own =
        layer < actor->count ? &actor->layers[layer] : &actor[1].layers[layer - actor->count];
    const PufMatrix *matrix = &own->matrices[index % 2];
    if (matrix->transposed >= 0) {
        descent->kernels->transpose(matrix, descent->trained.weights, descent->transposed);
    }
    return true;
}

static bool compute_gradient(Minibatch *batch) {
    const PufDescent *descent = batch->descent;
    const PufNetwork *net = descent->network;
    const int matrices = 2 * (net->towers[0].count + net->towers[1].count),
              chunks = (int)puf_gradient_chunks(net);
    spread(descent->pool, transpose_one, descent, matrices,
           net->transposed_floats > 2 * CHUNK_FLOATS);
    if (!spread(descent->pool, compute_shard, batch, batch->shard_count, true)) return false;
    spread(descent->pool, total_chunk, batch, chunks, true);
    if (!descent->reduce) return true;
    if (!descent->reduce(descent->context)) return false;
    batch->shard_count = 1;
    return spread(descent->pool, total_chunk, batch, chunks, true);
}

bool puf_descend(const PufDescent *descent, PufDescended *result) {
    const int chunks = (int)puf_gradient_chunks(descent->network);
    const float *sums = descent->trained.gradient + descent->network->parameters;
    for (*result = (PufDescended){.finite = true}; result->steps < descent->minibatches;
         result->steps++) {
        const int64_t *span = descent->starts + result->steps;
        Minibatch batch = {descent, descent->pieces + span[0], (int)(span[1] - span[0]),
                           descent->shard_count, descent->step};
        if (batch.shard_count > batch.piece_count)
            batch.shard_count = batch.piece_count ? batch.piece_count : 1;
        if (!compute_gradient(&batch)) return false;

        double squares = 0;
        for (int chunk = 0; chunk < chunks; chunk++) squares += descent->squares[chunk];
        const double rows = fmax(sums[PUF_SUM_ROWS], 1), norm = sqrt(squares) / rows;
        result->finite = isfinite(norm);
        if (!result->finite || (result->steps && sums[PUF_SUM_KL] / rows > descent->max_kl)) break;
        batch.step.step += result->steps;
        batch.step.gradient_scale = (float)(fmin(1, descent->max_norm / (norm + 1e-6)) / rows);
        if (!spread(descent->pool, step_part, &batch, descent->muon_count + chunks, true))
            return false;
        result->norms += norm;
        for (int i = 0; i < PUF_LOSS_SUMS; i++) result->sums[i] += sums[i];
    }
    return true;
}
