// PPO's loss (Schulman et al., 2017) and its gradient, at a tile's outputs.
#ifndef PUFFER_LOSSES_PPO_H
#define PUFFER_LOSSES_PPO_H

#include "nn/kernels.h"
#include "nn/workspace.h"

typedef struct {
    const PufRollout *rollout;
    const PufObjective *objective;
    NetworkPass pass;
    Workspace space;
    // The present tile's rows, in arrays of `horizon` steps; its places are in those with one more.
    size_t acted[PUF_MOST_TILE_ROWS];
    puf_f32 sums[PUF_LOSS_SUMS];
} Loss;

static void add_to_sum(Loss *loss, int sum, puf_i32 active, puf_f32 term) {
    loss->sums[sum] += puf_where(active, term);
}

// Gives the loss's slope in the log-probability.
static puf_f32 policy_loss(Loss *loss, Group acted, puf_i32 active, puf_f32 advantage,
                           puf_f32 log_prob) {
    const PufObjective *objective = loss->objective;
    const puf_f32 log_ratio = log_prob - load_lanes(acted, loss->rollout->log_probs);
    const puf_f32 ratio = puf_exp(log_ratio);
    puf_f32 cost = (objective->advantage_shift - advantage) * objective->advantage_scale;
    if (objective->importance) cost *= load_lanes(acted, objective->importance);
    const puf_f32 plain = cost * ratio;
    const puf_f32 clipped = cost * puf_clamp(ratio, 1 - objective->clip, 1 + objective->clip);
    add_to_sum(loss, PUF_SUM_POLICY, active, puf_max(plain, clipped));
    add_to_sum(loss, PUF_SUM_KL, active, ratio - 1 - log_ratio);
    add_to_sum(loss, PUF_SUM_CLIPPED, active & (puf_abs(ratio - 1) > objective->clip),
               puf_splat(1));
    return puf_where(active & ~(plain < clipped), plain);
}

// Gives the loss's slope in the value, which has changed by so much since the rollout.
static puf_f32 value_loss(Loss *loss, puf_i32 active, puf_f32 advantage, puf_f32 change) {
    const float limit = loss->objective->value_clip;
    const puf_f32 error = change - advantage;
    const puf_f32 clipped_error = puf_clamp(change, -limit, limit) - advantage;
    const puf_f32 plain = error * error, clipped = clipped_error * clipped_error;
    add_to_sum(loss, PUF_SUM_VALUE, active, .5f * puf_max(plain, clipped));
    return puf_where(active & ~(plain < clipped), loss->objective->value_coef * error);
}

// Replaces the outputs of the group that starts at `first` by their gradient.
static void differentiate_loss(Loss *loss, Tile *tile, size_t first) {
    const PufNetwork *net = loss->pass.net;
    const PufRollout *rollout = loss->rollout;
    const Group acted = group_at(loss->acted, first, tile->rows);
    const Group seen = {
        tile->places + first, acted.count,
        acted.adjacent &&
            tile->places[first + PUF_LANES - 1] - tile->places[first] == PUF_LANES - 1};
    const puf_i32 active = puf_lane_numbers() < (int)acted.count;
    const puf_f32 advantage = load_lanes(acted, loss->objective->advantages);
    const Distribution d =
        load_distribution(&loss->pass, &loss->space, tile, first, rollout->masks);
    float *actions = loss->space.actions, *log_std_gradient = loss->pass.gradient + net->log_std;
    gather_group(acted, rollout->actions, (size_t)net->head.dims, actions);
    const Slopes slopes = {policy_loss(loss, acted, active, advantage, log_probability(d, actions)),
                           puf_where(active, puf_splat(-loss->objective->entropy_coef))};
    add_to_sum(loss, PUF_SUM_ENTROPY, active,
               differentiate(d, actions, active, slopes, log_std_gradient));
    add_to_sum(loss, PUF_SUM_ROWS, active, puf_splat(1));

    const Rows outputs = from_column(outputs_of(net, tile), first);
    const size_t size = (size_t)net->head.outputs;
    for (size_t i = 0; i < size; i++) {
        puf_store(row_of(outputs, i), puf_where(active, d.outputs[i]));
    }
    const puf_f32 change = puf_load(row_of(outputs, size)) - load_lanes(seen, rollout->values);
    puf_store(row_of(outputs, size), value_loss(loss, active, advantage, change));
}

#endif
