// Toward a search's policy and value. SearchLoss, in Python, describes its arguments.
#ifndef PUFFER_LOSSES_SEARCH_H
#define PUFFER_LOSSES_SEARCH_H

#include "group.h"

typedef struct {
    const float *improved, *values, *advantages;
} SearchArrays;

enum { SEARCH_POLICY, SEARCH_VALUE, SEARCH_ENTROPY };

// The improved policy's chance of the choice that each lane has at a place.
PUF_INLINE puf_f32 wanted_at(const LossGroup *group, const float *improved, int place) {
    const size_t logits = (size_t)group->policy->actor->logits;
    const puf_i32 entries = entry_at(group->policy, place);
    puf_f32 wanted = {0};
    for (size_t lane = 0; lane < group->steps.count; lane++) {
        if (entries[lane] >= 0)
            wanted[lane] = improved[group->steps.places[lane] * logits + (size_t)entries[lane]];
    }
    return puf_where(group->policy->active, wanted);
}

static void differentiate_search(const PufLoss *loss, const LossGroup *group) {
    SearchArrays arrays;
    memcpy(&arrays, loss->arrays, sizeof arrays);
    const Distribution *d = group->policy;
    puf_f32 cost = {0}, entropy = {0};
    for (int dim = 0; dim < d->actor->dims; dim++) {
        const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
        for (int i = first; i < end; i++) {
            const puf_f32 wanted = if_held(d->outputs[i], wanted_at(group, arrays.improved, i));
            cost -= if_allowed(d, i, wanted * d->outputs[i]);
            entropy -= d->probabilities[i] * d->outputs[i];
            d->gradient[i] += if_allowed(d, i, d->probabilities[i] - wanted);
        }
    }
    const PufHead critic = loss->heads[1];
    const puf_f32 error = output_of(group, critic, 0) -
                          load_lanes(group->observations, arrays.values) -
                          load_lanes(group->steps, arrays.advantages);
    add_gradient_at(group, critic, 0, loss->numbers[0] * error);
    add_to_sum(group, SEARCH_POLICY, cost);
    add_to_sum(group, SEARCH_VALUE, .5f * error * error);
    add_to_sum(group, SEARCH_ENTROPY, entropy);
}

#endif
