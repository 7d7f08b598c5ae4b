// SAC's two losses (Haarnoja et al., 2018). Their classes in Python describe the arguments. A
// group's rows follow each other, and each array has room for whole strips.
#ifndef PUFFER_LOSSES_SAC_H
#define PUFFER_LOSSES_SAC_H

#include "group.h"

enum { CRITIC_ERROR, CRITIC_ESTIMATE };
enum { BOX_ENTROPY, CHOICE_ENTROPY, UNIFORM_ENTROPY };

// A twin's value is its last output, and one more for the entry that each choice took.
static void differentiate_twin_error(const PufLoss *loss, const LossGroup *group) {
    const size_t choices = (size_t)loss->numbers[0], lanes = group->steps.count;
    const int32_t *entries = (const int32_t *)loss->arrays[1] + group->steps.places[0] * choices;
    const puf_f32 target = load_lanes(group->steps, loss->arrays[0]);
    puf_f32 values[2];
    for (int twin = 0; twin < 2; twin++) {
        const PufHead head = loss->heads[twin];
        puf_f32 value = output_of(group, head, head.size - 1);
        for (size_t i = 0; i < lanes * choices; i++)
            value[i / choices] +=
                row_of(group->outputs, (size_t)(head.first + entries[i]))[i / choices];
        const puf_f32 error = (values[twin] = value) - target;
        add_to_sum(group, CRITIC_ERROR, .5f * error * error);
        add_gradient_at(group, head, head.size - 1, error);
        for (size_t i = 0; i < lanes * choices; i++)
            group->policy->gradient[head.first + entries[i]][i / choices] += error[i / choices];
    }
    add_to_sum(group, CRITIC_ESTIMATE, puf_min(values[0], values[1]));
}

// Of the expectation of temperature * log_prob - value. `values` has the group's first row.
static void differentiate_soft_choice(const LossGroup *group, int dim, const float *values,
                                      float temperature) {
    const Distribution *d = group->policy;
    const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
    puf_f32 cost = {0}, entropy = {0}, count = {0};
    for (int i = first; i < end; i++) {
        const puf_f32 value = load_column(values + i, (size_t)d->actor->logits);
        cost += d->probabilities[i] * (temperature * d->outputs[i] - value);
        entropy -= d->probabilities[i] * d->outputs[i];
        count += if_held(d->outputs[i], puf_splat(1));
    }
    for (int i = first; i < end; i++) {
        const puf_f32 value = load_column(values + i, (size_t)d->actor->logits);
        const puf_f32 excess = temperature * d->outputs[i] - value - cost;
        d->gradient[i] += if_allowed(d, i, d->probabilities[i] * excess);
    }
    add_to_sum(group, CHOICE_ENTROPY, entropy);
    add_to_sum(group, UNIFORM_ENTROPY, puf_log(puf_max(count, puf_splat(1))));
}

static void differentiate_soft_policy(const PufLoss *loss, const LossGroup *group) {
    const PufActor *actor = group->policy->actor;
    const size_t dims = (size_t)actor->dims, row = group->steps.places[0];
    const float *values = (const float *)loss->arrays[2] + row * (size_t)actor->logits;
    puf_f32 noise[PUF_MAX_ACTION_DIMS], action_gradient[PUF_MAX_ACTION_DIMS];
    load_group((const float *)loss->arrays[0] + row * dims, dims, noise);
    load_group((const float *)loss->arrays[1] + row * dims, dims, action_gradient);
    for (int dim = 0; dim < actor->dims; dim++) {
        if (actor->types[dim] == PUF_DISCRETE) {
            differentiate_soft_choice(group, dim, values, loss->numbers[1]);
            continue;
        }
        const puf_f32 log_prob = differentiate_squashed(group->policy, dim, noise[dim],
                                                        action_gradient[dim], loss->numbers[0]);
        add_to_sum(group, BOX_ENTROPY, -log_prob);
    }
}

#endif
