// PPO's loss (Schulman et al., 2017) and its gradient, fused with both passes over each tile.
#ifndef PUFFER_NN_PPO_H
#define PUFFER_NN_PPO_H

#include "nn/policy.h"

typedef struct {
    const PufNetwork *net;
    const float *weights;
    const PufRollout *rollout;
    const PufObjective *objective;
    float *gradient;
    puf_f32 sums[PUF_LOSS_SUMS];
} Pass;

// A row's index in the rollout's arrays of `horizon` steps, and in those with one step more.
typedef struct {
    size_t acted, seen;
} Place;

static Place place_of(const PufRollout *rollout, int32_t strip) {
    const int32_t segment = strip / (rollout->horizon * (rollout->rows / PUF_STRIP_ROWS));
    const size_t row = (size_t)strip * PUF_STRIP_ROWS;
    return (Place){row, row + (size_t)segment * (size_t)rollout->rows};
}

static Place moved(Place place, size_t rows) {
    return (Place){place.acted + rows, place.seen + rows};
}

static Place group_place(const Place *strips, int group) {
    return moved(strips[group / STRIP_GROUPS], (size_t)(group % STRIP_GROUPS * PUF_LANES));
}

static void add_to_sum(Pass *pass, int sum, puf_i32 active, puf_f32 term) {
    pass->sums[sum] += puf_where(active, term);
}

// Gives the loss's slope in the log-probability.
static puf_f32 policy_loss(Pass *pass, Place at, puf_i32 active, puf_f32 log_prob) {
    const PufObjective *objective = pass->objective;
    const puf_f32 log_ratio = log_prob - puf_load(pass->rollout->log_probs + at.acted);
    const puf_f32 ratio = puf_exp(log_ratio);
    puf_f32 cost = (objective->advantage_shift - puf_load(objective->advantages + at.acted)) *
                   objective->advantage_scale;
    if (objective->importance) cost *= puf_load(objective->importance + at.acted);
    const puf_f32 plain = cost * ratio;
    const puf_f32 clipped = cost * puf_clamp(ratio, 1 - objective->clip, 1 + objective->clip);
    add_to_sum(pass, PUF_SUM_POLICY, active, puf_max(plain, clipped));
    add_to_sum(pass, PUF_SUM_KL, active, ratio - 1 - log_ratio);
    add_to_sum(pass, PUF_SUM_CLIPPED, active & (puf_abs(ratio - 1) > objective->clip),
               puf_splat(1));
    return puf_where(active & ~(plain < clipped), plain);
}

// Gives the loss's slope in the value.
static puf_f32 value_loss(Pass *pass, Place at, puf_i32 active, puf_f32 value) {
    const float limit = pass->objective->value_clip;
    const puf_f32 advantage = puf_load(pass->objective->advantages + at.acted);
    const puf_f32 change = value - puf_load(pass->rollout->values + at.seen);
    const puf_f32 error = change - advantage;
    const puf_f32 clipped_error = puf_clamp(change, -limit, limit) - advantage;
    const puf_f32 plain = error * error, clipped = clipped_error * clipped_error;
    add_to_sum(pass, PUF_SUM_VALUE, active, .5f * puf_max(plain, clipped));
    return puf_where(active & ~(plain < clipped), pass->objective->value_coef * error);
}

// Replaces a group's outputs by their gradient.
static void differentiate_loss(Pass *pass, const Tile *tile, int group, Place at) {
    const PufNetwork *net = pass->net;
    const puf_i32 active = tile->active[group];
    const Distribution d =
        distribution_at(net, pass->weights, tile, group, pass->rollout->masks, at.seen);
    const float *actions =
        (const float *)(const void *)pass->rollout->actions + at.acted * (size_t)net->head.dims;
    normalize(d);
    const Slopes slopes = {policy_loss(pass, at, active, log_probability(d, actions)),
                           puf_where(active, puf_splat(-pass->objective->entropy_coef))};
    add_to_sum(pass, PUF_SUM_ENTROPY, active,
               differentiate(d, actions, active, slopes, pass->gradient + log_std_offset(net)));
    add_to_sum(pass, PUF_SUM_ROWS, active, puf_splat(1));
    puf_f32 *value = &d.outputs[net->head.outputs];
    *value = value_loss(pass, at, active, *value);
}

