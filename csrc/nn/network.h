// A network's forward and backward passes, over one tile.
#ifndef PUFFER_NN_NETWORK_H
#define PUFFER_NN_NETWORK_H

#include "activations.h"
#include "inputs.h"
#include "layers/conv.h"
#include "layers/embedding.h"
#include "layers/linear.h"
#include "layers/lstm.h"
#include "layers/mingru.h"
#include "layers/norm.h"
#include "layers/output.h"

static const LayerKind *const KINDS[PUF_LAYER_KINDS] = {
    [PUF_LINEAR] = &LINEAR_KIND, [PUF_CONV] = &CONV_KIND,     [PUF_EMBEDDING] = &EMBEDDING_KIND,
    [PUF_NORM] = &NORM_KIND,     [PUF_MINGRU] = &MINGRU_KIND, [PUF_LSTM] = &LSTM_KIND,
    [PUF_OUTPUT] = &OUTPUT_KIND,
};

// ---- Where all lies in a tile

// A tile of wide rows is halved until it fits in the second cache, but stays whole blocks and
// groups.
enum { TILE_FLOATS = 3 << 16, LEAST_TILE_ROWS = PUF_LANES > 8 ? 48 : 24 };
_Static_assert(LEAST_TILE_ROWS % PUF_LANES == 0, "a tile is whole groups");

static size_t out_stride(const PufLayer *layer) { return stride_for(padded(layer->outputs)); }

static size_t kept_stride(const PufLayer *layer) {
    return stride_for((size_t)KINDS[layer->kind]->kept_widths * padded(layer->outputs));
}

static size_t input_stride(const PufNetwork *net) { return stride_for((size_t)net->obs_size); }

static size_t take_floats(PufNetwork *net, size_t count) {
    const size_t place = net->tile_floats;
    net->tile_floats += puf_round_up(count, 16);
    return place;
}

static void lay_out_tower(PufNetwork *net, PufTower *tower) {
    const size_t rows = (size_t)net->tile_rows;
    const PufTower *actor = net->towers;
    const bool shares_inputs = tower != actor && tower->inputs == actor->inputs;
    tower->input = shares_inputs ? actor->input : take_floats(net, rows * input_stride(net));
    tower->entries = shares_inputs
                         ? actor->entries
                         : take_floats(net, 2 * most_entries(rows, (size_t)tower->inputs));
    for (PufLayer *layer = tower->layers; layer < tower->layers + tower->count; layer++) {
        for (PufMatrix *matrix = layer->matrices; matrix < layer->matrices + 2; matrix++) {
            const bool reversed =
                layer != tower->layers && KINDS[layer->kind]->multiplies && matrix->inputs;
            matrix->transposed = reversed ? (int64_t)net->transposed_floats : -1;
            net->transposed_floats += reversed ? puf_round_up(transposed_floats(matrix), 16) : 0;
        }
        if (layer->kind == PUF_OUTPUT) continue;
        layer->out = take_floats(net, rows * out_stride(layer));
        layer->kept = take_floats(net, rows * kept_stride(layer));
        layer->slopes =
            take_floats(net, layer->activation == PUF_GELU ? rows * out_stride(layer) : 0);
        if (out_stride(layer) > net->widest) net->widest = out_stride(layer);
    }
}

static void lay_out(PufNetwork *net) {
    for (net->tile_rows = PUF_MOST_TILE_ROWS;; net->tile_rows /= 2) {
        net->tile_floats = net->transposed_floats = 0;
        net->widest = input_stride(net);
        net->outputs = take_floats(net, (size_t)(net->head.outputs + 1) * (size_t)net->tile_rows);
        for (int i = 0; i < net->tower_count; i++) lay_out_tower(net, &net->towers[i]);
        // Large matrices are read once a tile, so they want many rows, in the cache or not.
        const bool fits = net->tile_floats <= TILE_FLOATS || net->tile_floats <= net->parameters;
        if (fits || net->tile_rows == LEAST_TILE_ROWS) return;
    }
}

// ---- The passes

typedef struct {
    const PufNetwork *net;
    const float *weights;
    float *scratch;  // [2][widest]
    Rows state;      // by slot. Going backward, its gradient
    // Going backward:
    const float *transposed;
    float *gradient;
    float *deltas;  // [2][tile_rows][widest]
} NetworkPass;

// [outputs + 1][tile_rows]: the logits or means, then the value.
static Rows outputs_of(const PufNetwork *net, Tile *tile) {
    return (Rows){tile->floats + net->outputs, (size_t)net->tile_rows};
}

