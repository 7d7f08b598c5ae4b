// A network's forward and backward passes, over one tile.
#ifndef PUFFER_NN_NETWORK_H
#define PUFFER_NN_NETWORK_H

#include "activations.h"
#include "layers/conv.h"
#include "layers/embedding.h"
#include "layers/grid.h"
#include "layers/join.h"
#include "layers/linear.h"
#include "layers/lstm.h"
#include "layers/mingru.h"
#include "layers/norm.h"
#include "layers/output.h"
#include "layers/pad.h"
#include "layers/pick.h"
#include "layers/set.h"
#include "layers/sum.h"
#include "layers/things.h"
#include "sparse.h"

static const LayerKind *const KINDS[PUF_LAYER_KINDS] = {
    [PUF_LINEAR] = &LINEAR_KIND,
    [PUF_CONV] = &CONV_KIND,
    [PUF_EMBEDDING] = &EMBEDDING_KIND,
    [PUF_NORM] = &NORM_KIND,
    [PUF_MINGRU] = &MINGRU_KIND,
    [PUF_LSTM] = &LSTM_KIND,
    [PUF_OUTPUT] = &OUTPUT_KIND,
    [PUF_JOIN] = &JOIN_KIND,
    [PUF_PAD] = &PAD_KIND,
    [PUF_SUM] = &SUM_KIND,
    [PUF_SET] = &SET_KIND,
    [PUF_PICK] = &PICK_KIND,
    [PUF_STAMP] = &STAMP_KIND,
    [PUF_SEPARABLE] = &SEPARABLE_KIND,
    [PUF_SURVEY] = &SURVEY_KIND,
    [PUF_THINGS] = &THINGS_KIND,
    [PUF_NEAR] = &NEAR_KIND,
    [PUF_ATTEND] = &ATTEND_KIND,
};

// ---- Where all lies in a tile

// A tile of wide rows is halved until it fits in the second cache. A small network's starts at
// half, to fit in the first.
enum { TILE_FLOATS = 3 << 16, LEAST_TILE_ROWS = 32, FEW_PARAMETERS = 1 << 15 };
_Static_assert(LEAST_TILE_ROWS % PUF_LANES == 0, "a tile is whole groups");
_Static_assert((int)SET_CHUNK <= PUF_MOST_TILE_ROWS, "a chunk can pass for a tile");
_Static_assert(SET_CHUNK <= 4 * LEAST_TILE_ROWS, "a set keeps room for a chunk");

static size_t out_stride(const PufLayer *layer) { return stride_for(padded(layer->outputs)); }

static size_t kept_stride(const PufLayer *layer) {
    if (layer->kind == PUF_INPUT) return 0;
    // A set's outputs are two of a thing's widths, and it keeps a third for their readers.
    const int of_things = layer->slots + layer->shows_things * (layer->slots + 1) / 2;
    const size_t widths = (size_t)(KINDS[layer->kind]->kept_widths + of_things);
    return stride_for(widths * padded(layer->outputs));
}

static size_t take_floats(PufNetwork *net, size_t count) {
    const size_t place = net->tile_floats;
    net->tile_floats += puf_round_up(count, 16);
    return place;
}

// Its `out` is some of the network's outputs.
PUF_INLINE bool gives_outputs(const PufLayer *layer) {
    return layer->kind == PUF_OUTPUT || layer->kind == PUF_PICK;
}

static int source_count(const PufLayer *layer) {
    return (layer->sources[0] >= 0) + (layer->sources[1] >= 0);
}

// An input, or a join of inputs, may be sparse if it is wide and only linear layers read it.
static bool may_be_sparse(const PufNetwork *net, int index) {
    for (const PufLayer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        const bool reads = layer->sources[0] == index || layer->sources[1] == index;
        if (reads && layer->kind != PUF_LINEAR) return false;
    }
    return !net->layers[index].has_gradient && net->layers[index].outputs >= LEAST_SPARSE_INPUTS;
}

static void place_copies(PufNetwork *net, const PufLayer *layer, PufMatrix *matrix) {
    matrix->transposed = -1;
    if (!matrix->inputs || !KINDS[layer->kind]->multiplies) return;
    const PufLayer *source = &net->layers[layer->sources[0]];
    if (source->has_gradient || matrix != layer->matrices) {
        matrix->transposed = (int64_t)net->transposed_floats;
        net->transposed_floats += puf_round_up(transposed_words(matrix), 16);
    }
    if (!is_rounded(matrix)) return;
    matrix->paired = (int64_t)net->weight_floats;
    net->weight_floats += paired_words(matrix);
    // Whole rows of either side, with room for any padding of their strides.
    const int widths = source->outputs + layer->outputs + matrix->outputs;
    const size_t rows = layer->kind == PUF_SET ? SET_CHUNK : (size_t)net->tile_rows;
    const size_t words = rows * ((size_t)widths / 2 + 64);
    if (words > net->pair_words) net->pair_words = words;
}

