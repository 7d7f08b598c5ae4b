// What a loss sees: one group of rows, at the network's outputs.
#ifndef PUFFER_LOSSES_GROUP_H
#define PUFFER_LOSSES_GROUP_H

#include "loss.h"
#include "nn/workspace.h"

typedef struct {
    Group steps, observations;  // the rows' places in the source's arrays of each length
    puf_i32 active;             // the lanes that hold a row
    Distribution policy;
    puf_f32 value;
    // The loss adds to these:
    HeadGradient policy_gradient;
    puf_f32 *value_gradient, *sums;
    float *actions;  // [PUF_LANES][dims] scratch
} LossGroup;

static void add_to_sum(const LossGroup *group, int sum, puf_f32 term) {
    group->sums[sum] += puf_where(group->active, term);
}

#endif