static Rows out_of(const PufNetwork *net, Tile *tile, const PufLayer *layer) {
    if (layer->kind == PUF_OUTPUT) return from_row(outputs_of(net, tile), (size_t)layer->first);
    return (Rows){tile->floats + layer->out, out_stride(layer)};
}

static Rows slopes_of(Tile *tile, const PufLayer *layer) {
    return (Rows){tile->floats + layer->slopes, out_stride(layer)};
}

static void load_inputs(const NetworkPass *pass, Tile *tile, int index, const void *obs) {
    const PufNetwork *net = pass->net;
    const PufTower *tower = &net->towers[index];
    const Inputs in = {net, puf_scaling(net, pass->weights), obs, (size_t)tower->inputs,
                       pass->scratch};
    const Rows dense = {tile->floats + tower->input, input_stride(net)};
    SparseRows *sparse = &tile->sparse[index];
    Entry *entries = (Entry *)(void *)(tile->floats + tower->entries);
    sparse->entries = NULL;
    if (tower->layers->kind == PUF_CONV) {
        load_pictures(in, tile, tower->layers, dense);
    } else if (tower->layers->kind == PUF_EMBEDDING) {
        load_ids(in, tile, tower->layers, dense);
    } else if (load_sparse(in, tile, entries, sparse->starts)) {
        sparse->entries = entries;
    } else {
        load_dense(in, tile, dense);
    }
}

PUF_INLINE LayerPass layer_pass(const NetworkPass *pass, Tile *tile, int tower, int index) {
    const PufNetwork *net = pass->net;
    const PufLayer *layer = &net->towers[tower].layers[index];
    const Rows inputs = {tile->floats + net->towers[tower].input, input_stride(net)};
    const bool recurs = layer->kind == PUF_MINGRU || layer->kind == PUF_LSTM;
    return (LayerPass){
        .layer = layer,
        .tile = tile,
        .rows = tile->rows,
        .weights = pass->weights,
        .in = index ? out_of(net, tile, layer - 1) : inputs,
        .out = out_of(net, tile, layer),
        .kept = {tile->floats + layer->kept, kept_stride(layer)},
        .sparse = index == 0 && tile->sparse[tower].entries ? &tile->sparse[tower] : NULL,
        .state = recurs ? from_column(pass->state, (size_t)layer->first) : pass->state,
        .scratch = pass->scratch,
        .transposed = pass->transposed,
        .gradient = pass->gradient,
        .after_relu = index && layer[-1].activation == PUF_RELU,
    };
}

// Runs towers [first, end) on the tile's rows of `obs`.
static void forward(const NetworkPass *pass, Tile *tile, const void *obs, int first, int end) {
    const PufTower *towers = pass->net->towers;
    for (int tower = first; tower < end; tower++) {
        if (tower > first && towers[tower].input == towers[first].input) {
            tile->sparse[tower] = tile->sparse[first];
        } else {
            load_inputs(pass, tile, tower, obs);
        }
        for (int index = 0; index < towers[tower].count; index++) {
            const LayerPass own = layer_pass(pass, tile, tower, index);
            const PufActivation activation = own.layer->activation;
            const LayerKind *kind = KINDS[own.layer->kind];
            kind->forward(&own);
            if (!activation || (activation == PUF_RELU && kind->applies_relu)) continue;
            activate(activation, own.out, slopes_of(tile, own.layer), own.rows,
                     padded(own.layer->outputs));
        }
    }
}

// The tile's outputs hold their gradient.
static void backward(const NetworkPass *pass, Tile *tile) {
    const PufNetwork *net = pass->net;
    for (int tower = net->tower_count - 1; tower >= 0; tower--) {
        Rows delta = {0};
        for (int index = net->towers[tower].count - 1; index >= 0; index--) {
            LayerPass own = layer_pass(pass, tile, tower, index);
            const LayerKind *kind = KINDS[own.layer->kind];
            float *spare = pass->deltas + (size_t)(index % 2 * net->tile_rows) * net->widest;
            own.delta = delta.at ? delta : own.out;
            own.in_delta = delta = (Rows){index ? spare : NULL, own.in.stride};
            kind->backward(&own);
            if (index == 0 || (own.after_relu && kind->reverses_relu)) continue;
            const PufLayer *before = own.layer - 1;
            if (!before->activation) continue;
            reverse_activation(before->activation, own.in, slopes_of(tile, before), delta, own.rows,
                               padded(before->outputs));
        }
    }
}

#endif
