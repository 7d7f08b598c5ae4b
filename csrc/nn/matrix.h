// A PufMatrix's three products, over rows. If it is rounded, making one rounds the operands into
// the pass's scratch, so it must run before the next is made.
#ifndef PUFFER_NN_MATRIX_H
#define PUFFER_NN_MATRIX_H

#include "copies.h"
#include "tile.h"
#include "zeros.h"

// The left operand of a forward or a backward product.
PUF_INLINE Rows along_rows(const LayerPass *pass, const PufMatrix *matrix, Rows values, size_t rows,
                           size_t width) {
    if (!is_rounded(matrix)) return values;
    const Rows pairs = {pass->pairs, stride_for(width / 2)};
    pair_columns(pairs, values, rows, width);
    return pairs;
}

// Both operands of a gradient's product, in place of the rows that they are made from.
PUF_INLINE void across_rows(const LayerPass *pass, const PufMatrix *matrix, Rows *in, size_t inputs,
                            Rows *delta, size_t outputs) {
    if (!is_rounded(matrix)) return;
    const Rows left = {pass->pairs, stride_for(inputs)};
    const Rows right = {row_of(left, pairs_in(pass->rows)), stride_for(outputs)};
    pair_rows(left, *in, pass->rows, inputs);
    pair_rows(right, *delta, pass->rows, outputs);
    *in = left, *delta = right;
}

// out = in x matrix + bias
PUF_INLINE Product forward_product(const LayerPass *pass, const PufMatrix *matrix, size_t rows,
                                   Rows in, Rows out) {
    in = along_rows(pass, matrix, in, rows, padded(matrix->inputs));
    return (Product){
        .rows = rows,
        .columns = padded(matrix->outputs),
        .runs = 1,
        .depth = words_in(matrix, (size_t)matrix->inputs),
        .of_pairs = is_rounded(matrix),
        .left = {.at = in.at, .row = in.stride, .k = 1},
        .right = {.at = pass->weights + (is_rounded(matrix) ? matrix->paired : matrix->weights),
                  .panel = words_in(matrix, panel_floats(matrix)),
                  .k = PUF_PANEL_WIDTH},
        .out = {.at = out.at, .row = out.stride, .panel = PUF_PANEL_WIDTH},
        .bias = matrix->bias < 0 ? NULL : pass->weights + matrix->bias,
    };
}

// in_delta = delta x the matrix's transpose
PUF_INLINE Product backward_product(const LayerPass *pass, const PufMatrix *matrix, size_t rows,
                                    Rows delta, Rows in_delta) {
    delta = along_rows(pass, matrix, delta, rows, padded(matrix->outputs));
    return (Product){
        .rows = rows,
        .columns = padded(matrix->inputs),
        .runs = 1,
        .depth = words_in(matrix, (size_t)matrix->outputs),
        .of_pairs = is_rounded(matrix),
        .left = {.at = delta.at, .row = delta.stride, .k = 1},
        .right = {.at = pass->transposed + matrix->transposed,
                  .panel = transposed_panel_words(matrix),
                  .k = PUF_PANEL_WIDTH},
        .out = {.at = in_delta.at, .row = in_delta.stride, .panel = PUF_PANEL_WIDTH},
    };
}

// The matrix's gradient += in's transpose x delta, as `across_rows` has left them.
PUF_INLINE Product gradient_product(const LayerPass *pass, const PufMatrix *matrix, Rows in,
                                    Rows delta) {
    return (Product){
        .rows = (size_t)matrix->inputs,
        .columns = padded(matrix->outputs),
        .runs = 1,
        .depth = words_in(matrix, pass->rows),
        .of_pairs = is_rounded(matrix),
        .left = {.at = in.at, .row = 1, .k = in.stride},
        .right = {.at = delta.at, .panel = PUF_PANEL_WIDTH, .k = delta.stride},
        .out = {.at = pass->gradient + matrix->weights,
                .row = PUF_PANEL_WIDTH,
                .panel = panel_floats(matrix)},
        .adds = true,
    };
}

PUF_INLINE void multiply_rows(const Product *product, bool has_zeros) {
    (has_zeros && !product->of_pairs ? multiply_skipping : multiply)(product);
}

static void add_matrix_gradient(const LayerPass *pass, const PufMatrix *matrix, Rows in,
                                Rows delta) {
    if (!pass->gradient) return;
    const size_t outputs = padded(matrix->outputs);
    if (matrix->bias >= 0)
        add_column_sums(pass->gradient + matrix->bias, delta, pass->rows, outputs);
    across_rows(pass, matrix, &in, padded(matrix->inputs), &delta, outputs);
    const Product product = gradient_product(pass, matrix, in, delta);
    multiply_rows(&product, pass->after_relu && in.at == pass->in.at);
}

#endif
