// What a loss sees: one group of rows, at the network's outputs.
#ifndef PUFFER_LOSSES_GROUP_H
#define PUFFER_LOSSES_GROUP_H

#include "loss.h"
#include "nn/workspace.h"

typedef struct {
    Group steps, observations;   // the rows' places in the source's arrays of each length
    Rows outputs;                // [outputs] as the network gave them
    const Distribution *policy;  // of the actor's. Its gradient has room for every head's
    puf_f32 *sums;               // the loss adds to its own
    float *actions;              // [PUF_LANES][dims] scratch
} LossGroup;

PUF_INLINE puf_f32 output_of(const LossGroup *group, PufHead head, int index) {
    return puf_load(row_of(group->outputs, (size_t)(head.first + index)));
}

PUF_INLINE void add_gradient_at(const LossGroup *group, PufHead head, int index, puf_f32 term) {
    group->policy->gradient[head.first + index] += term;
}

static void add_to_sum(const LossGroup *group, int sum, puf_f32 term) {
    group->sums[sum] += puf_where(group->policy->active, term);
}

#endif
