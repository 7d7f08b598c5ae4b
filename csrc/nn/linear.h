// Matrix products over groups of rows. Each keeps twelve accumulators in registers.
#ifndef PUFFER_NN_LINEAR_H
#define PUFFER_NN_LINEAR_H

#include "lanes.h"

typedef enum {
    STORE,
    STORE_RELU,
    STORE_WHERE_POSITIVE,  // the backward pass of a ReLU, whose output `out` holds on entry
    ACCUMULATE,
} Epilogue;

// out[j] = bias[j] + sum over k of weights[j * out_stride + k * in_stride] * in[k]
typedef struct {
    const float *weights, *bias;  // bias may be NULL
    size_t inputs, outputs, in_stride, out_stride;
} Linear;

PUF_INLINE Linear linear(const float *weights, const float *bias, int inputs, int outputs) {
    return (Linear){weights, bias, (size_t)inputs, (size_t)outputs, 1, (size_t)inputs};
}

PUF_INLINE Linear transposed(Linear layer) {
    return (Linear){layer.weights,    NULL,           layer.outputs, layer.inputs,
                    layer.out_stride, layer.in_stride};
}

PUF_INLINE puf_f32 finish(Epilogue epilogue, puf_f32 sum, const puf_f32 *out) {
    switch (epilogue) {
        case STORE_RELU:
            return puf_max(puf_splat(0), sum);  // in this order it passes a NaN on
        case STORE_WHERE_POSITIVE:
            return puf_where(*out > 0, sum);
        case ACCUMULATE:
            return *out + sum;
        default:
            return sum;
    }
}

// Outputs [first, first + count) of two groups. `count` and `epilogue` are constants.
PUF_INLINE void multiply_outputs(Linear layer, const puf_f32 *in, puf_f32 *out, size_t first,
                                 size_t count, Epilogue epilogue) {
    puf_f32 sums[6][2];
    UNROLLED for (size_t j = 0; j < count; j++) {
        sums[j][0] = sums[j][1] = puf_splat(layer.bias ? layer.bias[first + j] : 0);
    }
    const float *weights = layer.weights + first * layer.out_stride;
    for (size_t k = 0; k < layer.inputs; k++, weights += layer.in_stride) {
        const puf_f32 upper = in[k], lower = in[layer.inputs + k];
        UNROLLED for (size_t j = 0; j < count; j++) {
            const puf_f32 weight = puf_splat(weights[j * layer.out_stride]);
            sums[j][0] = puf_fma(weight, upper, sums[j][0]);
            sums[j][1] = puf_fma(weight, lower, sums[j][1]);
        }
    }
    UNROLLED for (size_t j = 0; j < count; j++) {
        puf_f32 *upper = out + first + j, *lower = upper + layer.outputs;
        *upper = finish(epilogue, sums[j][0], upper);
        *lower = finish(epilogue, sums[j][1], lower);
    }
}

PUF_INLINE void multiply_as(Linear layer, const puf_f32 *in, puf_f32 *out, int groups,
                            Epilogue epilogue) {
    for (int group = 0; group < groups; group += 2) {
        size_t j = 0, left = layer.outputs;
        // Eight are better done as four and four than as six and two.
        for (; left >= 6 && left != 8; j += 6, left -= 6) {
            multiply_outputs(layer, in, out, j, 6, epilogue);
        }
        for (; left >= 4; j += 4, left -= 4) multiply_outputs(layer, in, out, j, 4, epilogue);
        if (left == 3) multiply_outputs(layer, in, out, j, 3, epilogue);
        if (left == 2) multiply_outputs(layer, in, out, j, 2, epilogue);
        if (left == 1) multiply_outputs(layer, in, out, j, 1, epilogue);
        in += 2 * layer.inputs;
        out += 2 * layer.outputs;
    }
}

// in[groups][inputs] to out[groups][outputs], for an even number of groups.
__attribute__((noinline)) static void multiply(Linear layer, const puf_f32 *in, puf_f32 *out,
                                               int groups, Epilogue epilogue) {
    if (epilogue == STORE) multiply_as(layer, in, out, groups, STORE);
    if (epilogue == STORE_RELU) multiply_as(layer, in, out, groups, STORE_RELU);
    if (epilogue == STORE_WHERE_POSITIVE) multiply_as(layer, in, out, groups, STORE_WHERE_POSITIVE);
    if (epilogue == ACCUMULATE) multiply_as(layer, in, out, groups, ACCUMULATE);
}

// to[i] += the sum of vectors[i]'s lanes, for i < count <= 4.
PUF_INLINE void add_lane_sums(float *to, const puf_f32 vectors[4], size_t count) {
    typedef float Four __attribute__((vector_size(16)));
    const puf_f32 a = vectors[0], b = vectors[1], c = vectors[2], d = vectors[3];
    const puf_f32 ab = PUF_SHUFFLE4(a, b, 0, 1, 4, 5) + PUF_SHUFFLE4(a, b, 2, 3, 6, 7);
    const puf_f32 cd = PUF_SHUFFLE4(c, d, 0, 1, 4, 5) + PUF_SHUFFLE4(c, d, 2, 3, 6, 7);
    const puf_f32 all = PUF_SHUFFLE4(ab, cd, 0, 2, 4, 6) + PUF_SHUFFLE4(ab, cd, 1, 3, 5, 7);
#if PUF_LANES == 8
    Four sums = _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
#else
    Four sums = all;
#endif
    if (count == 4) {
        Four old;
        memcpy(&old, to, sizeof old);
        sums += old;
        memcpy(to, &sums, sizeof sums);
    } else {
        UNROLLED for (size_t i = 0; i < 3; i++) {
            if (i < count) to[i] += sums[i];
        }
    }
}

// The last blocks of the two kernels below read this many vectors past their arrays, and drop them.
enum { OVERREAD = 4 };

// to[j][k] += the sum over all rows of left[j] * right[k]
__attribute__((noinline)) static void add_outer_products(float *to, const puf_f32 *left,
                                                         size_t lefts, const puf_f32 *right,
                                                         size_t rights, int groups) {
    for (size_t j = 0; j < lefts; j += 3) {
        for (size_t k = 0; k < rights; k += 4) {
            puf_f32 sums[3][4];
            UNROLLED for (size_t i = 0; i < 12; i++) sums[i / 4][i % 4] = puf_splat(0);
            const puf_f32 *a = left + j, *b = right + k;
            for (int group = 0; group < groups; group++, a += lefts, b += rights) {
                UNROLLED for (size_t i = 0; i < 12; i++) {
                    sums[i % 3][i / 3] = puf_fma(a[i % 3], b[i / 3], sums[i % 3][i / 3]);
                }
            }
            UNROLLED for (size_t i = 0; i < 3; i++) {
                if (j + i >= lefts) break;
                add_lane_sums(to + (j + i) * rights + k, sums[i], rights - k < 4 ? rights - k : 4);
            }
        }
    }
}

// to[j] += the sum over all rows of values[j]
static void add_row_sums(float *to, const puf_f32 *values, size_t size, int groups) {
    for (size_t j = 0; j < size; j += 4) {
        puf_f32 sums[4] = {{0}};
        for (size_t group = 0; group < (size_t)groups; group++) {
            UNROLLED for (size_t i = 0; i < 4; i++) sums[i] += values[group * size + j + i];
        }
        add_lane_sums(to + j, sums, size - j < 4 ? size - j : 4);
    }
}

#endif
