// SAC's two losses (Haarnoja et al., 2018). Their classes in Python describe the arguments.
#ifndef PUFFER_LOSSES_SAC_H
#define PUFFER_LOSSES_SAC_H

#include "group.h"

enum { CRITIC_ERROR, CRITIC_ESTIMATE };
enum { ACTOR_ENTROPY };

static void differentiate_twin_error(const PufLoss *loss, const LossGroup *group) {
    const puf_f32 target = load_lanes(group->steps, loss->arrays[0]);
    const puf_f32 one = output_of(group, loss->heads[0], 0),
                  other = output_of(group, loss->heads[1], 0);
    const puf_f32 first = one - target, second = other - target;
    add_to_sum(group, CRITIC_ERROR, .5f * (first * first + second * second));
    add_to_sum(group, CRITIC_ESTIMATE, puf_min(one, other));
    add_gradient_at(group, loss->heads[0], 0, first);
    add_gradient_at(group, loss->heads[1], 0, second);
}

static void differentiate_soft_policy(const PufLoss *loss, const LossGroup *group) {
    const size_t dims = (size_t)group->policy->actor->dims;
    puf_f32 noise[PUF_MAX_ACTION_DIMS], action_gradient[PUF_MAX_ACTION_DIMS];
    gather_group(group->steps, loss->arrays[0], dims, group->actions);
    load_group(group->actions, dims, noise);
    gather_group(group->steps, loss->arrays[1], dims, group->actions);
    load_group(group->actions, dims, action_gradient);
    for (int dim = 0; dim < (int)dims; dim++) {
        const puf_f32 log_prob = differentiate_squashed(group->policy, dim, noise[dim],
                                                        action_gradient[dim], loss->numbers[0]);
        add_to_sum(group, ACTOR_ENTROPY, -log_prob);
    }
}

#endif
