// Activations, and their derivatives.
#ifndef PUFFER_NN_ACTIVATIONS_H
#define PUFFER_NN_ACTIVATIONS_H

#include "lanes.h"

PUF_INLINE puf_f32 tanh_of(puf_f32 x) { return 2 * puf_sigmoid(2 * x) - 1; }

// x times the normal distribution's integral, by Abramowitz and Stegun's 26.2.17 (within 1e-7).
PUF_INLINE puf_f32 gelu_of(puf_f32 x, puf_f32 *slope) {
    static const float series[] = {1.330274429f, -1.821255978f, 1.781477937f, -.356563782f,
                                   .319381530f};
    const puf_f32 density = .398942280f * puf_exp(-.5f * x * x);
    const puf_f32 t = 1 / puf_fma(puf_abs(x), puf_splat(.2316419f), puf_splat(1));
    const puf_f32 tail = density * t * puf_polynomial(t, series, 5);
    const puf_f32 below = puf_select(x > 0, 1 - tail, tail);
    *slope = puf_fma(x, density, below);
    return x * below;
}

// In place. GELU leaves its derivative in `slopes`.
static void activate(PufActivation activation, Rows values, Rows slopes, size_t rows,
                     size_t width) {
    for (size_t row = 0; row < rows; row++) {
        float *x = row_of(values, row);
        for (size_t i = 0; activation == PUF_RELU && i < width; i += PUF_LANES) {
            puf_store(x + i, puf_max(puf_splat(0), puf_load(x + i)));
        }
        for (size_t i = 0; activation == PUF_TANH && i < width; i += PUF_LANES) {
            puf_store(x + i, tanh_of(puf_load(x + i)));
        }
        for (size_t i = 0; activation == PUF_GELU && i < width; i += PUF_LANES) {
            puf_f32 slope;
            puf_store(x + i, gelu_of(puf_load(x + i), &slope));
            puf_store(row_of(slopes, row) + i, slope);
        }
    }
}

// Takes `delta` from after the activation, which gave `values`, to before it.
static void reverse_activation(PufActivation activation, Rows values, Rows slopes, Rows delta,
                               size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++) {
        const float *y = row_of(values, row);
        float *d = row_of(delta, row);
        for (size_t i = 0; activation == PUF_RELU && i < width; i += PUF_LANES) {
            puf_store(d + i, puf_where(puf_load(y + i) > 0, puf_load(d + i)));
        }
        for (size_t i = 0; activation == PUF_TANH && i < width; i += PUF_LANES) {
            puf_store(d + i, puf_load(d + i) * (1 - puf_load(y + i) * puf_load(y + i)));
        }
        for (size_t i = 0; activation == PUF_GELU && i < width; i += PUF_LANES) {
            puf_store(d + i, puf_load(d + i) * puf_load(row_of(slopes, row) + i));
        }
    }
}

#endif
