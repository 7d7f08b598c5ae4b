// A picture within the zeros that keep its size through a convolution of `kernel`. Where the margin
// is uneven, the larger side is after the picture.
#ifndef PUFFER_NN_LAYERS_PAD_H
#define PUFFER_NN_LAYERS_PAD_H

#include "nn/matrix.h"

typedef struct {
    size_t line, wide_line;  // floats in a line, without its margins and with them
    size_t corner;           // where the picture starts
} Frame;

static Frame frame_of(const PufLayer *layer) {
    const size_t channels = (size_t)layer->channels, before = (size_t)(layer->kernel - 1) / 2;
    const size_t wide_line = (size_t)(layer->width + layer->kernel - 1) * channels;
    return (Frame){(size_t)layer->width * channels, wide_line, before * (wide_line + channels)};
}

static void pad_forward(const LayerPass *pass) {
    const Frame frame = frame_of(pass->layer);
    for (size_t row = 0; row < pass->rows; row++) {
        float *wide = row_of(pass->out, row);
        memset(wide, 0, padded(pass->layer->outputs) * sizeof(float));
        for (size_t y = 0; y < (size_t)pass->layer->height; y++) {
            memcpy(wide + frame.corner + y * frame.wide_line,
                   row_of(pass->in, row) + y * frame.line, frame.line * sizeof(float));
        }
    }
}

static void pad_backward(const LayerPass *pass) {
    const Frame frame = frame_of(pass->layer);
    for (size_t row = 0; pass->in_delta.at && row < pass->rows; row++) {
        const float *wide = row_of(pass->delta, row);
        for (size_t y = 0; y < (size_t)pass->layer->height; y++) {
            memcpy(row_of(pass->in_delta, row) + y * frame.line,
                   wide + frame.corner + y * frame.wide_line, frame.line * sizeof(float));
        }
    }
}

static const LayerKind PAD_KIND = {pad_forward, pad_backward, .kept_widths = 0};

#endif
