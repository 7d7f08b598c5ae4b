// Muon (Jordan et al., 2024): five Newton-Schulz steps push every singular value of the momentum
// toward 1. Each stage writes rows that depend on earlier stages alone, so threads can share it.
#ifndef PUFFER_NN_MUON_H
#define PUFFER_NN_MUON_H

#include "matmul.h"
#include "optimizers.h"

// The tensor, turned so that it is at least as tall as it is wide.
typedef struct {
    size_t height, width, stride;
    size_t next_row, next_column;  // in the tensor's `places`
    float *x[2];                   // [height][stride] an iteration's input and output, by turns
    float *gram, *factor;          // [width][stride]
    double *squares;               // [height] of the first x's rows
    size_t bytes;
} Tall;

static Tall tall_form(const PufTensor *tensor) {
    const size_t rows = (size_t)tensor->rows, columns = (size_t)tensor->columns;
    Tall tall = {.height = rows, .width = columns, .next_row = columns, .next_column = 1};
    if (rows < columns) {
        tall = (Tall){.height = columns, .width = rows, .next_row = 1, .next_column = columns};
    }
    tall.stride = tall.width <= PUF_WIDTH_UNIT ? PUF_WIDTH_UNIT : stride_for(tall.width);
    const size_t row_bytes = tall.stride * sizeof(float);
    PufArena arena = {.base = tensor->workspace};
    tall.x[0] = puf_carve(&arena, tall.height * row_bytes);
    tall.x[1] = puf_carve(&arena, tall.height * row_bytes);
    tall.gram = puf_carve(&arena, tall.width * row_bytes);
    tall.factor = puf_carve(&arena, tall.width * row_bytes);
    tall.squares = puf_carve(&arena, tall.height * sizeof(double));
    tall.bytes = arena.used;
    return tall;
}

static size_t muon_workspace_bytes(const PufTensor *tensor) { return tall_form(tensor).bytes; }

// Those rows of out = left x right[depth][width], or with left's transpose.
static void multiply_tall(const Tall *tall, Span rows, size_t depth, const float *left,
                          bool transposed, const float *right, float *out) {
    const size_t left_row = transposed ? 1 : tall->stride;
    multiply(&(Product){
        .rows = rows.end - rows.first,
        .columns = padded((int)tall->width),
        .runs = 1,
        .depth = depth,
        .left = {.at = left + rows.first * left_row,
                 .row = left_row,
                 .k = transposed ? tall->stride : 1},
        .right = {.at = right, .panel = PUF_PANEL_WIDTH, .k = tall->stride},
        .out = {.at = out + rows.first * tall->stride,
                .row = tall->stride,
                .panel = PUF_PANEL_WIDTH},
    });
}

static void scale_rows(const Tall *tall, Span rows, float *matrix, float scale) {
    for (size_t i = rows.first * tall->stride; i < rows.end * tall->stride; i++) matrix[i] *= scale;
}

static void gather_momentum(const PufTrained *trained, const int32_t *places, const PufStep *step,
                            const Tall *tall, Span rows) {
    const float scale = step->gradient_scale, beta = step->momentum;
    for (size_t i = rows.first; i < rows.end; i++) {
        float *row = tall->x[0] + i * tall->stride;
        for (size_t j = 0; j < tall->width; j++) {
            const int32_t at = places[i * tall->next_row + j * tall->next_column];
            const float gradient = scale * trained->gradient[at];
            const float momentum = trained->momentum[at] = beta * trained->momentum[at] + gradient;
            row[j] = gradient + beta * momentum;
        }
        tall->squares[i] = squared_norm(row, tall->width);
    }
}

// The first iteration acts as if x had been divided by its norm, which saves a stage.
static float inverse_norm(const Tall *tall) {
    double total = 0;
    for (size_t i = 0; i < tall->height; i++) total += tall->squares[i];
    return 1 / ((float)sqrt(total) + 1e-7f);
}

static void find_factor(const Tall *tall, Span rows) {
    multiply_tall(tall, rows, tall->width, tall->gram, false, tall->gram, tall->factor);
    for (size_t i = rows.first * tall->stride; i < rows.end * tall->stride; i++) {
        tall->factor[i] = 2.0315f * tall->factor[i] - 4.7750f * tall->gram[i];
    }
    for (size_t i = rows.first; i < rows.end; i++) tall->factor[i * tall->stride + i] += 3.4445f;
}

static void move_weights(float *weights, const PufTensor *tensor, float learning_rate,
                         const Tall *tall, Span rows, const float *direction) {
    const float rate =
        learning_rate * sqrtf(fmaxf(1, (float)tensor->rows / (float)tensor->columns));
    for (size_t i = rows.first; i < rows.end; i++) {
        for (size_t j = 0; j < tall->width; j++) {
            weights[tensor->places[i * tall->next_row + j * tall->next_column]] -=
                rate * direction[i * tall->stride + j];
        }
    }
}

// Stage 0 gathers. Each iteration then has three: the Gram matrix, the factor, and x times that.
static void muon(const PufTrained *trained, const PufTensor *tensor, const PufStep *step, int stage,
                 PufShare share) {
    const Tall tall = tall_form(tensor);
    const Span high = span_of(share, tall.height, 4), low = span_of(share, tall.width, 4);
    const int iteration = (stage - 1) / 3;
    float *x = tall.x[iteration % 2], *next = tall.x[1 - iteration % 2];
    if (stage == 0) {
        gather_momentum(trained, tensor->places, step, &tall, high);
    } else if (stage % 3 == 1) {
        multiply_tall(&tall, low, tall.height, x, true, x, tall.gram);
        if (iteration == 0) scale_rows(&tall, low, tall.gram, powf(inverse_norm(&tall), 2));
    } else if (stage % 3 == 2) {
        find_factor(&tall, low);
        if (iteration == 0) scale_rows(&tall, low, tall.factor, inverse_norm(&tall));
    } else {
        multiply_tall(&tall, high, tall.width, x, false, tall.factor, next);
    }
    if (stage == PUF_MUON_STAGES - 1) {
        move_weights(trained->weights, tensor, step->learning_rate, &tall, high, next);
    }
}

#endif
