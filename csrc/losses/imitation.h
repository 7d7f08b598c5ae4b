// Cross-entropy with a teacher. ImitationLoss, in Python, describes its arguments.
#ifndef PUFFER_LOSSES_IMITATION_H
#define PUFFER_LOSSES_IMITATION_H

#include "group.h"

typedef struct {
    const float *targets, *row_weights;
} ImitationArrays;

typedef struct {
    float weight, smoothing, std;
} ImitationNumbers;

static void differentiate_imitation(const PufLoss *loss, const LossGroup *group) {
    ImitationArrays arrays;
    ImitationNumbers own;
    memcpy(&arrays, loss->arrays, sizeof arrays), memcpy(&own, loss->numbers, sizeof own);
    const Distribution *d = group->policy;
    const puf_f32 row_weight = load_lanes(group->steps, arrays.row_weights);
    Teacher teacher = {.weight = own.weight * row_weight, own.smoothing, own.std};
    gather_group(group->steps, arrays.targets, (size_t)d->actor->dims, group->actions);
    puf_f32 cost = {0};
    for (int dim = 0; dim < d->actor->dims; dim++) {
        teacher.target = action_in(d, group->actions, dim);
        cost += kind_of(d->actor, dim)->imitate(d, dim, &teacher);
    }
    add_to_sum(group, 0, row_weight * cost);
}

#endif
