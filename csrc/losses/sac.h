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
    const size_t dims = (size_t)group->policy.actor->dims;
    const float temperature = loss->numbers[0];
    const puf_f32 *means = group->policy.numbers, *log_spreads = means + dims;
    puf_f32 noise[PUF_MAX_ACTION_DIMS], gains[PUF_MAX_ACTION_DIMS];
    gather_group(group->steps, loss->arrays[0], dims, group->actions);
    load_group(group->actions, dims, noise);
    gather_group(group->steps, loss->arrays[1], dims, group->actions);
    load_group(group->actions, dims, gains);
    for (size_t dim = 0; dim < dims; dim++) {
        const Squashed s = squash(means[dim], log_spreads[dim], noise[dim]);
        const puf_f32 pull = 2 * temperature * s.action - gains[dim] * s.slope;
        const puf_i32 is_clamped =
            (log_spreads[dim] < LEAST_LOG_SPREAD) | (log_spreads[dim] > MOST_LOG_SPREAD);
        group->gradient.outputs[dim] += pull;
        group->gradient.outputs[dims + dim] +=
            puf_where(~is_clamped, pull * s.offset - temperature);
        add_to_sum(group, ACTOR_ENTROPY, -s.log_prob);
    }
}

#endif
