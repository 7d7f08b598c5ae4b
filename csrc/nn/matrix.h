// A PufMatrix's three products, over rows.
#ifndef PUFFER_NN_MATRIX_H
#define PUFFER_NN_MATRIX_H

#include "matmul.h"
#include "tile.h"

PUF_INLINE size_t panel_floats(const PufMatrix *matrix) {
    return padded(matrix->inputs) * PUF_PANEL_WIDTH;
}

PUF_INLINE size_t transposed_panel_floats(const PufMatrix *matrix) {
    return padded(matrix->outputs) * PUF_PANEL_WIDTH;
}

static size_t transposed_floats(const PufMatrix *matrix) {
    return puf_round_up((size_t)matrix->inputs, PUF_PANEL_WIDTH) * padded(matrix->outputs);
}

static void transpose_matrix(const PufMatrix *matrix, const float *weights, float *transposed,
                             PufShare share) {
    const Span outputs = span_of(share, padded(matrix->outputs), PUF_PANEL_WIDTH);
    for (size_t j = outputs.first; j < outputs.end; j += 4) {
        const float *from = weights + matrix->weights + column_at(j, panel_floats(matrix));
        for (size_t k = 0; k < padded(matrix->inputs); k += PUF_LANES) {
            float *to = transposed + matrix->transposed + j * PUF_PANEL_WIDTH +
                        column_at(k, transposed_panel_floats(matrix));
            puf_f32 columns[4];
            puf_load_columns4(from + k * PUF_PANEL_WIDTH, PUF_PANEL_WIDTH, columns);
            UNROLLED for (size_t i = 0; i < 4; i++) puf_store(to + i * PUF_PANEL_WIDTH, columns[i]);
        }
    }
}

// out = in x matrix + bias
PUF_INLINE Product forward_product(const LayerPass *pass, const PufMatrix *matrix, size_t rows,
                                   Rows in, Rows out) {
    return (Product){
        .rows = rows,
        .columns = padded(matrix->outputs),
        .runs = 1,
        .depth = (size_t)matrix->inputs,
        .left = {.at = in.at, .row = in.stride, .k = 1},
        .right = {.at = pass->weights + matrix->weights,
                  .panel = panel_floats(matrix),
                  .k = PUF_PANEL_WIDTH},
        .out = {.at = out.at, .row = out.stride, .panel = PUF_PANEL_WIDTH},
        .bias = matrix->bias < 0 ? NULL : pass->weights + matrix->bias,
    };
}

// in_delta = delta x the matrix's transpose
PUF_INLINE Product backward_product(const LayerPass *pass, const PufMatrix *matrix, size_t rows,
                                    Rows delta, Rows in_delta) {
    return (Product){
        .rows = rows,
        .columns = padded(matrix->inputs),
        .runs = 1,
        .depth = (size_t)matrix->outputs,
        .left = {.at = delta.at, .row = delta.stride, .k = 1},
        .right = {.at = pass->transposed + matrix->transposed,
                  .panel = transposed_panel_floats(matrix),
                  .k = PUF_PANEL_WIDTH},
        .out = {.at = in_delta.at, .row = in_delta.stride, .panel = PUF_PANEL_WIDTH},
    };
}

// The matrix's gradient += in's transpose x delta
PUF_INLINE Product gradient_product(const LayerPass *pass, const PufMatrix *matrix, Rows in,
                                    Rows delta) {
    return (Product){
        .rows = (size_t)matrix->inputs,
        .columns = padded(matrix->outputs),
        .runs = 1,
        .depth = pass->rows,
        .left = {.at = in.at, .row = 1, .k = in.stride},
        .right = {.at = delta.at, .panel = PUF_PANEL_WIDTH, .k = delta.stride},
        .out = {.at = pass->gradient + matrix->weights,
                .row = PUF_PANEL_WIDTH,
                .panel = panel_floats(matrix)},
        .adds = true,
    };
}

static void add_matrix_gradient(const LayerPass *pass, const PufMatrix *matrix, Rows in,
                                Rows delta) {
    const Product product = gradient_product(pass, matrix, in, delta);
    multiply(&product);
    if (matrix->bias < 0) return;
    add_column_sums(pass->gradient + matrix->bias, delta, pass->rows, product.columns);
}

#endif