static void place_layer(PufNetwork *net, int index) {
    PufLayer *layer = &net->layers[index];
    const size_t slots = layer->set ? (size_t)net->layers[layer->set].slots : 1;
    const size_t rows = (size_t)net->tile_rows * slots;
    for (int i = 0; i < 2; i++) place_copies(net, layer, &layer->matrices[i]);
    layer->out = take_floats(net, gives_outputs(layer) ? 0 : rows * out_stride(layer));
    layer->kept = take_floats(net, rows * kept_stride(layer));
    if (gives_outputs(layer)) return;
    layer->slopes = take_floats(net, layer->activation == PUF_GELU ? rows * out_stride(layer) : 0);
    if (slots * out_stride(layer) > net->widest) net->widest = slots * out_stride(layer);
    if (layer->kind != PUF_INPUT && layer->kind != PUF_JOIN) return;
    // These keep their sparse rows. No layer's place is 0, so that stands for none.
    const size_t floats =
        sparse_floats(layer->kind == PUF_INPUT ? rows : 0, (size_t)layer->outputs);
    layer->kept = may_be_sparse(net, index) ? take_floats(net, floats) : 0;
}

// A layer's gradient needs a buffer from its last reader's backward pass until its own, so a chain
// takes turns between two. Buffer 0 is kept for what a second reader adds.
static void assign_deltas(PufNetwork *net) {
    uint64_t taken = 1;
    net->delta_buffers = 1;
    for (int i = 0; i < net->layer_count; i++)
        net->layers[i].last_reader = net->layers[i].delta = 0;
    for (int index = net->layer_count - 1; index >= 0; index--) {
        const PufLayer *layer = &net->layers[index];
        for (int i = 0; i < source_count(layer); i++) {
            PufLayer *source = &net->layers[layer->sources[i]];
            if (source->last_reader) continue;
            source->last_reader = index;
            if (!source->has_gradient) continue;
            source->delta = __builtin_ctzll(~taken);
            taken |= (uint64_t)1 << source->delta;
            if (source->delta == net->delta_buffers) net->delta_buffers++;
        }
        taken = (taken & ~((uint64_t)1 << layer->delta)) | 1;
    }
}

// It adds to the tile, but little of that is touched, so it has no say in the tile's rows.
static void place_table(PufNetwork *net) {
    net->table = (PufTable){0}, net->legal_at = 0;
    if (net->actor.mask_bytes < LEAST_LISTED_LOGITS) return;
    net->legal_at = take_floats(net, legal_floats(net));
    for (const PufLayer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        if (layer->kind != PUF_OUTPUT || !is_in_table(net, layer)) continue;
        if (!net->table.rows) net->table.first = (size_t)layer->matrices->weights;
        net->table.rows += (size_t)layer->matrices->outputs;
        net->table.width = padded(layer->matrices->inputs);
    }
}

static void lay_out(PufNetwork *net) {
    assign_deltas(net);
    net->has_own_critic = true;
    for (PufLayer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        layer->leads_to_input = layer->kind == PUF_INPUT && layer->has_gradient;
        for (int i = 0; i < source_count(layer); i++) {
            layer->leads_to_input |= net->layers[layer->sources[i]].leads_to_input;
        }
        layer->is_picked = net->layers[layer->last_reader].kind == PUF_PICK;  // picks come last
        if (layer->is_picked && layer->slots) net->layers[layer->sources[0]].is_picked = true;
        layer->shows_things = false;
        if (layer->kind == PUF_PICK || layer->kind == PUF_THINGS)
            net->layers[layer->sources[0]].shows_things = net->layers[layer->sources[0]].slots;
        net->has_own_critic &=
            layer->kind == PUF_INPUT || ~layer->serves & (PUF_ACTOR | PUF_CRITIC);
    }
    net->tile_rows = PUF_MOST_TILE_ROWS / (net->parameters <= FEW_PARAMETERS ? 2 : 1);
    for (;; net->tile_rows /= 2) {
        net->tile_floats = net->transposed_floats = net->widest = net->pair_words = 0;
        // A vector of the scaling may pass its end.
        net->weight_floats = puf_round_up(net->parameters + 2 * (size_t)net->obs_size, 16) + 16;
        net->outputs_at = take_floats(net, (size_t)net->outputs * (size_t)net->tile_rows);
        for (int i = 0; i < net->layer_count; i++) place_layer(net, i);
        // Large matrices are read once a tile, so they want many rows, in the cache or not.
        const bool fits = net->tile_floats <= TILE_FLOATS || net->tile_floats <= net->parameters;
        if (fits || net->tile_rows == LEAST_TILE_ROWS) break;
    }
    place_table(net);
}

