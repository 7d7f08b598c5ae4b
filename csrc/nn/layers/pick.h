// Logits for each thing of a set, or for each cell of a picture that lies as [cells][channels]: the
// first source. The second's row goes through matrices[0] and gives `each` queries, which are kept,
// each padded. A logit is a query's product with a candidate's features. As in output.h, `out` and
// `delta` are [outputs][rows]. A masked entry costs no product.
#ifndef PUFFER_NN_LAYERS_PICK_H
#define PUFFER_NN_LAYERS_PICK_H

#include "nn/layers/set.h"

typedef struct {
    PufPick pick;
    size_t width;
    SetFeatures set;  // zeros for a picture
    // Set by `list_candidates`, for one row and one query:
    Rows features, delta;
    size_t count;       // that the mask allows
    uint32_t *numbers;  // of each, among `features`
    uint32_t *entries;  // of each, among the outputs
} Candidates;

// Its lists take the first half of the scratch, in which a candidate has room for eight floats.
static Candidates candidates_of(const LayerPass *pass) {
    const PufLayer *layer = pass->layer, *source = &pass->net->layers[layer->sources[0]];
    uint32_t *lists = (void *)pass->scratch;
    Candidates c = {.pick = layer->pick,
                    .width = (size_t)(layer->outputs / layer->pick.each),
                    .numbers = lists,
                    .entries = lists + pass->net->widest / 2};
    if (source->kind == PUF_SET) c.set = features_of(pass, source);
    return c;
}

// It does not branch on the mask, which no predictor could follow.
PUF_INLINE void list_candidates(const LayerPass *pass, size_t row, size_t query, Candidates *c) {
    const size_t flags = (size_t)pass->net->actor.mask_bytes;
    const uint8_t *mask =
        flags ? pass->masks + pass->tile->places[row] * flags + pass->layer->first : NULL;
    const uint32_t *starts = c->set.things.starts, *slots = NULL;
    uint32_t all = (uint32_t)c->pick.rows;
    if (starts) {
        all = starts[row + 1] - starts[row], slots = c->set.things.slots + starts[row];
        while (all && slots[all - 1] >= (uint32_t)c->pick.rows) all--;  // its set has since grown
        c->features = from_row(c->set.second, starts[row]);
        c->delta = from_row(c->set.readers_delta, starts[row]);
    } else {
        c->features = (Rows){row_of(pass->beside, row), c->width};
        c->delta = (Rows){pass->in_delta.at ? row_of(pass->in_delta, row) : NULL, c->width};
    }
    const uint32_t first = (uint32_t)query * (uint32_t)c->pick.query_stride;
    size_t count = 0;
    for (uint32_t i = 0; i < all; i++) {
        const uint32_t entry = first + (slots ? slots[i] : i) * (uint32_t)c->pick.row_stride;
        c->numbers[count] = i, c->entries[count] = entry;
        count += !mask || mask[entry];
    }
    memset(c->numbers + count, 0, 3 * sizeof *c->numbers);  // they are scored four at a time
    c->count = count;
}

PUF_INLINE void score_candidates(const Candidates *c, const float *query, Rows logits) {
    for (size_t first = 0; first < c->count; first += 4) {
        puf_f32 sums[4] = {{0}};
        for (size_t k = 0; k < c->width; k += PUF_LANES) {
            UNROLLED for (size_t i = 0; i < 4; i++) {
                const float *features = row_of(c->features, c->numbers[first + i]);
                sums[i] = puf_fma(puf_load(features + k), puf_load(query + k), sums[i]);
            }
        }
        const Four scores = lane_sums(sums);
        for (size_t i = 0; i < smaller(4, c->count - first); i++) {
            float *logit = row_of(logits, c->entries[first + i]);
            *logit = c->pick.is_declared ? scores[i] : *logit + scores[i];
        }
    }
}

static void pick_forward(const LayerPass *pass) {
    if (!pass->is_second_source) return;
    const Product queries =
        forward_product(pass, pass->layer->matrices, pass->rows, pass->in, pass->kept);
    multiply_rows(&queries, pass->after_relu);
    Candidates c = candidates_of(pass);
    for (size_t i = 0; c.pick.is_declared && i < (size_t)(c.pick.rows * c.pick.each); i++) {
        for (size_t row = 0; row < pass->rows; row += PUF_LANES) {
            puf_store(row_of(pass->out, i) + row, puf_splat(PUF_EMPTY_LOGIT));
        }
    }
    for (size_t row = 0; row < pass->rows; row++) {
        for (size_t query = 0; query < (size_t)c.pick.each; query++) {
            list_candidates(pass, row, query, &c);
            score_candidates(&c, row_of(pass->kept, row) + query * c.width,
                             from_column(pass->out, row));
        }
    }
}

// Adds to the gradient at the features that are above `least`, and turns the query into its own.
PUF_INLINE void reverse_scores(const Candidates *c, Rows slopes, float least, float *query,
                               float *sums) {
    for (size_t k = 0; k < c->width; k += PUF_LANES) puf_store(sums + k, puf_splat(0));
    for (size_t i = 0; i < c->count; i++) {
        const puf_f32 slope = puf_splat(*row_of(slopes, c->entries[i]));
        const float *features = row_of(c->features, c->numbers[i]);
        float *delta = row_of(c->delta, c->numbers[i]);
        for (size_t k = 0; k < c->width; k += PUF_LANES) {
            const puf_f32 own = puf_load(features + k);
            add_to(sums + k, slope * own);
            add_to(delta + k, puf_where(own > least, slope * puf_load(query + k)));
        }
    }
    for (size_t k = 0; k < c->width; k += PUF_LANES) puf_store(query + k, puf_load(sums + k));
}

static void candidates_backward(const LayerPass *pass) {
    Candidates c = candidates_of(pass);
    if (pass->source->kind == PUF_SET) {
        start_readers_delta(pass);
    } else {
        memset(pass->in_delta.at, 0, pass->rows * pass->in_delta.stride * sizeof(float));
    }
    for (size_t row = 0; row < pass->rows; row++) {
        for (size_t query = 0; query < (size_t)c.pick.each; query++) {
            list_candidates(pass, row, query, &c);
            reverse_scores(&c, from_column(pass->delta, row), pass->after_relu ? 0 : -INFINITY,
                           row_of(pass->kept, row) + query * c.width,
                           pass->scratch + pass->net->widest);
        }
    }
}

static void pick_backward(const LayerPass *pass) {
    if (!pass->is_second_source) {
        candidates_backward(pass);
        return;
    }
    const PufMatrix *matrix = pass->layer->matrices;
    add_matrix_gradient(pass, matrix, pass->in, pass->kept);
    Product product = backward_product(pass, matrix, pass->rows, pass->kept, pass->in_delta);
    product.mask = pass->after_relu ? pass->in.at : NULL;
    multiply(&product);
}

static const LayerKind PICK_KIND = {pick_forward, pick_backward, .kept_widths = 1,
                                    .reverses_relu = true, .multiplies = true};

#endif
