// Some heads' outputs. They are often too few to fill a vector, so matrices[0] is
// [outputs][inputs], and `out` and `delta` are [outputs][rows].
#ifndef PUFFER_NN_LAYERS_OUTPUT_H
#define PUFFER_NN_LAYERS_OUTPUT_H

#include "nn/legal.h"
#include "nn/matrix.h"

PUF_INLINE bool is_in_table(const PufNetwork *net, const PufLayer *layer) {
    return net->legal_at && layer->first < net->actor.logits;
}

// The flags of the layer's own rows of the table.
PUF_INLINE uint8_t *written_of(const LayerPass *pass) {
    const PufTable table = pass->net->table;
    return pass->written + ((size_t)pass->layer->matrices->weights - table.first) / table.width;
}

// Before the gradient of one of the layer's outputs is added to.
PUF_INLINE void open_row(const LayerPass *pass, uint8_t *written, size_t output) {
    const size_t width = pass->net->table.width;
    if (written[output]) return;
    float *row = pass->gradient + pass->layer->matrices->weights + output * width;
    for (size_t k = 0; k < width; k += PUF_LANES) puf_store(row + k, puf_splat(0));
    written[output] = true;
}

// ---- For a tile that lists its outputs

static void listed_forward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), first = (size_t)pass->layer->first;
    const float *weights = pass->weights + matrix->weights, *bias = pass->weights + matrix->bias;
    const Listed *list = pass->tile->legal->list;
    for (size_t row = 0; row < pass->rows; row++) {
        const Span span = listed_in(pass->tile->legal, row, first, first + (size_t)matrix->outputs);
        const float *features = row_of(pass->in, row);
        for (size_t n = span.first; n < span.end; n += 4) {
            size_t own[4];
            puf_f32 sums[4] = {{0}};
            UNROLLED for (size_t i = 0; i < 4; i++) own[i] =
                list[smaller(n + i, span.end - 1)].output - first;
            for (size_t k = 0; k < width; k += PUF_LANES) {
                UNROLLED for (size_t i = 0; i < 4; i++) {
                    sums[i] = puf_fma(puf_load(weights + own[i] * width + k),
                                      puf_load(features + k), sums[i]);
                }
            }
            const Four dots = lane_sums(sums);
            UNROLLED for (size_t i = 0; i < 4; i++) row_of(pass->out, own[i])[row] =
                dots[i] + bias[own[i]];
        }
    }
}

// For one row, and a constant number of `vectors` of its features from `column` on.
PUF_INLINE void reverse_listed(const LayerPass *pass, size_t row, Span span, size_t column,
                               size_t vectors) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), first = (size_t)pass->layer->first;
    const float *weights = pass->weights + matrix->weights + column;
    float *gradient = pass->gradient + matrix->weights + column;
    const Listed *list = pass->tile->legal->list;
    const Rows slopes = from_column(pass->delta, row);
    puf_f32 features[4], sums[4] = {{0}};
    UNROLLED for (size_t v = 0; v < vectors; v++) features[v] =
        puf_load(row_of(pass->in, row) + column + v * PUF_LANES);
    for (size_t n = span.first; n < span.end; n++) {
        const size_t own = list[n].output - first;
        const puf_f32 slope = puf_splat(*row_of(slopes, own));
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            const size_t at = own * width + v * PUF_LANES;
            sums[v] = puf_fma(slope, puf_load(weights + at), sums[v]);
            puf_store(gradient + at, puf_fma(slope, features[v], puf_load(gradient + at)));
        }
    }
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        puf_store(row_of(pass->in_delta, row) + column + v * PUF_LANES,
                  pass->after_relu ? puf_where(features[v] > 0, sums[v]) : sums[v]);
    }
}

static void listed_backward(const LayerPass *pass) {
    uint8_t *written = written_of(pass);
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), first = (size_t)pass->layer->first;
    for (size_t row = 0; row < pass->rows; row++) {
        const Span span = listed_in(pass->tile->legal, row, first, first + (size_t)matrix->outputs);
        for (size_t n = span.first; n < span.end; n++) {
            const size_t own = pass->tile->legal->list[n].output - first;
            open_row(pass, written, own);
            pass->gradient[(size_t)matrix->bias + own] += row_of(pass->delta, own)[row];
        }
        size_t k = 0;
        for (; k + 4 * PUF_LANES <= width; k += 4 * PUF_LANES)
            reverse_listed(pass, row, span, k, 4);
        for (; k < width; k += PUF_LANES) reverse_listed(pass, row, span, k, 1);
    }
}

// ---- For any tile

static void output_forward(const LayerPass *pass) {
    if (pass->tile->legal && is_in_table(pass->net, pass->layer)) {
        listed_forward(pass);
        return;
    }
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    for (size_t j = 0; j < outputs; j += 3) {
        const float *weights = pass->weights + matrix->weights + j * width;
        const float *bias = pass->weights + matrix->bias + j;
        const Rows out = from_row(pass->out, j);
        if (outputs - j >= 3) dot_rows(pass->in, pass->rows, width, weights, bias, 3, out);
        if (outputs - j == 2) dot_rows(pass->in, pass->rows, width, weights, bias, 2, out);
        if (outputs - j == 1) dot_rows(pass->in, pass->rows, width, weights, bias, 1, out);
    }
}

static void add_output_gradient(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    const Rows delta = pass->delta;
    uint8_t *written = is_in_table(pass->net, pass->layer) ? written_of(pass) : NULL;
    for (size_t j = 0; written && j < outputs; j++) open_row(pass, written, j);
    multiply(&(Product){
        .rows = outputs,
        .columns = width,
        .runs = 1,
        .depth = pass->rows,
        .left = {.at = delta.at, .row = delta.stride, .k = 1},
        .right = {.at = pass->in.at, .panel = PUF_PANEL_WIDTH, .k = pass->in.stride},
        .out = {.at = pass->gradient + matrix->weights, .row = width, .panel = PUF_PANEL_WIDTH},
        .adds = true,
    });
    for (size_t j = 0; j < outputs; j++) {
        puf_f32 sum = {0};  // the loss leaves 0 in the lanes past the last row
        for (size_t row = 0; row < pass->rows; row += PUF_LANES) {
            sum += puf_load(row_of(delta, j) + row);
        }
        pass->gradient[(size_t)matrix->bias + j] += puf_sum(sum);
    }
}

static void output_backward(const LayerPass *pass) {
    if (pass->tile->legal && is_in_table(pass->net, pass->layer)) {
        listed_backward(pass);
        return;
    }
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    const Rows delta = pass->delta;
    if (pass->gradient) add_output_gradient(pass);
    multiply(&(Product){
        .rows = pass->rows,
        .columns = width,
        .runs = 1,
        .depth = outputs,
        .left = {.at = delta.at, .row = 1, .k = delta.stride},
        .right = {.at = pass->weights + matrix->weights, .panel = PUF_PANEL_WIDTH, .k = width},
        .out = {.at = pass->in_delta.at, .row = pass->in_delta.stride, .panel = PUF_PANEL_WIDTH},
        .mask = pass->after_relu ? pass->in.at : NULL,
    });
}

static const LayerKind OUTPUT_KIND = {output_forward, output_backward, .reverses_relu = true};

#endif
