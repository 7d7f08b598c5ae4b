// Reducing gradients, and stepping with Adam (Kingma and Ba, 2015) or Muon (Jordan et al., 2024).
#ifndef PUFFER_NN_OPTIMIZERS_H
#define PUFFER_NN_OPTIMIZERS_H

#include "linear.h"

static void add_parts(const float *parts, size_t stride, int part_count, size_t size,
                      float *total) {
    size_t i = 0;
    for (; i + PUF_LANES <= size; i += PUF_LANES) {
        puf_f32 sum = {0};
        for (size_t part = 0; part < (size_t)part_count; part++) {
            sum += puf_load(parts + part * stride + i);
        }
        puf_store(total + i, sum);
    }
    for (; i < size; i++) {
        total[i] = 0;
        for (size_t part = 0; part < (size_t)part_count; part++)
            total[i] += parts[part * stride + i];
    }
}

// Floats are summed a few hundred at a time, and those sums in double.
static double squared_norm(const float *values, size_t size) {
    double total = 0;
    size_t i = 0;
    while (i + PUF_LANES <= size) {
        puf_f32 sum = {0};
        for (int run = 0; run < 32 && i + PUF_LANES <= size; run++, i += PUF_LANES) {
            sum = puf_fma(puf_load(values + i), puf_load(values + i), sum);
        }
        total += puf_sum(sum);
    }
    for (; i < size; i++) total += (double)values[i] * values[i];
    return total;
}

static void adam(const PufTensor *tensor, const PufStep *step) {
    const float beta1 = step->momentum, beta2 = step->beta2, eps = step->eps;
    const float scale = step->gradient_scale;
    const float rate = (float)(step->learning_rate / (1 - pow(beta1, (double)step->step)));
    const float unbias = (float)(1 / sqrt(1 - pow(beta2, (double)step->step)));
    float *restrict weights = tensor->weights, *restrict momentum = tensor->momentum;
    float *restrict variance = tensor->variance;
    const size_t size = (size_t)tensor->rows * (size_t)tensor->columns;
    for (size_t i = 0; i < size; i++) {
        const float gradient = scale * tensor->gradient[i];
        momentum[i] = beta1 * momentum[i] + (1 - beta1) * gradient;
        variance[i] = beta2 * variance[i] + (1 - beta2) * gradient * gradient;
        weights[i] -= rate * momentum[i] / (sqrtf(variance[i]) * unbias + eps);
    }
}

// A matrix for the kernels of linear.h: its longer side runs across the lanes, padded with zeros.
typedef struct {
    size_t side, length;                // the shorter side and the longer
    size_t side_stride, length_stride;  // in the weights
    int groups;
    size_t vectors;  // groups * side
} Wide;

static Wide widen(int rows, int columns) {
    const size_t r = (size_t)rows, c = (size_t)columns;
    Wide wide = rows <= columns ? (Wide){r, c, c, 1, 0, 0} : (Wide){c, r, 1, c, 0, 0};
    wide.groups = (int)((wide.length + PUF_STRIP_ROWS - 1) / PUF_STRIP_ROWS) * STRIP_GROUPS;
    wide.vectors = (size_t)wide.groups * wide.side;
    return wide;
}

static size_t lane_index(Wide wide, size_t along_side, size_t along_length) {
    return (along_length / PUF_LANES * wide.side + along_side) * PUF_LANES +
           along_length % PUF_LANES;
}

static size_t muon_workspace_bytes(int rows, int columns) {
    const Wide wide = widen(rows, columns);
    return 3 * wide.vectors * sizeof(puf_f32) + (wide.side * wide.side + 64) * sizeof(float);
}

// Five Newton-Schulz steps push every singular value toward 1. `x` starts the workspace.
static void orthogonalize(Wide wide, puf_f32 *x) {
    puf_f32 *once = x + wide.vectors, *twice = once + wide.vectors;
    float *gram = (float *)(twice + wide.vectors);
    const Linear by_gram = linear(gram, NULL, (int)wide.side, (int)wide.side);
    const float norm = (float)sqrt(squared_norm((const float *)x, wide.vectors * PUF_LANES));
    for (size_t i = 0; i < wide.vectors; i++) x[i] /= norm + 1e-7f;
    for (int iteration = 0; iteration < 5; iteration++) {
        memset(gram, 0, wide.side * wide.side * sizeof(float));
        add_outer_products(gram, x, wide.side, x, wide.side, wide.groups);
        multiply(by_gram, x, once, wide.groups, STORE);
        multiply(by_gram, once, twice, wide.groups, STORE);
        for (size_t i = 0; i < wide.vectors; i++) {
            x[i] = 3.4445f * x[i] - 4.7750f * once[i] + 2.0315f * twice[i];
        }
    }
}

static void muon(const PufTensor *tensor, const PufStep *step, void *workspace) {
    const Wide wide = widen(tensor->rows, tensor->columns);
    float *update = memset(workspace, 0, wide.vectors * sizeof(puf_f32));
    for (size_t i = 0; i < wide.side; i++) {
        for (size_t j = 0; j < wide.length; j++) {
            const size_t at = i * wide.side_stride + j * wide.length_stride;
            const float gradient = step->gradient_scale * tensor->gradient[at];
            tensor->momentum[at] = step->momentum * tensor->momentum[at] + gradient;
            update[lane_index(wide, i, j)] = gradient + step->momentum * tensor->momentum[at];
        }
    }
    orthogonalize(wide, workspace);
    const float rate =
        step->learning_rate * sqrtf(fmaxf(1, (float)tensor->rows / (float)tensor->columns));
    for (size_t i = 0; i < wide.side; i++) {
        for (size_t j = 0; j < wide.length; j++) {
            tensor->weights[i * wide.side_stride + j * wide.length_stride] -=
                rate * update[lane_index(wide, i, j)];
        }
    }
}

#endif
