// Each id becomes its row of one table. matrices[0] is that table, [ids][size].
#ifndef PUFFER_NN_LAYERS_EMBEDDING_H
#define PUFFER_NN_LAYERS_EMBEDDING_H

#include "nn/tile.h"

static void embedding_forward(const LayerPass *pass) {
    const size_t size = padded(pass->layer->matrices->outputs);
    const size_t ids = (size_t)pass->layer->outputs / size;
    const float *table = pass->weights + pass->layer->matrices->weights;
    for (size_t row = 0; row < pass->rows; row++) {
        const float *in = row_of(pass->in, row);
        float *out = row_of(pass->out, row);
        for (size_t i = 0; i < ids; i++, out += size) {
            const float *entry = table + (size_t)(int32_t)in[i] * size;
            for (size_t j = 0; j < size; j += PUF_LANES) puf_store(out + j, puf_load(entry + j));
        }
    }
}

static void embedding_backward(const LayerPass *pass) {
    const size_t size = padded(pass->layer->matrices->outputs);
    const size_t ids = (size_t)pass->layer->outputs / size;
    float *table = pass->gradient + pass->layer->matrices->weights;
    for (size_t row = 0; row < pass->rows; row++) {
        const float *in = row_of(pass->in, row), *delta = row_of(pass->delta, row);
        for (size_t i = 0; i < ids; i++, delta += size) {
            float *entry = table + (size_t)(int32_t)in[i] * size;
            for (size_t j = 0; j < size; j += PUF_LANES) add_to(entry + j, puf_load(delta + j));
        }
    }
}

static const LayerKind EMBEDDING_KIND = {embedding_forward, embedding_backward, .kept_widths = 0};

#endif
