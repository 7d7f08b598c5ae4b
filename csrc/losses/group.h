// What a loss sees: one group of rows, at the network's outputs.
#ifndef PUFFER_LOSSES_GROUP_H
#define PUFFER_LOSSES_GROUP_H

#include "loss.h"
#include "nn/workspace.h"

typedef struct {
    Group steps, observations;  // the rows' places in the source's arrays of each length
    puf_i32 active;             // the lanes that hold a row
    Rows outputs;               // [outputs] as the network gave them
    Distribution policy;        // of the actor's
    // The loss adds to these:
    HeadGradient gradient;
    puf_f32 *sums;
    float *actions;  // [PUF_LANES][dims] scratch
} LossGroup;

PUF_INLINE puf_f32 output_of(const LossGroup *group, PufHead head, int index) {
    return puf_load(row_of(group->outputs, (size_t)(head.first + index)));
}

PUF_INLINE void add_gradient_at(const LossGroup *group, PufHead head, int index, puf_f32 term) {
    group->gradient.outputs[head.first + index] += term;
}

static void add_to_sum(const LossGroup *group, int sum, puf_f32 term) {
    group->sums[sum] += puf_where(group->active, term);
}

#endif
