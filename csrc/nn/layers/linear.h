// out = in x matrices[0] + bias. As a first layer it may be given the rows of sparse.h, and then
// touches only the weights of the inputs that are unusual.
#ifndef PUFFER_NN_LAYERS_LINEAR_H
#define PUFFER_NN_LAYERS_LINEAR_H

#include "nn/matrix.h"

// Some columns of one sparse row, `vectors` wide.
typedef struct {
    const uint32_t *inputs;
    const float *values;
    size_t count;
    size_t panel;  // the matrix's stride
    size_t column;
} SparsePart;

// out = start + the row x weights. `vectors` is a constant.
PUF_INLINE void gather_weights(SparsePart part, size_t vectors, const float *weights,
                               const float *start, bool relu, float *out) {
    puf_f32 sums[12];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        sums[v] = puf_load(start + part.column + v * PUF_LANES);
    }
    weights += column_at(part.column, part.panel);
    for (size_t entry = 0; entry < part.count; entry++) {
        const float *row = weights + (size_t)part.inputs[entry] * PUF_PANEL_WIDTH;
        const puf_f32 value = puf_splat(part.values[entry]);
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            sums[v] = puf_fma(value, puf_load(row + column_at(v * PUF_LANES, part.panel)), sums[v]);
        }
    }
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        puf_store(out + part.column + v * PUF_LANES,
                  relu ? puf_max(puf_splat(0), sums[v]) : sums[v]);
    }
}

// gradient += the row's transpose x delta
PUF_INLINE void scatter_delta(SparsePart part, size_t vectors, const float *delta,
                              float *gradient) {
    puf_f32 deltas[12];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        deltas[v] = puf_load(delta + part.column + v * PUF_LANES);
    }
    gradient += column_at(part.column, part.panel);
    // Panels are often a multiple of 4 KiB apart, and a load would then wait for the store before
    // it. So all that the registers can hold are loaded first.
    const size_t together = PUF_TILE_VECTORS == 4 || vectors % 2 ? vectors : 2;
    for (size_t entry = 0; entry < part.count; entry++) {
        float *row = gradient + (size_t)part.inputs[entry] * PUF_PANEL_WIDTH;
        const puf_f32 value = puf_splat(part.values[entry]);
        UNROLLED for (size_t first = 0; first < vectors; first += together) {
            puf_f32 sums[12];
            UNROLLED for (size_t v = first; v < first + together; v++) {
                const puf_f32 sum = puf_load(row + column_at(v * PUF_LANES, part.panel));
                sums[v] = puf_fma(value, deltas[v], sum);
            }
            UNROLLED for (size_t v = first; v < first + together; v++) {
                puf_store(row + column_at(v * PUF_LANES, part.panel), sums[v]);
            }
        }
    }
}

// Calls `kernel` over a sparse row's columns, with as many at a time as the registers hold.
#define OVER_COLUMNS(pass, row, kernel, ...)                                                     \
    do {                                                                                         \
        const SparseRows *sparse = pass->sparse;                                                 \
        const size_t first = sparse->starts[row];                                                \
        SparsePart part = {sparse->inputs + first, sparse->values + first,                       \
                           sparse->starts[row + 1] - first, panel_floats(pass->layer->matrices), \
                           0};                                                                   \
        for (size_t left = padded(pass->layer->outputs) / PUF_LANES, taken; left;                \
             left -= taken, part.column += taken * PUF_LANES) {                                  \
            taken = left == 12 ? 12 : left >= 8 ? 8 : smaller(left, 4);                          \
            if (taken == 12) kernel(part, 12, __VA_ARGS__);                                      \
            if (taken == 8) kernel(part, 8, __VA_ARGS__);                                        \
            if (taken == 4) kernel(part, 4, __VA_ARGS__);                                        \
            if (taken == 3) kernel(part, 3, __VA_ARGS__);                                        \
            if (taken == 2) kernel(part, 2, __VA_ARGS__);                                        \
            if (taken == 1) kernel(part, 1, __VA_ARGS__);                                        \
        }                                                                                        \
    } while (0)

static void sparse_row_forward(const LayerPass *pass, size_t row, const float *start, bool relu,
                               float *out) {
    const float *weights = pass->weights + pass->layer->matrices->weights;
    OVER_COLUMNS(pass, row, gather_weights, weights, start, relu, out);
}

static void sparse_row_backward(const LayerPass *pass, size_t row, const float *delta) {
    OVER_COLUMNS(pass, row, scatter_delta, delta, pass->gradient + pass->layer->matrices->weights);
}

static void linear_forward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const bool relu = pass->layer->activation == PUF_RELU;
    const float *bias = matrix->bias < 0 ? NULL : pass->weights + matrix->bias;
    if (pass->sparse) {
        sparse_row_forward(pass, pass->rows, bias, false, pass->scratch);
        bias = pass->scratch;  // with the usual row's share
    }
    if (pass->sparse && pass->sparse->form == LISTED_ROWS) {
        for (size_t row = 0; row < pass->rows; row++) {
            sparse_row_forward(pass, row, bias, relu, row_of(pass->out, row));
        }
        return;
    }
    Product product = forward_product(pass, matrix, pass->rows, pass->in, pass->out);
    product.relu = relu, product.bias = bias;
    multiply_rows(&product, pass->after_relu || pass->sparse);
}

static void sparse_backward(const LayerPass *pass) {
    const size_t width = padded(pass->layer->outputs);
    if (pass->sparse->form == SHIFTED_ROWS) {
        const Product product =
            gradient_product(pass, pass->layer->matrices, pass->in, pass->delta);
        multiply_skipping(&product);
    }
    for (size_t row = 0; pass->sparse->form == LISTED_ROWS && row < pass->rows; row++) {
        sparse_row_backward(pass, row, row_of(pass->delta, row));
    }
    const Rows total = {memset(pass->scratch, 0, width * sizeof(float)), 0};
    add_column_sums(total.at, pass->delta, pass->rows, width);
    sparse_row_backward(pass, pass->rows, total.at);  // every row holds the usual one
    add_column_sums(pass->gradient + pass->layer->matrices->bias, total, 1, width);
}

static void linear_backward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    if (pass->sparse) {
        sparse_backward(pass);
        return;
    }
    add_matrix_gradient(pass, matrix, pass->in, pass->delta);
    if (!pass->in_delta.at) return;
    Product product = backward_product(pass, matrix, pass->rows, pass->delta, pass->in_delta);
    product.mask = pass->after_relu ? pass->in.at : NULL;
    multiply_rows(&product, pass->layer->activation == PUF_RELU);
}

static const LayerKind LINEAR_KIND = {linear_forward, linear_backward, .applies_relu = true,
                                      .reverses_relu = true, .multiplies = true};

#endif