// ---- The passes

typedef struct {
    const PufNetwork *net;
    const float *weights;
    const char *obs;  // at the tile's places, as are the masks
    const uint8_t *masks;
    float *scratch;  // [2][widest]
    float *pairs;    // [pair_words]
    Rows state;      // by slot. Going backward, its gradient
    bool stays_dense;
    // Going backward:
    const float *transposed;
    float *gradient;
    uint8_t *written;     // see PufTable
    float *deltas;        // [delta_buffers][tile_rows][widest]
    float *obs_gradient;  // as `obs`, for the inputs that have a gradient
} NetworkPass;

// [outputs][tile_rows]
static Rows outputs_of(const PufNetwork *net, Tile *tile) {
    return (Rows){tile->floats + net->outputs_at, (size_t)net->tile_rows};
}

static Rows out_of(const PufNetwork *net, Tile *tile, const PufLayer *layer) {
    if (gives_outputs(layer)) return from_row(outputs_of(net, tile), (size_t)layer->first);
    return (Rows){tile->floats + layer->out, out_stride(layer)};
}

static Rows slopes_of(Tile *tile, const PufLayer *layer) {
    return (Rows){tile->floats + layer->slopes, out_stride(layer)};
}

// Gives the layer's gradient as it lies in one of the buffers.
static Rows delta_in(const NetworkPass *pass, int buffer, const PufLayer *layer) {
    const size_t floats = (size_t)pass->net->tile_rows * pass->net->widest;
    return (Rows){pass->deltas + (size_t)buffer * floats, out_stride(layer)};
}

// NULL unless the layer may be sparse.
static SparseRows *sparse_of(Tile *tile, const PufLayer *layer) {
    const bool may_be = (layer->kind == PUF_INPUT || layer->kind == PUF_JOIN) && layer->kept;
    return may_be ? (void *)(tile->floats + layer->kept) : NULL;
}

static void load_input(const NetworkPass *pass, Tile *tile, const PufLayer *input) {
    const Inputs in = inputs_of(pass->net, pass->weights, input, pass->obs, pass->scratch);
    const PufLayer *reader = &pass->net->layers[input->last_reader];
    const Rows dense = out_of(pass->net, tile, input);
    SparseRows *sparse = sparse_of(tile, input);
    if (reader->kind == PUF_CONV || reader->kind == PUF_PAD) {
        load_pictures(in, tile, reader, dense);
    } else if (reader->kind == PUF_EMBEDDING) {
        load_ids(in, tile, reader, dense);
    } else if (reader->kind == PUF_SET) {
        load_things(in, tile, reader, input->is_picked, dense.at);
    } else if (sparse && !pass->stays_dense && load_sparse(in, tile, sparse)) {
        sparse->form = LISTED_ROWS;
    } else {
        load_dense(in, tile, dense);
    }
}

static void try_shifting(const NetworkPass *pass, Tile *tile, const PufLayer *layer,
                         SparseRows *sparse) {
    if (pass->stays_dense || sparse->form == LISTED_ROWS) return;
    if (!can_skip(padded(pass->net->layers[layer->last_reader].outputs))) return;
    const Rows values = out_of(pass->net, tile, layer);
    if (shift_rows(values, tile->rows, (size_t)layer->outputs, pass->scratch, sparse)) {
        sparse->form = SHIFTED_ROWS;
    }
}

// Where a source's features start in the layer's row.
static size_t column_of(const PufNetwork *net, const PufLayer *layer, int source) {
    return source && layer->kind == PUF_JOIN ? padded(net->layers[layer->sources[0]].outputs) : 0;
}

// Between a layer and one of its sources.
PUF_INLINE LayerPass layer_pass(const NetworkPass *pass, Tile *tile, const PufLayer *layer, int i) {
    const PufNetwork *net = pass->net;
    const PufLayer *source = &net->layers[layer->sources[i]];
    const SparseRows *sparse = sparse_of(tile, source);
    const bool recurs = layer->kind == PUF_MINGRU || layer->kind == PUF_LSTM;
    const int beside = layer->kind == PUF_SET              ? layer->sources[1]
                       : layer->kind == PUF_PICK           ? layer->sources[0]
                       : KINDS[layer->kind]->groups_things ? layer->sources[!i]
                                                           : -1;
    return (LayerPass){
        .net = net,
        .layer = layer,
        .source = source,
        .is_second_source = i,
        .tile = tile,
        .masks = pass->masks,
        .rows = tile->rows,
        .weights = pass->weights,
        .in = out_of(net, tile, source),
        .out = from_column(out_of(net, tile, layer), column_of(net, layer, i)),
        .beside = beside >= 0 ? out_of(net, tile, &net->layers[beside]) : (Rows){0},
        .kept = {tile->floats + layer->kept, kept_stride(layer)},
        .sparse = sparse && sparse->form != PLAIN_ROWS ? sparse : NULL,
        .state = recurs ? from_column(pass->state, (size_t)layer->first) : pass->state,
        .scratch = pass->scratch,
        .pairs = pass->pairs,
        .transposed = pass->transposed,
        .gradient = pass->gradient,
        .written = pass->written,
        // Where a field is left out, GCC clears the whole with a slow string instruction.
        .delta = {NULL, 0},
        .in_delta = {NULL, 0},
        .after_relu = source->activation == PUF_RELU,
    };
}