// Leaves the tile ready for `backward`.
static Tile *forward_to_loss(Pass *pass, const Place *strips, int count, void *memory,
                             Carry state) {
    const PufRollout *rollout = pass->rollout;
    Tile *tile = place_tile(pass->net, memory, count * STRIP_GROUPS);
    for (int group = 0; group < tile->groups; group++) {
        const Place at = group_place(strips, group);
        load_input(pass->net, pass->weights, tile, group, rollout->obs, at.seen,
                   puf_load_flags(rollout->active + at.seen));
        if (!pass->net->recurrent) continue;
        tile->continues[group] = ~(puf_load_flags(rollout->terminated + at.acted) |
                                   puf_load_flags(rollout->truncated + at.acted));
    }
    forward(pass->net, pass->weights, tile, state);
    for (int group = 0; group < tile->groups; group++) {
        differentiate_loss(pass, tile, group, group_place(strips, group));
    }
    return tile;
}

// Shuffled strips defeat the hardware's prefetcher.
static void prefetch_strip(const Pass *pass, Place at) {
    const PufRollout *rollout = pass->rollout;
    const size_t row_bytes =
        (size_t)pass->net->obs_size * (pass->net->obs_type == PUF_UINT8 ? 1 : 4);
    for (size_t byte = 0; byte < PUF_STRIP_ROWS * row_bytes && byte < 512; byte += 64) {
        __builtin_prefetch(rollout->obs + at.seen * row_bytes + byte);
    }
    __builtin_prefetch(rollout->active + at.seen);
    __builtin_prefetch(rollout->values + at.seen);
    __builtin_prefetch(rollout->actions + at.acted * (size_t)pass->net->head.dims * 4);
    __builtin_prefetch(rollout->log_probs + at.acted);
    __builtin_prefetch(pass->objective->advantages + at.acted);
}

static void add_strips(Pass *pass, const int32_t *pieces, int count, void *workspace) {
    for (int first = 0; first < count; first += TILE_STRIPS) {
        const int taken = smaller(TILE_STRIPS, count - first);
        Place strips[TILE_STRIPS];
        for (int i = 0; i < taken; i++) strips[i] = place_of(pass->rollout, pieces[first + i]);
        Tile *tile = forward_to_loss(pass, strips, taken, workspace, (Carry){0});
        for (int i = first + taken; i < smaller(first + 2 * TILE_STRIPS, count); i++) {
            prefetch_strip(pass, place_of(pass->rollout, pieces[i]));
        }
        backward(pass->net, pass->weights, tile, (Carry){0}, pass->gradient);
    }
}

// Backpropagation through one strip's whole horizon.
static void add_sequence(Pass *pass, int32_t piece, void *workspace) {
    const PufNetwork *net = pass->net;
    const int horizon = pass->rollout->horizon;
    const size_t rows = (size_t)pass->rollout->rows, size = state_size(net);
    const Place start = place_of(pass->rollout, piece);
    const Carry carry = {workspace, STRIP_GROUPS};
    const size_t segment = start.acted / rows / (size_t)horizon, row = start.acted % rows;
    const float *initial = pass->rollout->initial_state + (segment * rows + row) * size;
    for (int group = 0; group < STRIP_GROUPS; group++) {
        load_group(initial + (size_t)group * PUF_LANES * size, size,
                   carry_at(net, carry, 0, group));
    }
    char *const first_tile = (char *)workspace + carry_bytes(net);
    char *tile = first_tile;
    for (int step = 0; step < horizon; step += TILE_STRIPS, tile += tile_bytes(net)) {
        Place strips[TILE_STRIPS];
        for (int i = 0; i < TILE_STRIPS; i++) strips[i] = moved(start, (size_t)(step + i) * rows);
        forward_to_loss(pass, strips, smaller(TILE_STRIPS, horizon - step), tile, carry);
    }
    memset(carry.values, 0, carry_bytes(net));
    while (tile != first_tile) {
        tile -= tile_bytes(net);
        backward(net, pass->weights, (Tile *)(void *)tile, carry, pass->gradient);
    }
}

static void add_gradient(const PufNetwork *net, const float *weights, const PufRollout *rollout,
                         const PufObjective *objective, const int32_t *pieces, int piece_count,
                         float *gradient, void *workspace) {
    Pass pass = {net, weights, rollout, objective, gradient, {{0}}};
    if (net->recurrent) {
        for (int i = 0; i < piece_count; i++) add_sequence(&pass, pieces[i], workspace);
    } else {
        add_strips(&pass, pieces, piece_count, workspace);
    }
    float *sums = gradient + parameter_count(net);
    for (int i = 0; i < PUF_LOSS_SUMS; i++) sums[i] += puf_sum(pass.sums[i]);
}

#endif
