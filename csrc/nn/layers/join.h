// Two rows side by side, each padded with zeros. A pass takes one source, and `out` and `delta`
// start at that source's first column.
#ifndef PUFFER_NN_LAYERS_JOIN_H
#define PUFFER_NN_LAYERS_JOIN_H

#include "nn/tile.h"

static void copy_rows(const LayerPass *pass, Rows from, Rows to) {
    for (size_t row = 0; row < pass->rows; row++) {
        memcpy(row_of(to, row), row_of(from, row), (size_t)pass->source->outputs * sizeof(float));
        clear_padding(row_of(to, row), pass->source->outputs);
    }
}

static void join_forward(const LayerPass *pass) { copy_rows(pass, pass->in, pass->out); }

static void join_backward(const LayerPass *pass) {
    if (pass->in_delta.at) copy_rows(pass, pass->delta, pass->in_delta);
}

static const LayerKind JOIN_KIND = {join_forward, join_backward, .kept_widths = 0};

#endif
