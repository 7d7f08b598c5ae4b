// What SAC works out for some of a batch's rows, ahead of each of its two losses.
#ifndef PUFFER_SAC_PASSES_H
#define PUFFER_SAC_PASSES_H

#include "nn/workspace.h"
#include "sac.h"

typedef struct {
    NetworkPass pass;
    Tile *tile;
    Rows outputs;
} Evaluation;

// Of `count` rows from `first` on, which must fit in a tile. No row's result depends on the others.
static Evaluation evaluate(const PufNetwork *net, const float *weights, const char *obs,
                           size_t first, size_t count, uint32_t wanted, void *workspace) {
    Workspace space;
    place_workspace(net, workspace, &space);
    Tile *tile = (Tile *)(void *)space.tiles;
    tile->rows = count;
    for (size_t row = 0; row < count; row++) tile->places[row] = row;
    const NetworkPass pass = {.net = net,
                              .weights = weights,
                              .obs = obs + first * net->obs_bytes,
                              .stays_dense = true,
                              .scratch = space.scratch,
                              .pairs = space.pairs,
                              .deltas = space.deltas};
    forward(&pass, tile, wanted);
    return (Evaluation){pass, tile, outputs_of(net, tile)};
}

static float *action_in(const PufSacBatch *batch, char *obs, size_t row) {
    return (float *)(void *)(obs + row * batch->actor->obs_bytes + batch->action_offset);
}

// Writes an action after each observation, from the actor's outputs for them.
static void draw_actions(const PufSacBatch *batch, Rows outputs, char *obs, const float *noise,
                         size_t first, size_t count, float *log_probs) {
    const PufNetwork *net = batch->actor;
    const size_t dims = (size_t)net->actor.dims, record_floats = net->obs_bytes / sizeof(float);
    float *actions = action_in(batch, obs, first);
    for (size_t row = 0; row < count; row += PUF_LANES) {
        puf_f32 log_prob = {0};
        for (size_t dim = 0; dim < dims; dim++) {
            const Squashed s = squash(puf_load(row_of(outputs, dim) + row),
                                      puf_load(row_of(outputs, dims + dim) + row),
                                      load_column(noise + (first + row) * dims + dim, dims));
            store_column(actions + row * record_floats + dim, record_floats, s.action);
            log_prob += s.log_prob;
        }
        puf_store(log_probs + row, log_prob);
    }
}

static void find_sac_targets(const PufSacBatch *batch, size_t first, size_t count,
                             void *workspace) {
    float log_probs[PUF_MOST_TILE_ROWS];
    const Evaluation actor = evaluate(batch->actor, batch->actor_weights, batch->next_obs, first,
                                      count, PUF_ACTOR, workspace);
    draw_actions(batch, actor.outputs, batch->next_obs, batch->noise, first, count, log_probs);
    const Rows twins = evaluate(batch->critic, batch->target_weights, batch->next_obs, first, count,
                                PUF_ACTOR | PUF_CRITIC, workspace)
                           .outputs;
    for (size_t row = 0, at = first; row < count; row += PUF_LANES, at += PUF_LANES) {
        const puf_f32 least =
            puf_min(puf_load(row_of(twins, 0) + row), puf_load(row_of(twins, 1) + row));
        const puf_f32 soft = least - batch->temperature * puf_load(log_probs + row);
        puf_store(batch->targets + at,
                  puf_load(batch->rewards + at) + puf_load(batch->discounts + at) * soft);
    }
}

// For a tile of the actor's descent, whose rows follow each other from the start of a strip.
static void find_sac_gains(const void *context, void *actors_tile) {
    const PufSacBatch *batch = context;
    Tile *tile = actors_tile;
    const size_t first = tile->places[0], count = tile->rows;
    float *slopes = tile->floats + batch->slopes_at,
          *workspace = tile->floats + batch->workspace_at;
    const size_t dims = (size_t)batch->actor->actor.dims, size = (size_t)batch->critic->obs_size;
    float log_probs[PUF_MOST_TILE_ROWS];
    for (size_t row = first; row < first + count; row++) {  // they are about to be overwritten
        memcpy(batch->gains + row * dims, action_in(batch, batch->obs, row), dims * sizeof(float));
    }
    draw_actions(batch, outputs_of(batch->actor, tile), batch->obs,
                 batch->noise + batch->rows * dims, first, count, log_probs);
    Evaluation critics = evaluate(batch->critic, batch->critic_weights, batch->obs, first, count,
                                  PUF_ACTOR | PUF_CRITIC, workspace);
    for (size_t row = 0; row < count; row += PUF_LANES) {
        float *one = row_of(critics.outputs, 0) + row, *other = row_of(critics.outputs, 1) + row;
        const puf_i32 is_lesser = puf_load(one) <= puf_load(other);
        puf_store(one, puf_where(is_lesser, puf_splat(1)));
        puf_store(other, puf_where(~is_lesser, puf_splat(1)));
    }
    critics.pass.transposed = batch->critic_transposed, critics.pass.obs_gradient = slopes;
    backward(&critics.pass, critics.tile);
    for (size_t row = 0; row < count; row++) {
        const float *drawn = action_in(batch, batch->obs, first + row),
                    *own = slopes + (row + 1) * size - dims;
        float *gains = batch->gains + (first + row) * dims;
        for (size_t dim = 0; dim < dims; dim++)
            gains[dim] = own[dim] + batch->anchor * (gains[dim] - drawn[dim]);
    }
}

#endif
