// Cross-entropy with a teacher. ImitationLoss, in Python, describes its arguments.
#ifndef PUFFER_LOSSES_IMITATION_H
#define PUFFER_LOSSES_IMITATION_H

#include "group.h"

typedef struct {
    const float *targets, *row_weights;
} ImitationArrays;

typedef struct {
    float weight, smoothing, spread;
} ImitationNumbers;

// These two replace one dimension's outputs by their gradient, and give its cross-entropy.

static puf_f32 imitate_choice(Distribution d, int first, int size, puf_i32 target, float smoothing,
                              puf_f32 weight) {
    puf_f32 count = {0}, cost = {0};
    for (int i = 0; i < size; i++) {
        count += d.head->masked ? puf_where(is_allowed(d, first + i), puf_splat(1)) : puf_splat(1);
    }
    const puf_f32 share = smoothing / puf_max(count, puf_splat(1));
    for (int i = 0; i < size; i++) {
        const puf_i32 allowed = d.head->masked ? is_allowed(d, first + i) : puf_splat_int(-1);
        const puf_f32 log_prob = d.outputs[first + i];
        const puf_f32 wanted = share + puf_where(target == i, puf_splat(1 - smoothing));
        cost -= puf_where(allowed, wanted * log_prob);
        d.outputs[first + i] = puf_where(allowed, weight * (probability(log_prob) - wanted));
    }
    return cost;
}

static puf_f32 imitate_number(const LossGroup *group, int dim, puf_f32 target, float spread,
                              puf_f32 weight) {
    const Distribution d = group->policy;
    const puf_f32 precision = puf_exp(puf_splat(-d.log_std[dim]));
    const puf_f32 z = puf_where(group->active, (d.outputs[dim] - target) * precision);
    const puf_f32 squares = z * z + spread * spread * precision * precision;
    d.outputs[dim] = weight * z * precision;
    group->log_std_gradient[dim] += puf_sum(weight * (1 - squares));
    return .5f * squares + (d.log_std[dim] + HALF_LOG_TAU);
}

static void differentiate_imitation(const PufLoss *loss, const LossGroup *group) {
    ImitationArrays arrays;
    ImitationNumbers own;
    memcpy(&arrays, loss->arrays, sizeof arrays), memcpy(&own, loss->numbers, sizeof own);
    const PufHead *head = group->policy.head;
    const puf_f32 row_weight = load_lanes(group->steps, arrays.row_weights);
    const puf_f32 weight = own.weight * row_weight;
    gather_group(group->steps, arrays.targets, (size_t)head->dims, group->actions);
    puf_f32 cost = {0};
    for (int dim = 0, first = 0; dim < head->dims; first += head->sizes[dim++]) {
        const puf_f32 target = load_column(group->actions + dim, (size_t)head->dims);
        cost += head->continuous ? imitate_number(group, dim, target, own.spread, weight)
                                 : imitate_choice(group->policy, first, head->sizes[dim],
                                                  (puf_i32)target, own.smoothing, weight);
    }
    add_to_sum(group, 0, row_weight * cost);
    *group->value = puf_splat(0);
}

#endif
