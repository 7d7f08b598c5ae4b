// PPO's loss (Schulman et al., 2017). PpoLoss, in Python, describes its arguments.
#ifndef PUFFER_LOSSES_PPO_H
#define PUFFER_LOSSES_PPO_H

#include "group.h"

typedef struct {
    const float *actions, *log_probs, *values, *advantages, *importance;
} PpoArrays;

typedef struct {
    float advantage_shift, advantage_scale, clip, value_clip, value_coef, entropy_coef;
    float overshoot_coef;
} PpoNumbers;

enum { PPO_POLICY, PPO_VALUE, PPO_ENTROPY, PPO_KL, PPO_CLIPPED };

// Gives the loss's slope in the log-probability.
static puf_f32 ppo_policy_slope(const LossGroup *group, float clip, puf_f32 cost,
                                puf_f32 log_ratio) {
    const puf_f32 ratio = puf_exp(log_ratio);
    const puf_f32 plain = cost * ratio, clipped = cost * puf_clamp(ratio, 1 - clip, 1 + clip);
    add_to_sum(group, PPO_POLICY, puf_max(plain, clipped));
    add_to_sum(group, PPO_KL, ratio - 1 - log_ratio);
    add_to_sum(group, PPO_CLIPPED, puf_where(puf_abs(ratio - 1) > clip, puf_splat(1)));
    return puf_where(group->policy->active & ~(plain < clipped), plain);
}

// Gives the loss's slope in the value, which has changed by so much since the rollout.
static puf_f32 ppo_value_slope(const LossGroup *group, const PpoNumbers *ppo, puf_f32 advantage,
                               puf_f32 change) {
    const puf_f32 error = change - advantage;
    const puf_f32 clipped_error = puf_clamp(change, -ppo->value_clip, ppo->value_clip) - advantage;
    const puf_f32 plain = error * error, clipped = clipped_error * clipped_error;
    add_to_sum(group, PPO_VALUE, .5f * puf_max(plain, clipped));
    return puf_where(~(plain < clipped), ppo->value_coef * error);
}

static void pull_means_into_box(const Distribution *d, float coef) {
    for (int dim = 0; dim < d->actor->dims; dim++) {
        if (d->actor->types[dim] != PUF_BOX) continue;
        const puf_f32 mean = d->outputs[d->actor->firsts[dim]];
        d->gradient[d->actor->firsts[dim]] += coef * (mean - puf_clamp(mean, -1, 1));
    }
}

static void differentiate_ppo(const PufLoss *loss, const LossGroup *group) {
    PpoArrays arrays;
    PpoNumbers ppo;
    memcpy(&arrays, loss->arrays, sizeof arrays), memcpy(&ppo, loss->numbers, sizeof ppo);
    const Distribution *d = group->policy;
    const puf_f32 advantage = load_lanes(group->steps, arrays.advantages);
    puf_f32 cost = (ppo.advantage_shift - advantage) * ppo.advantage_scale;
    if (arrays.importance) cost *= load_lanes(group->steps, arrays.importance);
    gather_group(group->steps, arrays.actions, (size_t)d->actor->dims, group->actions);
    const puf_f32 log_ratio =
        log_probability(d, group->actions) - load_lanes(group->steps, arrays.log_probs);
    const Slopes slopes = {ppo_policy_slope(group, ppo.clip, cost, log_ratio),
                           puf_where(d->active, puf_splat(-ppo.entropy_coef))};
    add_to_sum(group, PPO_ENTROPY, differentiate(d, group->actions, &slopes));
    if (ppo.overshoot_coef) pull_means_into_box(d, ppo.overshoot_coef);
    const PufHead critic = loss->heads[1];
    const puf_f32 change =
        output_of(group, critic, 0) - load_lanes(group->observations, arrays.values);
    add_gradient_at(group, critic, 0, ppo_value_slope(group, &ppo, advantage, change));
}

#endif
