// Things in no order. Each goes through matrices[0], has the second source's row added if there is
// one, and goes through a ReLU, matrices[1] and another ReLU. The output is each feature's maximum
// over a row's things and then its mean, each padded; with no things, both are 0.
#ifndef PUFFER_NN_LAYERS_SET_H
#define PUFFER_NN_LAYERS_SET_H

#include "nn/inputs.h"
#include "nn/layers/join.h"
#include "nn/matrix.h"

enum { SET_CHUNK = 96 };  // things that stay in the first cache between products

// What the layer keeps: a row for each thing in use, and a chunk's gradient between the products.
typedef struct {
    Things things;
    size_t width, count;
    Rows first, second, delta;
    // The gradient at `second` from its readers other than the pooling; NULL if it has none. The
    // first of them to go backward clears it, and each adds to it.
    Rows readers_delta;
} SetFeatures;

PUF_INLINE bool reads_things(const PufNetwork *net, const PufLayer *layer, const PufLayer *set) {
    return (layer->kind == PUF_PICK || layer->kind == PUF_THINGS) &&
           &net->layers[layer->sources[0]] == set;
}

// Of the set that is `layer`, in the pass of that or of a later one.
PUF_INLINE SetFeatures features_of(const LayerPass *pass, const PufLayer *layer) {
    float *const floats = pass->tile->floats;
    const Things things =
        things_in(floats + pass->net->layers[layer->sources[0]].out, pass->rows, layer);
    const size_t width = padded(layer->matrices->outputs), count = things.starts[pass->rows];
    const Rows first = {floats + layer->kept, width}, second = from_row(first, count);
    const Rows delta = from_row(second, count);
    const Rows readers_delta = layer->shows_things ? from_row(delta, SET_CHUNK) : (Rows){0};
    return (SetFeatures){things, width, count, first, second, delta, readers_delta};
}

// For the backward pass of a reader of the things, which gives nothing to the pooled features.
static SetFeatures start_readers_delta(const LayerPass *pass) {
    const SetFeatures set = features_of(pass, pass->source);
    memset(pass->in_delta.at, 0, pass->rows * pass->in_delta.stride * sizeof(float));
    const PufLayer *later = pass->layer + 1, *end = pass->net->layers + pass->net->layer_count;
    while (later < end && !reads_things(pass->net, later, pass->source)) later++;
    if (later == end) memset(set.readers_delta.at, 0, set.count * set.width * sizeof(float));
    return set;
}

static void add_context(const LayerPass *pass, const SetFeatures *set) {
    for (size_t row = 0; row < pass->rows; row++) {
        const float *context = row_of(pass->beside, row);
        for (size_t thing = set->things.starts[row]; thing < set->things.starts[row + 1]; thing++) {
            float *own = row_of(set->first, thing);
            for (size_t i = 0; i < set->width; i += PUF_LANES) {
                puf_store(own + i,
                          puf_max(puf_splat(0), puf_load(own + i) + puf_load(context + i)));
            }
        }
    }
}

static void pool(const LayerPass *pass, const SetFeatures *set) {
    for (size_t row = 0; row < pass->rows; row++) {
        const size_t first = set->things.starts[row], end = set->things.starts[row + 1];
        const float share = end > first ? 1 / (float)(end - first) : 0;
        float *out = row_of(pass->out, row);
        for (size_t i = 0; i < set->width; i += PUF_LANES) {
            puf_f32 most = {0}, sum = {0};
            for (size_t thing = first; thing < end; thing++) {
                const puf_f32 feature = puf_load(row_of(set->second, thing) + i);
                most = puf_max(most, feature), sum += feature;
            }
            puf_store(out + i, most), puf_store(out + set->width + i, sum * share);
        }
    }
}

static void multiply_things(const LayerPass *pass, const PufMatrix *matrix, size_t count, Rows in,
                            Rows out, bool relu) {
    for (size_t at = 0; at < count; at += SET_CHUNK) {
        Product product = forward_product(pass, matrix, smaller(SET_CHUNK, count - at),
                                          from_row(in, at), from_row(out, at));
        product.relu = relu;
        multiply(&product);
    }
}

static void set_forward(const LayerPass *pass) {
    if (pass->is_second_source) return;
    const PufMatrix *matrices = pass->layer->matrices;
    const SetFeatures set = features_of(pass, pass->layer);
    multiply_things(pass, matrices, set.count, set.things.rows, set.first, !pass->beside.at);
    if (pass->beside.at) add_context(pass, &set);
    multiply_things(pass, matrices + 1, set.count, set.first, set.second, true);
    pool(pass, &set);
}

// Turns `second` into its gradient before the ReLU. A maximum's goes to the first that holds it.
static void unpool(const LayerPass *pass, const SetFeatures *set) {
    const Rows readers_delta = set->readers_delta;
    for (size_t row = 0; row < pass->rows; row++) {
        const size_t first = set->things.starts[row], end = set->things.starts[row + 1];
        const float share = end > first ? 1 / (float)(end - first) : 0;
        float *delta = row_of(pass->delta, row);
        for (size_t i = 0; i < set->width; i += PUF_LANES) {
            const puf_f32 most = puf_load(row_of(pass->out, row) + i);
            const puf_f32 to_each = share * puf_load(delta + set->width + i);
            puf_f32 to_most = puf_load(delta + i);
            for (size_t thing = first; thing < end; thing++) {
                float *own = row_of(set->second, thing) + i;
                const puf_f32 feature = puf_load(own), taken = puf_where(feature == most, to_most);
                puf_f32 total = to_each + taken;
                if (readers_delta.at) total += puf_load(row_of(readers_delta, thing) + i);
                puf_store(own, puf_where(feature > 0, total));
                to_most -= taken;
            }
            puf_store(delta + i, puf_splat(0));
        }
    }
}

// It leaves the second source's gradient at the start of `delta`, for that source's own pass.
static void set_backward(const LayerPass *pass) {
    if (pass->is_second_source) {
        join_backward(pass);
        return;
    }
    const PufMatrix *matrices = pass->layer->matrices;
    const SetFeatures set = features_of(pass, pass->layer);
    unpool(pass, &set);
    LayerPass chunk = *pass;
    for (size_t at = 0, row = 0; at < set.count; at += SET_CHUNK) {
        const size_t count = chunk.rows = smaller(SET_CHUNK, set.count - at);
        const Rows first = from_row(set.first, at), second = from_row(set.second, at);
        add_matrix_gradient(&chunk, matrices + 1, first, second);
        Product product = backward_product(pass, matrices + 1, count, second, set.delta);
        product.mask = first.at;
        multiply(&product);
        add_matrix_gradient(&chunk, matrices, from_row(set.things.rows, at), set.delta);
        for (size_t thing = 0, taken; pass->beside.at && thing < count; thing += taken) {
            while (set.things.starts[row + 1] <= at + thing) row++;
            taken = smaller(set.things.starts[row + 1] - at, count) - thing;
            add_column_sums(row_of(pass->delta, row), from_row(set.delta, thing), taken, set.width);
        }
    }
}

// Beyond its things' rows, four of their widths for each of a tile's rows hold the chunk.
static const LayerKind SET_KIND = {set_forward, set_backward, .kept_widths = 2, .multiplies = true};

#endif
