// A network at some rows, outside any descent: its outputs, their gradient at its inputs, and the
// actions that they give.
#ifndef PUFFER_DESCENT_EVALUATION_H
#define PUFFER_DESCENT_EVALUATION_H

#include "nn/workspace.h"
#include "terms.h"

static float *evaluate(const PufEvaluation *at, uint32_t heads) {
    Workspace space;
    NetworkPass pass = start_pass(at->network, at->weights, at->obs, at->workspace, &space);
    Tile *tile = (Tile *)(void *)space.tiles;
    pass.masks = at->masks, pass.stays_dense = true, tile->rows = at->rows;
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

static void draw_softly(const PufEvaluation *at, const float *outputs, const PufSoftDraw *draw) {
    const PufActor *actor = &at->network->actor;
    const size_t dims = (size_t)actor->dims, stride = (size_t)at->network->tile_rows;
    const size_t obs_floats = at->network->obs_bytes / sizeof(float);
    Workspace space;
    place_workspace(at->network, at->workspace, &space);
    Distribution *d = &space.policy;
    d->actor = actor, d->sizes = actor->sizes;
    for (size_t row = 0; row < at->rows; row += PUF_LANES) {
        const uint8_t *masks[PUF_LANES];
        for (size_t lane = 0; actor->mask_bytes && lane < PUF_LANES; lane++)
            masks[lane] = at->masks + smaller(row + lane, at->rows - 1) * (size_t)actor->mask_bytes;
        load_masks(d->allowed, masks, (size_t)actor->mask_bytes);
        for (size_t i = 0; i < (size_t)actor->outputs; i++)
            d->outputs[i] = puf_load(outputs + i * stride + row);
        normalize_choices(d);
        puf_f32 log_prob = {0}, entropy = {0};
        for (size_t i = 0; i < (size_t)actor->logits; i++) {
            puf_store(draw->chances + i * stride + row, d->probabilities[i]);
            entropy -= d->probabilities[i] * d->outputs[i];
        }
        for (int dim = 0; dim < actor->dims; dim++) {
            if (actor->types[dim] != PUF_BOX) continue;
            const Squashed s =
                squash(d->outputs[actor->firsts[dim]], d->outputs[puf_log_std_of(actor, dim)],
                       load_column(draw->noise + row * dims + dim, dims));
            store_column(draw->actions + row * obs_floats + dim, obs_floats, s.action);
            log_prob += s.log_prob;
        }
        puf_store(draw->bonuses + row,
                  draw->temperatures[1] * entropy - draw->temperatures[0] * log_prob);
    }
}

#endif
