// A network at some rows, outside any descent: its outputs, and their gradient at its inputs.
#ifndef PUFFER_DESCENT_EVALUATION_H
#define PUFFER_DESCENT_EVALUATION_H

#include "nn/workspace.h"
#include "terms.h"

static float *evaluate(const PufEvaluation *at, uint32_t heads) {
    Workspace space;
    NetworkPass pass = start_pass(at->network, at->weights, at->obs, at->workspace, &space);
    Tile *tile = (Tile *)(void *)space.tiles;
    pass.stays_dense = true, tile->rows = at->rows;
    for (size_t row = 0; row < at->rows; row++) tile->places[row] = row;
    forward(&pass, tile, heads);
    return outputs_of(at->network, tile).at;
}

static void input_gradient(const PufEvaluation *at, const float *transposed, float *obs_gradient) {
    Workspace space;
    NetworkPass pass = start_pass(at->network, at->weights, at->obs, at->workspace, &space);
    pass.transposed = transposed, pass.obs_gradient = obs_gradient;
    backward(&pass, (Tile *)(void *)space.tiles);
}

#endif
