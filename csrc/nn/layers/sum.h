// The sum of two rows that are laid out alike. A pass takes one source.
#ifndef PUFFER_NN_LAYERS_SUM_H
#define PUFFER_NN_LAYERS_SUM_H

#include "nn/layers/join.h"

static void add_rows(Rows to, Rows from, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < width; i += PUF_LANES) {
            add_to(row_of(to, row) + i, puf_load(row_of(from, row) + i));
        }
    }
}

static void sum_forward(const LayerPass *pass) {
    if (pass->is_second_source) {
        add_rows(pass->out, pass->in, pass->rows, padded(pass->layer->outputs));
    } else {
        copy_rows(pass, pass->in, pass->out);
    }
}

// As in a join, each source's gradient is a copy.
static const LayerKind SUM_KIND = {sum_forward, join_backward, .kept_widths = 0};

#endif
