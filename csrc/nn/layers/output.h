// Some heads' outputs. They are often too few to fill a vector, so matrices[0] is
// [outputs][inputs], and `out` and `delta` are [outputs][rows].
#ifndef PUFFER_NN_LAYERS_OUTPUT_H
#define PUFFER_NN_LAYERS_OUTPUT_H

#include "nn/matrix.h"

static void output_forward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    for (size_t j = 0; j < outputs; j += 3) {
        const float *weights = pass->weights + matrix->weights + j * width;
        const float *bias = pass->weights + matrix->bias + j;
        const Rows out = from_row(pass->out, j);
        if (outputs - j >= 3) dot_rows(pass->in, pass->rows, width, weights, bias, 3, out);
        if (outputs - j == 2) dot_rows(pass->in, pass->rows, width, weights, bias, 2, out);
        if (outputs - j == 1) dot_rows(pass->in, pass->rows, width, weights, bias, 1, out);
    }
}

static void add_output_gradient(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    const Rows delta = pass->delta;
    multiply(&(Product){
        .rows = outputs,
        .columns = width,
        .runs = 1,
        .depth = pass->rows,
        .left = {.at = delta.at, .row = delta.stride, .k = 1},
        .right = {.at = pass->in.at, .panel = PUF_PANEL_WIDTH, .k = pass->in.stride},
        .out = {.at = pass->gradient + matrix->weights, .row = width, .panel = PUF_PANEL_WIDTH},
        .adds = true,
    });
    for (size_t j = 0; j < outputs; j++) {
        puf_f32 sum = {0};  // the loss leaves 0 in the lanes past the last row
        for (size_t row = 0; row < pass->rows; row += PUF_LANES) {
            sum += puf_load(row_of(delta, j) + row);
        }
        pass->gradient[(size_t)matrix->bias + j] += puf_sum(sum);
    }
}

static void output_backward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const size_t width = padded(matrix->inputs), outputs = (size_t)matrix->outputs;
    const Rows delta = pass->delta;
    if (pass->gradient) add_output_gradient(pass);
    multiply(&(Product){
        .rows = pass->rows,
        .columns = width,
        .runs = 1,
        .depth = outputs,
        .left = {.at = delta.at, .row = 1, .k = delta.stride},
        .right = {.at = pass->weights + matrix->weights, .panel = PUF_PANEL_WIDTH, .k = width},
        .out = {.at = pass->in_delta.at, .row = pass->in_delta.stride, .panel = PUF_PANEL_WIDTH},
        .mask = pass->after_relu ? pass->in.at : NULL,
    });
}

static const LayerKind OUTPUT_KIND = {output_forward, output_backward, .reverses_relu = true};

#endif
