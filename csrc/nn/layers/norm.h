// Layer normalization (Ba et al., 2016). matrices[0] is one row of gains, with a bias. Sums across
// rows are taken four rows at a time; those past the tile's last row are never used.
#ifndef PUFFER_NN_LAYERS_NORM_H
#define PUFFER_NN_LAYERS_NORM_H

#include "nn/matrix.h"

#define NORM_EPSILON 1e-5f  // as in torch

// What it keeps, for each row. A normal value is value * inverse + offset.
typedef struct {
    float *offsets, *inverses;  // of the std
} Moments;

PUF_INLINE Moments moments_of(const LayerPass *pass) {
    return (Moments){pass->kept.at, pass->kept.at + puf_round_up(pass->rows, PUF_LANES)};
}

// The lanes from `column` on that are no padding.
PUF_INLINE puf_i32 real_lanes(const LayerPass *pass, size_t column) {
    return puf_lane_numbers() < pass->layer->outputs - (int)column;
}

// In one pass. Values are measured from their row's first, so that a large mean loses no digits.
static void find_moments(const LayerPass *pass, Moments moments) {
    const size_t rows = pass->rows, size = (size_t)pass->layer->outputs;
    const float share = 1 / (float)size;
    const Rows in = pass->in;
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[4] = {{0}}, squares[4] = {{0}};
        Four firsts;
        UNROLLED for (size_t r = 0; r < 4; r++) firsts[r] = *row_of(in, row + r);
        for (size_t i = 0; i < size; i += PUF_LANES) {
            UNROLLED for (size_t r = 0; r < 4; r++) {
                puf_f32 value = puf_load(row_of(in, row + r) + i) - *row_of(in, row + r);
                if (i + PUF_LANES > size) value = puf_where(real_lanes(pass, i), value);
                sums[r] += value, squares[r] = puf_fma(value, value, squares[r]);
            }
        }
        const Four means = lane_sums(sums) * share;
        store_four(moments.offsets + row, means + firsts);
        store_four(moments.inverses + row, lane_sums(squares) * share - means * means);
    }
    for (size_t row = 0; row < rows; row += PUF_LANES) {
        const puf_f32 variance = puf_max(puf_splat(0), puf_load(moments.inverses + row));
        const puf_f32 inverse = 1 / puf_sqrt(variance + NORM_EPSILON);
        puf_store(moments.inverses + row, inverse);
        puf_store(moments.offsets + row, -puf_load(moments.offsets + row) * inverse);
    }
}

PUF_INLINE puf_f32 normal_of(const float *values, float inverse, float offset) {
    return puf_fma(puf_load(values), puf_splat(inverse), puf_splat(offset));
}

static void norm_forward(const LayerPass *pass) {
    const size_t rows = pass->rows, width = padded(pass->layer->outputs);
    const float *all_gains = pass->weights + pass->layer->matrices->weights;
    const float *all_biases = pass->weights + pass->layer->matrices->bias;
    const Moments moments = moments_of(pass);
    const Rows in = pass->in, out = pass->out;
    const puf_f32 least = puf_splat(pass->layer->activation == PUF_RELU ? 0 : -INFINITY);
    find_moments(pass, moments);
    for (size_t row = 0; row < rows; row += 4) {
        float inverses[4], offsets[4];
        UNROLLED for (size_t r = 0; r < 4; r++) {
            inverses[r] = moments.inverses[row + r], offsets[r] = moments.offsets[row + r];
        }
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 gains = puf_load(all_gains + i), bias = puf_load(all_biases + i);
            UNROLLED for (size_t r = 0; r < 4; r++) {
                const puf_f32 normal = normal_of(row_of(in, row + r) + i, inverses[r], offsets[r]);
                puf_store(row_of(out, row + r) + i, puf_max(least, puf_fma(normal, gains, bias)));
            }
        }
    }
}

// For each row: in_delta = inverse * gains * delta + slope * normal + shift
typedef struct {
    float slopes[PUF_MOST_TILE_ROWS], shifts[PUF_MOST_TILE_ROWS];
} Corrections;

static void find_corrections(const LayerPass *pass, Moments moments, Corrections *to) {
    const size_t rows = pass->rows, width = padded(pass->layer->outputs);
    const float *gains = pass->weights + pass->layer->matrices->weights;
    const float share = 1 / (float)pass->layer->outputs;
    const Rows in = pass->in, delta = pass->delta;
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[4] = {{0}}, along[4] = {{0}};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            UNROLLED for (size_t r = 0; r < 4; r++) {
                const puf_f32 d = puf_load(row_of(delta, row + r) + i) * puf_load(gains + i);
                sums[r] += d, along[r] = puf_fma(d, puf_load(row_of(in, row + r) + i), along[r]);
            }
        }
        Four inverses, offsets;
        memcpy(&inverses, moments.inverses + row, sizeof inverses);
        memcpy(&offsets, moments.offsets + row, sizeof offsets);
        const Four total = lane_sums(sums), factor = inverses * -share;
        store_four(to->shifts + row, total * factor);
        store_four(to->slopes + row, (lane_sums(along) * inverses + total * offsets) * factor);
    }
}

// `vectors` is a constant. With more than one, none holds padding.
PUF_INLINE void norm_columns_backward(const LayerPass *pass, const Corrections *corrections,
                                      size_t column, size_t vectors) {
    const PufMatrix *matrix = pass->layer->matrices;
    const Moments moments = moments_of(pass);
    const Rows in = pass->in, delta = pass->delta, in_delta = pass->in_delta;
    const puf_i32 real = vectors > 1 ? puf_splat_int(-1) : real_lanes(pass, column);
    puf_f32 gains[2], of_gains[2] = {{0}}, of_bias[2] = {{0}};
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        gains[v] = puf_load(pass->weights + matrix->weights + column + v * PUF_LANES);
    }
    for (size_t row = 0, rows = pass->rows; row < rows; row++) {
        const float inverse = moments.inverses[row], offset = moments.offsets[row];
        const puf_f32 slope = puf_splat(corrections->slopes[row]);
        const puf_f32 shift = puf_splat(corrections->shifts[row]);
        UNROLLED for (size_t v = 0, i = column; v < vectors; v++, i += PUF_LANES) {
            const puf_f32 d = puf_load(row_of(delta, row) + i);
            const puf_f32 normal = normal_of(row_of(in, row) + i, inverse, offset);
            const puf_f32 passed =
                puf_fma(d * gains[v], puf_splat(inverse), puf_fma(slope, normal, shift));
            puf_store(row_of(in_delta, row) + i, puf_where(real, passed));
            of_gains[v] = puf_fma(d, normal, of_gains[v]), of_bias[v] += d;
        }
    }
    for (size_t v = 0, i = column; pass->gradient && v < vectors; v++, i += PUF_LANES) {
        add_to(pass->gradient + matrix->weights + i, puf_where(real, of_gains[v]));
        add_to(pass->gradient + matrix->bias + i, of_bias[v]);
    }
}

static void norm_backward(const LayerPass *pass) {
    Corrections corrections;
    find_corrections(pass, moments_of(pass), &corrections);
    size_t column = 0;
    for (; column + 2 * PUF_LANES <= (size_t)pass->layer->outputs; column += 2 * PUF_LANES) {
        norm_columns_backward(pass, &corrections, column, 2);
    }
    for (; column < padded(pass->layer->outputs); column += PUF_LANES) {
        norm_columns_backward(pass, &corrections, column, 1);
    }
}

static const LayerKind NORM_KIND = {norm_forward, norm_backward, .kept_widths = 1,
                                    .applies_relu = true};

#endif
