// Reducing gradients, and stepping with Adam (Kingma and Ba, 2015) or Muon (Jordan et al., 2024).
#ifndef PUFFER_NN_OPTIMIZERS_H
#define PUFFER_NN_OPTIMIZERS_H

#include "matmul.h"

static void add_parts(float *parts, size_t stride, int part_count, size_t size) {
    for (size_t i = 0; i < size; i += PUF_LANES) {
        puf_f32 sum = puf_load(parts + i);
        for (size_t part = 1; part < (size_t)part_count; part++) {
            sum += puf_load(parts + part * stride + i);
        }
        puf_store(parts + i, sum);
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

static void adam(const PufTrained *trained, size_t first, size_t end, const PufStep *step) {
    const float beta1 = step->momentum, beta2 = step->beta2, eps = step->eps;
    const float scale = step->gradient_scale;
    const float rate = (float)(step->learning_rate / (1 - pow(beta1, (double)step->step)));
    const float unbias = (float)(1 / sqrt(1 - pow(beta2, (double)step->step)));
    float *restrict weights = trained->weights, *restrict momentum = trained->momentum;
    float *restrict variance = trained->variance;
    const float *restrict summed = trained->gradient;
    for (size_t i = first; i < end; i++) {
        const float gradient = scale * summed[i];
        momentum[i] = beta1 * momentum[i] + (1 - beta1) * gradient;
        variance[i] = beta2 * variance[i] + (1 - beta2) * gradient * gradient;
        weights[i] -= rate * momentum[i] / (sqrtf(variance[i]) * unbias + eps);
    }
}

// Muon works on a matrix turned so that it is at least as tall as it is wide.
typedef struct {
    size_t height, width, stride;
    size_t next_row, next_column;  // the strides here of the tensor's own rows and columns
} Tall;

static Tall tall_form(const PufTensor *tensor) {
    const bool turned = tensor->rows < tensor->columns;
    const int width = turned ? tensor->rows : tensor->columns;
    const size_t stride = width <= PUF_WIDTH_UNIT ? PUF_WIDTH_UNIT : stride_for((size_t)width);
    return (Tall){(size_t)(turned ? tensor->columns : tensor->rows), (size_t)width, stride,
                  turned ? 1 : stride, turned ? stride : 1};
}

static size_t muon_workspace_bytes(const PufTensor *tensor) {
    const Tall tall = tall_form(tensor);
    return 2 * (tall.height + tall.width) * tall.stride * sizeof(float);
}

// out[rows][width] = left x right[depth][width], or with left's transpose
static void multiply_tall(Tall tall, size_t rows, size_t depth, const float *left, bool transposed,
                          const float *right, float *out) {
    multiply(&(Product){
        .rows = rows,
        .columns = padded((int)tall.width),
        .runs = 1,
        .depth = depth,
        .left = {.at = left,
                 .row = transposed ? 1 : tall.stride,
                 .k = transposed ? tall.stride : 1},
        .right = {.at = right, .panel = PUF_PANEL_WIDTH, .k = tall.stride},
        .out = {.at = out, .row = tall.stride, .panel = PUF_PANEL_WIDTH},
    });
}

// Five Newton-Schulz steps push every singular value toward 1. `x` starts a zeroed workspace.
// Gives where the result is.
static const float *orthogonalize(Tall tall, float *x) {
    const size_t size = tall.height * tall.stride, square = tall.width * tall.stride;
    float *next = x + size, *gram = next + size, *factor = gram + square;
    const float inverse = 1 / ((float)sqrt(squared_norm(x, size)) + 1e-7f);
    for (size_t i = 0; i < size; i++) x[i] *= inverse;
    for (int iteration = 0; iteration < 5; iteration++) {
        multiply_tall(tall, tall.width, tall.height, x, true, x, gram);
        multiply_tall(tall, tall.width, tall.width, gram, false, gram, factor);
        for (size_t i = 0; i < square; i++) factor[i] = 2.0315f * factor[i] - 4.7750f * gram[i];
        for (size_t i = 0; i < tall.width; i++) factor[i * tall.stride + i] += 3.4445f;
        multiply_tall(tall, tall.height, tall.width, x, false, factor, next);
        float *const spent = x;
        x = next, next = spent;
    }
    return x;
}

static void muon(const PufTrained *trained, const PufTensor *tensor, const PufStep *step,
                 void *workspace) {
    const Tall tall = tall_form(tensor);
    const size_t rows = (size_t)tensor->rows, columns = (size_t)tensor->columns;
    const float scale = step->gradient_scale, beta = step->momentum;
    float *update = memset(workspace, 0, muon_workspace_bytes(tensor));
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < columns; j++) {
            const int32_t at = tensor->places[i * columns + j];
            const float gradient = scale * trained->gradient[at];
            const float momentum = trained->momentum[at] = beta * trained->momentum[at] + gradient;
            update[i * tall.next_row + j * tall.next_column] = gradient + beta * momentum;
        }
    }
    const float *direction = orthogonalize(tall, update);
    const float rate = step->learning_rate * sqrtf(fmaxf(1, (float)rows / (float)columns));
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < columns; j++) {
            trained->weights[tensor->places[i * columns + j]] -=
                rate * direction[i * tall.next_row + j * tall.next_column];
        }
    }
}

#endif
