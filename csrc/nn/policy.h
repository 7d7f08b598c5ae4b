// Acting: from observations, or from another network's outputs, to actions.
#ifndef PUFFER_NN_POLICY_H
#define PUFFER_NN_POLICY_H

#include "heads.h"
#include "network.h"

// A workspace starts with a Carry, and goes on with tiles.
static size_t carry_bytes(const PufNetwork *net) {
    return TILE_GROUPS * state_size(net) * sizeof(puf_f32);
}

static size_t workspace_bytes(const PufNetwork *net, int horizon) {
    const int tiles = net->recurrent ? (horizon + TILE_STRIPS - 1) / TILE_STRIPS : 1;
    return carry_bytes(net) + (size_t)tiles * tile_bytes(net);
}

static Distribution distribution_at(const PufNetwork *net, const float *weights, const Tile *tile,
                                    int group, const uint8_t *masks, size_t row) {
    return (Distribution){&net->head, outputs_at(net, tile, group), weights + log_std_offset(net),
                          net->head.masked ? masks + row * (size_t)net->head.outputs : NULL};
}

static void decide_tile(const PufNetwork *net, const float *weights, const PufDecision *decision,
                        int first_row, Tile *tile, Carry state) {
    const size_t size = state_size(net);
    for (int group = 0; group < tile->groups; group++) {
        const size_t row = (size_t)(first_row + group * PUF_LANES);
        load_input(net, weights, tile, group, decision->obs, row,
                   puf_load_flags(decision->active + row));
        tile->continues[group] = puf_splat_int(-1);
        if (size) load_group(decision->state + row * size, size, carry_at(net, state, 0, group));
    }
    forward(net, weights, tile, state);
    for (int group = 0; group < tile->groups; group++) {
        const size_t row = (size_t)(first_row + group * PUF_LANES);
        puf_store(decision->values + row, outputs_at(net, tile, group)[net->head.outputs]);
        if (!decision->actions) continue;
        if (size) store_group(decision->state + row * size, size, carry_at(net, state, 0, group));
        const Distribution d = distribution_at(net, weights, tile, group, decision->masks, row);
        float *actions = (float *)decision->actions + row * (size_t)net->head.dims;
        normalize(d);
        if (decision->draw) sample_actions(d, *decision->draw, (int)row, actions);
        puf_store(decision->log_probs + row, log_probability(d, actions));
    }
}

static void decide(const PufNetwork *net, const float *weights, const PufDecision *decision,
                   void *workspace) {
    for (int row = 0; row < decision->rows; row += PUF_TILE_ROWS) {
        const int groups = smaller(TILE_GROUPS, (decision->rows - row) / PUF_LANES);
        Tile *tile = place_tile(net, (char *)workspace + carry_bytes(net), groups);
        decide_tile(net, weights, decision, row, tile, (Carry){workspace, TILE_GROUPS});
    }
}

// A group's outputs as lanes, then padded copies of its outputs, actions and masks as rows.
static size_t sample_workspace_bytes(const PufHead *head) {
    return (3 * (size_t)head->outputs + (size_t)head->dims) * sizeof(puf_f32);
}

static void sample(const PufHead *head, const float *outputs, const float *log_std,
                   const PufDecision *decision, void *workspace) {
    const size_t size = (size_t)head->outputs, dims = (size_t)head->dims;
    float *padded = (float *)workspace + PUF_LANES * size, *actions = padded + PUF_LANES * size;
    uint8_t *masks = (uint8_t *)(actions + PUF_LANES * dims);
    const Distribution d = {head, workspace, log_std, masks};
    memset(workspace, 0, sample_workspace_bytes(head));
    for (size_t row = 0; row < (size_t)decision->rows; row += PUF_LANES) {
        const size_t rows = (size_t)smaller(PUF_LANES, decision->rows - (int)row);
        memcpy(padded, outputs + row * size, rows * size * sizeof(float));
        if (head->masked) memcpy(masks, decision->masks + row * size, rows * size);
        load_group(padded, size, d.outputs);
        normalize(d);
        sample_actions(d, *decision->draw, (int)row, actions);
        const puf_f32 log_probs = log_probability(d, actions);
        memcpy((float *)decision->actions + row * dims, actions, rows * dims * sizeof(float));
        memcpy(decision->log_probs + row, &log_probs, rows * sizeof(float));
    }
}

#endif