PUF_INLINE size_t rows_in(const LayerPass *pass, const PufLayer *layer) {
    return layer->set ? starts_of(pass, layer)[pass->rows] : pass->rows;
}

// Things go through an ordinary layer in chunks, each as if it were a tile.
PUF_INLINE void run_pass(void (*work)(const LayerPass *), const LayerPass *pass) {
    if (!pass->layer->set || KINDS[pass->layer->kind]->groups_things) {
        work(pass);
        return;
    }
    LayerPass chunk = *pass;
    for (size_t first = 0, count = rows_in(pass, pass->layer); first < count; first += SET_CHUNK) {
        chunk.rows = smaller(SET_CHUNK, count - first);
        chunk.in = from_row(pass->in, first), chunk.out = from_row(pass->out, first);
        if (pass->delta.at) chunk.delta = from_row(pass->delta, first);
        if (pass->in_delta.at) chunk.in_delta = from_row(pass->in_delta, first);
        work(&chunk);
    }
}

// Runs the layers that serve the `wanted` heads.
static void forward(const NetworkPass *pass, Tile *tile, uint32_t wanted) {
    const PufNetwork *net = pass->net;
    tile->legal = list_legal(net, tile, wanted & PUF_ACTOR ? pass->masks : NULL);
    for (const PufLayer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        if (!(layer->serves & wanted)) continue;
        SparseRows *sparse = sparse_of(tile, layer);
        if (sparse) sparse->form = PLAIN_ROWS;
        if (layer->kind == PUF_INPUT) load_input(pass, tile, layer);
        const LayerKind *kind = KINDS[layer->kind];
        for (int i = 0; i < source_count(layer); i++) {
            const LayerPass own = layer_pass(pass, tile, layer, i);
            run_pass(kind->forward, &own);
        }
        if (sparse) try_shifting(pass, tile, layer, sparse);
        if (!layer->activation || (layer->activation == PUF_RELU && kind->applies_relu)) continue;
        activate(layer->activation, out_of(net, tile, layer), slopes_of(tile, layer), tile->rows,
                 padded(layer->outputs));
    }
}

// Adds to the layer's gradient, and passes its delta on to one of its sources.
static void backward_to_source(const NetworkPass *pass, Tile *tile, int index, int i) {
    const PufLayer *layer = &pass->net->layers[index];
    const LayerKind *kind = KINDS[layer->kind];
    LayerPass own = layer_pass(pass, tile, layer, i);
    const PufLayer *source = own.source;
    const bool adds = source->last_reader != index;
    const Rows delta = delta_in(pass, layer->delta, layer);
    own.delta = gives_outputs(layer) ? own.out : from_column(delta, column_of(pass->net, layer, i));
    const bool is_unasked =
        source->kind == PUF_INPUT && layer->kind == PUF_LINEAR && !pass->obs_gradient;
    if (source->has_gradient && !is_unasked)
        own.in_delta = delta_in(pass, adds ? 0 : source->delta, source);
    run_pass(kind->backward, &own);
    if (!own.in_delta.at) return;
    const size_t rows = rows_in(&own, source), width = padded(source->outputs);
    if (source->activation && !(own.after_relu && kind->reverses_relu)) {
        reverse_activation(source->activation, own.in, slopes_of(tile, source), own.in_delta, rows,
                           width);
    }
    if (adds) add_rows(delta_in(pass, source->delta, source), own.in_delta, rows, width);
}

// The tile's outputs hold their gradient.
static void backward(const NetworkPass *pass, Tile *tile) {
    const PufNetwork *net = pass->net;
    for (int index = net->layer_count - 1; index >= 0; index--) {
        const PufLayer *layer = &net->layers[index];
        if (!pass->gradient && !layer->leads_to_input) continue;
        for (int i = 0; i < source_count(layer); i++) backward_to_source(pass, tile, index, i);
        if (layer->kind != PUF_INPUT || !layer->has_gradient || !pass->obs_gradient) continue;
        store_gradient(inputs_of(net, pass->weights, layer, pass->obs, NULL), tile,
                       out_of(net, tile, layer), delta_in(pass, layer->delta, layer),
                       pass->obs_gradient + layer->first);
    }
}

#endif
