// The forward and backward passes of the built-in networks, over one tile.
#ifndef PUFFER_NN_NETWORK_H
#define PUFFER_NN_NETWORK_H

#include "linear.h"
#include "nn/layers/mingru.h"

// ---- Where each part of the weights, and of the gradient, starts. See PufNetwork.

// The layers between the encoder and the heads.
static int inner_layers(const PufNetwork *net) { return net->layers - !net->recurrent; }

static size_t inner_offset(const PufNetwork *net, int layer) {
    const size_t hidden = (size_t)net->hidden;
    const size_t each = net->recurrent ? 3 * hidden * hidden : hidden * (hidden + 1);
    return hidden * ((size_t)net->obs_size + 1) + (size_t)layer * each;
}

static size_t log_std_offset(const PufNetwork *net) {
    return inner_offset(net, inner_layers(net)) +
           ((size_t)net->head.outputs + 1) * ((size_t)net->hidden + 1);
}

static size_t parameter_count(const PufNetwork *net) {
    return log_std_offset(net) + (net->head.continuous ? (size_t)net->head.dims : 0);
}

static Linear with_bias(const float *weights, int inputs, int outputs) {
    return linear(weights, weights + (size_t)inputs * (size_t)outputs, inputs, outputs);
}

static Linear encoder(const PufNetwork *net, const float *weights) {
    return with_bias(weights, net->obs_size, net->hidden);
}

static Linear inner(const PufNetwork *net, const float *weights, int layer) {
    weights += inner_offset(net, layer);
    return net->recurrent ? linear(weights, NULL, net->hidden, 3 * net->hidden)
                          : with_bias(weights, net->hidden, net->hidden);
}

static Linear heads(const PufNetwork *net, const float *weights) {
    return with_bias(weights + inner_offset(net, inner_layers(net)), net->hidden,
                     net->head.outputs + 1);
}

// ---- A tile's activations

typedef struct {
    int groups;
    puf_i32 active[TILE_GROUPS], continues[TILE_GROUPS];
    puf_f32 *input;     // [TILE_GROUPS][obs_size]
    puf_f32 *hidden;    // [inner layers + 1][TILE_GROUPS][hidden]
    puf_f32 *gates;     // [layers][TILE_GROUPS][3 * hidden] if recurrent
    puf_f32 *previous;  // [layers][TILE_GROUPS][hidden] if recurrent
    puf_f32 *outputs;   // [TILE_GROUPS][outputs + 1]
} Tile;

// Recurrent state or its gradient, [groups][layers][hidden]. A tile's group g uses g % groups: one
// each when the tile's rows are all at one step, and in turn when its strips follow in time.
typedef struct {
    puf_f32 *values;
    int groups;
} Carry;

static size_t state_size(const PufNetwork *net) {
    return net->recurrent ? (size_t)net->layers * (size_t)net->hidden : 0;
}

static size_t tile_bytes(const PufNetwork *net) {
    const size_t features = (size_t)net->obs_size + (size_t)net->head.outputs + 1 +
                            (size_t)(inner_layers(net) + 1) * (size_t)net->hidden +
                            4 * state_size(net);
    return sizeof(Tile) + (TILE_GROUPS * features + OVERREAD) * sizeof(puf_f32);
}

// In tile_bytes of memory.
static Tile *place_tile(const PufNetwork *net, void *memory, int groups) {
    Tile *tile = memory;
    tile->groups = groups;
    tile->input = (puf_f32 *)(tile + 1);
    tile->hidden = tile->input + TILE_GROUPS * (size_t)net->obs_size;
    tile->gates =
        tile->hidden + TILE_GROUPS * (size_t)(inner_layers(net) + 1) * (size_t)net->hidden;
    tile->previous = tile->gates + TILE_GROUPS * 3 * state_size(net);
    tile->outputs = tile->previous + TILE_GROUPS * state_size(net);
    return tile;
}

static puf_f32 *hidden_at(const PufNetwork *net, const Tile *tile, int layer, int group) {
    return tile->hidden + (size_t)(layer * TILE_GROUPS + group) * (size_t)net->hidden;
}

static puf_f32 *outputs_at(const PufNetwork *net, const Tile *tile, int group) {
    return tile->outputs + (size_t)group * ((size_t)net->head.outputs + 1);
}

static Cell cell_at(const PufNetwork *net, const Tile *tile, int layer, int group) {
    const size_t offset = (size_t)(layer * TILE_GROUPS + group) * (size_t)net->hidden;
    return (Cell){(size_t)net->hidden,     tile->hidden + offset, tile->gates + 3 * offset,
                  tile->previous + offset, tile->active[group],   tile->continues[group]};
}

