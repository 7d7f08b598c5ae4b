// Layer normalization (Ba et al., 2016). matrices[0] is one row of gains, with a bias. It keeps
// each normalized row, and then the inverse of its spread.
#ifndef PUFFER_NN_LAYERS_NORM_H
#define PUFFER_NN_LAYERS_NORM_H

#include "nn/tile.h"

#define NORM_EPSILON 1e-5f  // as in torch

static void norm_forward(const LayerPass *pass) {
    const int size = pass->layer->outputs;
    const size_t width = padded(size);
    const float *gains = pass->weights + pass->layer->matrices->weights;
    const float *bias = pass->weights + pass->layer->matrices->bias;
    for (size_t row = 0; row < pass->rows; row++) {
        const float *in = row_of(pass->in, row);
        float *normal = row_of(pass->kept, row), *out = row_of(pass->out, row);
        puf_f32 sum = {0}, squares = {0};
        for (size_t i = 0; i < width; i += PUF_LANES) sum += puf_load(in + i);
        const float mean = puf_sum(sum) / (float)size;
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 centred =
                puf_where(puf_lane_numbers() < size - (int)i, puf_load(in + i) - mean);
            puf_store(normal + i, centred);
            squares = puf_fma(centred, centred, squares);
        }
        const float inverse = normal[width] =
            1 / sqrtf(puf_sum(squares) / (float)size + NORM_EPSILON);
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 x = puf_load(normal + i) * inverse;
            puf_store(normal + i, x);
            puf_store(out + i, puf_fma(x, puf_load(gains + i), puf_load(bias + i)));
        }
    }
}

static void norm_backward(const LayerPass *pass) {
    const int size = pass->layer->outputs;
    const size_t width = padded(size);
    const PufMatrix *matrix = pass->layer->matrices;
    for (size_t row = 0; row < pass->rows; row++) {
        const float *normal = row_of(pass->kept, row), *delta = row_of(pass->delta, row);
        float *in_delta = row_of(pass->in_delta, row);
        puf_f32 sum = {0}, along = {0};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 d = puf_load(delta + i), x = puf_load(normal + i);
            const puf_f32 scaled = d * puf_load(pass->weights + matrix->weights + i);
            add_to(pass->gradient + matrix->weights + i, d * x);
            add_to(pass->gradient + matrix->bias + i, d);
            puf_store(in_delta + i, scaled);
            sum += scaled;
            along = puf_fma(scaled, x, along);
        }
        const float mean = puf_sum(sum) / (float)size, slope = puf_sum(along) / (float)size;
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 d = puf_load(in_delta + i) - mean - slope * puf_load(normal + i);
            puf_store(in_delta + i, d * normal[width]);
        }
        clear_padding(in_delta, size);
    }
}

static const LayerKind NORM_KIND = {norm_forward, norm_backward, .kept_widths = 2};

#endif
