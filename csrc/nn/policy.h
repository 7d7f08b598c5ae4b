// Acting: from observations, or from another network's outputs, to actions.
#ifndef PUFFER_NN_POLICY_H
#define PUFFER_NN_POLICY_H

#include "workspace.h"

static void act_on_group(const NetworkPass *pass, Workspace *space, Tile *tile, size_t first,
                         const PufDecision *decision) {
    const Group group = group_at(tile->places, first, tile->rows);
    const Distribution *d = &space->policy;
    load_distribution(pass, space, tile, first);
    const size_t dims = (size_t)d->actor->dims;
    if (decision->draw) {
        const puf_u32 rows = (puf_u32)puf_load_int((const int32_t *)tile->slots + first);
        sample_actions(d, decision->draw, rows, space->actions);
        scatter_group(group, space->actions, dims, decision->actions);
    } else {
        gather_group(group, decision->actions, dims, space->actions);
    }
    float log_probs[PUF_LANES];
    puf_store(log_probs, log_probability(d, space->actions));
    scatter_group(group, log_probs, 1, decision->log_probs);
}

// Valuing must leave the agents' state as it is, so the tile's slots become those of a copy.
static void copy_state(const PufNetwork *net, const float *state, Tile *tile, float *copy) {
    const size_t size = (size_t)net->state_size;
    for (size_t row = 0; row < tile->rows; row++) {
        memcpy(copy + row * size, state + tile->slots[row] * size, size * sizeof(float));
        tile->slots[row] = (uint32_t)row;
    }
}

static void decide_tile(const NetworkPass *pass, Workspace *space, Tile *tile,
                        const PufDecision *decision) {
    const PufNetwork *net = pass->net;
    if (net->state_size && !decision->actions) copy_state(net, decision->state, tile, space->state);
    forward(pass, tile, (decision->actions ? PUF_ACTOR : 0) | (decision->values ? PUF_CRITIC : 0));
    const float *values = row_of(outputs_of(net, tile), (size_t)net->actor.outputs);
    for (size_t row = 0; decision->values && row < tile->rows; row++) {
        decision->values[tile->places[row]] = values[row];
    }
    const size_t size = (size_t)net->actor.outputs;
    for (size_t at = 0; decision->outputs && at < tile->rows * size; at++) {
        decision->outputs[tile->places[at / size] * size + at % size] =
            row_of(outputs_of(net, tile), at % size)[at / size];
    }
    for (size_t row = 0; decision->actions && row < tile->rows; row += PUF_LANES) {
        act_on_group(pass, space, tile, row, decision);
    }
}

static void clear_results(const PufNetwork *net, const PufDecision *decision) {
    const size_t bytes = (size_t)decision->rows * sizeof(float);
    if (decision->values) memset(decision->values, 0, bytes);
    if (decision->actions) memset(decision->log_probs, 0, bytes);
    if (decision->draw) memset(decision->actions, 0, bytes * (size_t)net->actor.dims);
}

static void decide(const PufNetwork *net, const float *weights, const PufDecision *decision,
                   void *memory) {
    Workspace space;
    NetworkPass pass = start_pass(net, weights, decision->obs, memory, &space);
    pass.stays_dense = decision->row_by_row, space.policy.log_std = weights + net->log_std;
    pass.masks = decision->masks;
    if (decision->actions) pass.state.at = decision->state;
    const size_t rows = (size_t)decision->rows;
    if (memchr(decision->active, 0, rows)) clear_results(net, decision);
    Tile *tile = (Tile *)(void *)space.tiles;
    memset(tile->fresh, 0, sizeof tile->fresh);
    for (size_t row = 0; row < rows;) {
        size_t count = 0;
        for (; row < rows && count < (size_t)net->tile_rows; row++) {
            tile->places[count] = tile->slots[count] = (uint32_t)row;
            count += decision->active[row];
        }
        tile->rows = count;
        if (count) decide_tile(&pass, &space, tile, decision);
    }
}

static const float *assess(const PufNetwork *net, const float *weights, const PufDecision *rows,
                           void *memory) {
    Workspace space;
    NetworkPass pass = start_pass(net, weights, rows->obs, memory, &space);
    pass.masks = rows->masks, pass.state.at = rows->state;
    Tile *tile = (Tile *)(void *)space.tiles;
    memset(tile->fresh, 0, sizeof tile->fresh);
    tile->rows = (size_t)rows->rows;
    for (uint32_t row = 0; row < tile->rows; row++) tile->places[row] = tile->slots[row] = row;
    forward(&pass, tile, PUF_ACTOR | PUF_CRITIC);
    return outputs_of(net, tile).at;
}

static void sample(const PufNetwork *net, const float *outputs, const float *log_std,
                   const PufDecision *decision, void *memory) {
    Workspace space;
    NetworkPass pass = start_pass(net, NULL, NULL, memory, &space);
    pass.masks = decision->masks, space.policy.log_std = log_std;
    Tile *tile = (Tile *)(void *)space.tiles;
    for (size_t first = 0; first < (size_t)decision->rows; first += tile->rows) {
        tile->rows = smaller(PUF_LANES, (size_t)decision->rows - first);
        for (size_t row = 0; row < tile->rows; row++) {
            tile->places[row] = tile->slots[row] = (uint32_t)(first + row);
            for (size_t i = 0; i < (size_t)net->actor.outputs; i++)
                row_of(outputs_of(net, tile), i)[row] = *outputs++;
        }
        tile->legal = list_legal(net, tile, pass.masks);
        act_on_group(&pass, &space, tile, 0, decision);
    }
}

#endif
