// A convolution without padding, over pictures with their channels last. Each line of a window then
// lies together in memory, so the products read the picture where it is. The inputs of matrices[0]
// are [kernel][line], where a line is [kernel][channels], padded to whole panels.
#ifndef PUFFER_NN_LAYERS_CONV_H
#define PUFFER_NN_LAYERS_CONV_H

#include "nn/matrix.h"

enum {
    CONV_ROWS = PUF_TILE_VECTORS == 4 ? 16 : 12
};  // pictures that stay in the first cache while the windows go by

typedef struct {
    size_t down, across;                       // windows
    size_t line, padded_line;                  // floats in a line of a window
    size_t next_line, next_window, next_down;  // strides in the input
    size_t out_channels;
} Windows;

static Windows windows_of(const PufLayer *layer) {
    const size_t channels = (size_t)layer->channels, stride = (size_t)layer->stride;
    const size_t line = (size_t)layer->kernel * channels;
    const size_t next_line = (size_t)layer->width * channels;
    return (Windows){
        .down = (size_t)(layer->height - layer->kernel) / stride + 1,
        .across = (size_t)(layer->width - layer->kernel) / stride + 1,
        .line = line,
        .padded_line = puf_round_up(line, PUF_PANEL_WIDTH),
        .next_line = next_line,
        .next_window = stride * channels,
        .next_down = stride * next_line,
        .out_channels = padded(layer->matrices->outputs),
    };
}

static void conv_forward(const LayerPass *pass) {
    const PufMatrix *matrix = pass->layer->matrices;
    const Windows w = windows_of(pass->layer);
    Product product = forward_product(pass, matrix, 0, pass->in, pass->out);
    product.runs = (size_t)pass->layer->kernel, product.depth = words_in(matrix, w.line);
    product.left.run = words_in(matrix, w.next_line);
    product.right.run = words_in(matrix, w.padded_line) * PUF_PANEL_WIDTH;
    product.relu = pass->layer->activation == PUF_RELU;
    for (size_t row = 0; row < pass->rows; row += CONV_ROWS) {
        product.rows = smaller(CONV_ROWS, pass->rows - row);
        const Rows in = along_rows(pass, matrix, from_row(pass->in, row), product.rows,
                                   padded(pass->source->outputs));
        product.left.row = in.stride, product.out.at = row_of(pass->out, row);
        for (size_t y = 0; y < w.down; y++) {
            for (size_t x = 0; x < w.across; x++, product.out.at += w.out_channels) {
                product.left.at = in.at + words_in(matrix, y * w.next_down + x * w.next_window);
                multiply(&product);
            }
        }
    }
}

static void add_conv_gradient(const LayerPass *pass, Windows w) {
    const PufMatrix *matrix = pass->layer->matrices;
    Rows in = pass->in, delta = pass->delta;
    across_rows(pass, matrix, &in, padded(pass->source->outputs), &delta,
                padded(pass->layer->outputs));
    Product product = gradient_product(pass, matrix, in, delta);
    product.rows = w.line, product.runs = w.across;
    product.left.run = w.next_window, product.right.run = w.out_channels;
    for (size_t y = 0; y < w.down; y++) {
        product.right.at = delta.at + y * w.across * w.out_channels;
        for (size_t line = 0; line < (size_t)pass->layer->kernel; line++) {
            product.left.at = in.at + y * w.next_down + line * w.next_line;
            product.out.at =
                pass->gradient + matrix->weights + line * w.padded_line * PUF_PANEL_WIDTH;
            multiply(&product);
        }
    }
    for (size_t row = 0; row < pass->rows; row++) {
        const Rows pixels = {row_of(pass->delta, row), w.out_channels};
        add_column_sums(pass->gradient + matrix->bias, pixels, w.down * w.across, w.out_channels);
    }
}

// Each window adds its share to the pixels under it.
static void spread_conv_delta(const LayerPass *pass, Windows w, size_t row, size_t rows) {
    const PufMatrix *matrix = pass->layer->matrices;
    Product product = backward_product(pass, matrix, 0, pass->delta, pass->in_delta);
    const Rows delta =
        along_rows(pass, matrix, from_row(pass->delta, row), rows, padded(pass->layer->outputs));
    const float *transposed = product.right.at;
    float *pictures =
        memset(row_of(pass->in_delta, row), 0, rows * product.out.row * sizeof(float));
    product.rows = rows, product.columns = w.line, product.adds = true;
    product.left.at = delta.at, product.left.row = delta.stride;
    for (size_t y = 0; y < w.down; y++) {
        for (size_t x = 0; x < w.across; x++, product.left.at += words_in(matrix, w.out_channels)) {
            for (size_t line = 0; line < (size_t)pass->layer->kernel; line++) {
                product.right.at =
                    transposed + column_at(line * w.padded_line, product.right.panel);
                product.out.at =
                    pictures + y * w.next_down + x * w.next_window + line * w.next_line;
                multiply(&product);
            }
        }
    }
}

static void conv_backward(const LayerPass *pass) {
    const Windows w = windows_of(pass->layer);
    add_conv_gradient(pass, w);
    for (size_t row = 0; pass->in_delta.at && row < pass->rows; row += CONV_ROWS) {
        spread_conv_delta(pass, w, row, smaller(CONV_ROWS, pass->rows - row));
    }
}

static const LayerKind CONV_KIND = {conv_forward, conv_backward, .applies_relu = true,
                                    .multiplies = true};

#endif