static puf_f32 *carry_at(const PufNetwork *net, Carry carry, int layer, int group) {
    return carry.values +
           (size_t)(group % carry.groups * net->layers + layer) * (size_t)net->hidden;
}

// Scales one group's observations into the tile. Inactive rows may hold anything; they become 0.
static void load_input(const PufNetwork *net, const float *weights, Tile *tile, int group,
                       const char *obs, size_t row, puf_i32 active) {
    const size_t size = (size_t)net->obs_size;
    const float *offset = weights + parameter_count(net), *scale = offset + size;
    const float clip = net->obs_clip;
    puf_f32 *input = tile->input + (size_t)group * size;
    if (net->obs_type == PUF_UINT8) {
        load_byte_group((const uint8_t *)obs + row * size, size, input);
    } else {
        load_group((const float *)(const void *)obs + row * size, size, input);
    }
    for (size_t i = 0; i < size; i++)
        input[i] = puf_where(active, (input[i] - offset[i]) * scale[i]);
    for (size_t i = 0; clip < INFINITY && i < size; i++)
        input[i] = puf_clamp(input[i], -clip, clip);
    tile->active[group] = active;
}

// ---- The passes

static void forward(const PufNetwork *net, const float *weights, Tile *tile, Carry state) {
    const int groups = tile->groups, layers = inner_layers(net);
    multiply(encoder(net, weights), tile->input, tile->hidden, groups,
             net->recurrent ? STORE : STORE_RELU);
    for (int layer = 0; layer < layers; layer++) {
        const Linear matrix = inner(net, weights, layer);
        const puf_f32 *in = hidden_at(net, tile, layer, 0);
        if (!net->recurrent) {
            multiply(matrix, in, hidden_at(net, tile, layer + 1, 0), groups, STORE_RELU);
            continue;
        }
        multiply(matrix, in, cell_at(net, tile, layer, 0).gates, groups, STORE);
        for (int group = 0; group < groups; group++) {
            cell_forward(cell_at(net, tile, layer, group), carry_at(net, state, layer, group),
                         hidden_at(net, tile, layer + 1, group));
        }
    }
    multiply(heads(net, weights), hidden_at(net, tile, layers, 0), tile->outputs, groups, STORE);
}

static void add_layer_gradient(Linear layer, const float *weights, float *gradient,
                               const puf_f32 *in, const puf_f32 *delta, int groups) {
    add_outer_products(gradient + (layer.weights - weights), delta, layer.outputs, in, layer.inputs,
                       groups);
    if (layer.bias) add_row_sums(gradient + (layer.bias - weights), delta, layer.outputs, groups);
}

// `tile->outputs` holds the outputs' gradient. Gradients overwrite the activations that they are
// the last to need, so the pass touches no memory that the forward pass has not.
static void backward(const PufNetwork *net, const float *weights, Tile *tile, Carry state_delta,
                     float *gradient) {
    const int groups = tile->groups, layers = inner_layers(net);
    puf_f32 *delta = hidden_at(net, tile, layers, 0);
    add_layer_gradient(heads(net, weights), weights, gradient, delta, tile->outputs, groups);
    multiply(transposed(heads(net, weights)), tile->outputs, delta, groups,
             net->recurrent ? STORE : STORE_WHERE_POSITIVE);
    for (int layer = layers - 1; layer >= 0; layer--) {
        const Linear matrix = inner(net, weights, layer);
        puf_f32 *in = hidden_at(net, tile, layer, 0);
        if (!net->recurrent) {
            add_layer_gradient(matrix, weights, gradient, in, delta, groups);
            multiply(transposed(matrix), delta, in, groups, STORE_WHERE_POSITIVE);
            delta = in;
            continue;
        }
        for (int group = groups - 1; group >= 0; group--) {
            cell_backward(cell_at(net, tile, layer, group),
                          carry_at(net, state_delta, layer, group),
                          delta + (size_t)group * (size_t)net->hidden);
        }
        const puf_f32 *gates = cell_at(net, tile, layer, 0).gates;
        add_layer_gradient(matrix, weights, gradient, in, gates, groups);
        multiply(transposed(matrix), gates, delta, groups, ACCUMULATE);
    }
    add_layer_gradient(encoder(net, weights), weights, gradient, tile->input, delta, groups);
}

#endif
