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

// These three add to one dimension's gradient, and give its cross-entropy.

static puf_f32 imitate_choice(const LossGroup *group, int first, int size, puf_i32 target,
                              float smoothing, puf_f32 weight) {
    const Distribution d = group->policy;
    puf_f32 count = {0}, cost = {0};
    for (int i = first; i < first + size; i++) count += if_allowed(d, i, puf_splat(1));
    const puf_f32 share = smoothing / puf_max(count, puf_splat(1));
    for (int i = first; i < first + size; i++) {
        const puf_f32 wanted = share + puf_where(target == i - first, puf_splat(1 - smoothing));
        cost -= if_allowed(d, i, wanted * d.log_probs[i]);
        group->gradient.outputs[i] += if_allowed(d, i, weight * (d.probabilities[i] - wanted));
    }
    return cost;
}

static puf_f32 imitate_number(const LossGroup *group, int output, puf_f32 target, float spread,
                              puf_f32 weight) {
    const Distribution d = group->policy;
    const int box = output - d.actor->logits;
    const puf_f32 precision = puf_exp(puf_splat(-d.log_std[box]));
    const puf_f32 z = puf_where(group->active, (d.numbers[output] - target) * precision);
    const puf_f32 squares = z * z + spread * spread * precision * precision;
    group->gradient.outputs[output] += weight * z * precision;
    group->gradient.log_std[box] += puf_sum(weight * (1 - squares));
    return .5f * squares + (d.log_std[box] + HALF_LOG_TAU);
}

// The teacher's angle is a wrapped Cauchy too, whose mean cosine from the target is 1 - spread.
static puf_f32 imitate_angle(const LossGroup *group, int first, puf_f32 target, float spread,
                             puf_f32 weight) {
    const Aim v = aim_of(group->policy.numbers + first);
    const InverseDensity inverse = inverse_density(v, target);
    const float near = 1 - spread, blur = .5f * spread * spread;
    const puf_f32 size = near * inverse.size + blur * v.s + (spread - blur), pull = weight / size;
    puf_f32 *gradient = group->gradient.outputs + first;
    gradient[0] += puf_where(group->active, pull * (near * inverse.x + blur * v.x / v.s));
    gradient[1] += puf_where(group->active, pull * (near * inverse.y + blur * v.y / v.s));
    return puf_log(size) + LOG_TAU;
}

static void differentiate_imitation(const PufLoss *loss, const LossGroup *group) {
    ImitationArrays arrays;
    ImitationNumbers own;
    memcpy(&arrays, loss->arrays, sizeof arrays), memcpy(&own, loss->numbers, sizeof own);
    const PufActor *actor = group->policy.actor;
    const puf_f32 row_weight = load_lanes(group->steps, arrays.row_weights);
    const puf_f32 weight = own.weight * row_weight;
    gather_group(group->steps, arrays.targets, (size_t)actor->dims, group->actions);
    puf_f32 cost = {0};
    for (int dim = 0; dim < actor->dims; dim++) {
        const puf_f32 target = load_column(group->actions + dim, (size_t)actor->dims);
        const int first = actor->firsts[dim];
        if (actor->types[dim] == PUF_DISCRETE) {
            cost += imitate_choice(group, first, actor->sizes[dim], as_choice(actor, target),
                                   own.smoothing, weight);
        } else if (actor->types[dim] == PUF_BOX) {
            cost += imitate_number(group, first, target, own.spread, weight);
        } else {
            cost += imitate_angle(group, first, target, own.spread, weight);
        }
    }
    add_to_sum(group, 0, row_weight * cost);
}

#endif
