// Layer normalization (Ba et al., 2016). matrices[0] is one row of gains, with a bias. Sums across
// rows are taken four rows at a time; those past the tile's last row are never used.
#ifndef PUFFER_NN_LAYERS_NORM_H
#define PUFFER_NN_LAYERS_NORM_H

#include "nn/matrix.h"

#define NORM_EPSILON 1e-5f  // as in torch

// What it keeps, for each row.
typedef struct {
    float *means, *inverses;  // of the spread
} Moments;

PUF_INLINE Moments moments_of(const LayerPass *pass) {
    return (Moments){pass->kept.at, pass->kept.at + puf_round_up(pass->rows, PUF_LANES)};
}

// The lanes from `column` on that are no padding.
PUF_INLINE puf_i32 real_lanes(const LayerPass *pass, size_t column) {
    return puf_lane_numbers() < pass->layer->outputs - (int)column;
}

static void find_moments(const LayerPass *pass, Moments moments) {
    const size_t rows = pass->rows, width = padded(pass->layer->outputs);
    const float share = 1 / (float)pass->layer->outputs;
    const Rows in = pass->in;
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[4] = {{0}};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            UNROLLED for (size_t r = 0; r < 4; r++) sums[r] += puf_load(row_of(in, row + r) + i);
        }
        store_four(moments.means + row, lane_sums(sums) * share);
    }
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[4] = {{0}};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_i32 real = real_lanes(pass, i);
            UNROLLED for (size_t r = 0; r < 4; r++) {
                const puf_f32 value = puf_load(row_of(in, row + r) + i);
                const puf_f32 centred = puf_where(real, value - moments.means[row + r]);
                sums[r] = puf_fma(centred, centred, sums[r]);
            }
        }
        store_four(moments.inverses + row, lane_sums(sums) * share + NORM_EPSILON);
    }
    for (size_t row = 0; row < rows; row += PUF_LANES) {
        puf_store(moments.inverses + row, 1 / puf_sqrt(puf_load(moments.inverses + row)));
    }
}

PUF_INLINE puf_f32 normal_at(Rows in, Moments moments, size_t row, size_t column) {
    return (puf_load(row_of(in, row) + column) - moments.means[row]) * moments.inverses[row];
}

static void norm_forward(const LayerPass *pass) {
    const size_t rows = pass->rows, width = padded(pass->layer->outputs);
    const PufMatrix *matrix = pass->layer->matrices;
    const Moments moments = moments_of(pass);
    const Rows in = pass->in, out = pass->out;
    const puf_f32 least = puf_splat(pass->layer->activation == PUF_RELU ? 0 : -INFINITY);
    find_moments(pass, moments);
    for (size_t i = 0; i < width; i += PUF_LANES) {
        const puf_f32 gains = puf_load(pass->weights + matrix->weights + i);
        const puf_f32 bias = puf_load(pass->weights + matrix->bias + i);
        for (size_t row = 0; row < rows; row++) {
            const puf_f32 normal = normal_at(in, moments, row, i);
            puf_store(row_of(out, row) + i, puf_max(least, puf_fma(normal, gains, bias)));
        }
    }
}

static void norm_backward(const LayerPass *pass) {
    const size_t rows = pass->rows, width = padded(pass->layer->outputs);
    const float share = 1 / (float)pass->layer->outputs;
    const PufMatrix *matrix = pass->layer->matrices;
    const float *all_gains = pass->weights + matrix->weights;
    const Moments moments = moments_of(pass);
    const Rows in = pass->in, delta = pass->delta, in_delta = pass->in_delta;
    float means[PUF_MOST_TILE_ROWS], slopes[PUF_MOST_TILE_ROWS];  // of each normal row's gradient
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[4] = {{0}}, along[4] = {{0}};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            UNROLLED for (size_t r = 0; r < 4; r++) {
                const puf_f32 d = puf_load(row_of(delta, row + r) + i) * puf_load(all_gains + i);
                sums[r] += d;
                along[r] = puf_fma(d, normal_at(in, moments, row + r, i), along[r]);
            }
        }
        store_four(means + row, lane_sums(sums) * share);
        store_four(slopes + row, lane_sums(along) * -share);
    }
    for (size_t i = 0; i < width; i += PUF_LANES) {
        const puf_f32 gains = puf_load(all_gains + i);
        const puf_i32 real = real_lanes(pass, i);
        puf_f32 of_gains = {0}, of_bias = {0};
        for (size_t row = 0; row < rows; row++) {
            const puf_f32 d = puf_load(row_of(delta, row) + i);
            const puf_f32 normal = normal_at(in, moments, row, i);
            const puf_f32 centred = puf_fma(d, gains, puf_splat(-means[row]));
            const puf_f32 across = puf_fma(puf_splat(slopes[row]), normal, centred);
            puf_store(row_of(in_delta, row) + i, puf_where(real, across * moments.inverses[row]));
            of_gains = puf_fma(d, normal, of_gains), of_bias += d;
        }
        if (!pass->gradient) continue;
        add_to(pass->gradient + matrix->weights + i, puf_where(real, of_gains));
        add_to(pass->gradient + matrix->bias + i, of_bias);
    }
}

static const LayerKind NORM_KIND = {norm_forward, norm_backward, .kept_widths = 1,
                                    .applies_relu = true};

#endif
