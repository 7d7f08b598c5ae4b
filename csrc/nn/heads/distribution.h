// The distribution of a group's actions, whose dimensions are independent and each of one kind.
// Actions are [PUF_LANES][dims].
#ifndef PUFFER_NN_HEADS_DISTRIBUTION_H
#define PUFFER_NN_HEADS_DISTRIBUTION_H

#include "angle.h"
#include "box.h"
#include "choice.h"
#include "squashed.h"

PUF_INLINE const ActionKind *kind_of(const PufActor *actor, int dim) {
    if (actor->types[dim] == PUF_BOX) return actor->is_squashed ? &SQUASHED : &BOX;
    return actor->types[dim] == PUF_DISCRETE ? &CHOICE : &ANGLE;
}

PUF_INLINE puf_f32 action_in(const Distribution *d, const float *actions, int dim) {
    return load_column(actions + dim, (size_t)d->actor->dims);
}

// Comes first, once it has its outputs and masks.
static void normalize_choices(const Distribution *d) {
    for (int dim = 0; d->actor->logits && dim < d->actor->dims; dim++) {
        if (d->actor->types[dim] == PUF_DISCRETE) softmax(d, dim);
    }
}

// For those rows of the draw.
static void sample_actions(const Distribution *d, const PufDraw *draw, puf_u32 rows,
                           float *actions) {
    for (int dim = 0; dim < d->actor->dims; dim++) {
        const puf_f32 action = kind_of(d->actor, dim)->sample(d, dim, draw, rows);
        store_column(actions + dim, (size_t)d->actor->dims, action);
    }
}

// Of squashed actions it gives 0: nothing learns from them by their probability.
static puf_f32 log_probability(const Distribution *d, const float *actions) {
    puf_f32 total = {0};
    for (int dim = 0; !d->actor->is_squashed && dim < d->actor->dims; dim++) {
        total += kind_of(d->actor, dim)->log_probability(d, dim, action_in(d, actions, dim));
    }
    return total;
}

// Adds to the gradient, and gives the entropy.
static puf_f32 differentiate(const Distribution *d, const float *actions, const Slopes *slopes) {
    puf_f32 entropy = {0};
    for (int dim = 0; dim < d->actor->dims; dim++) {
        entropy +=
            kind_of(d->actor, dim)->differentiate(d, dim, action_in(d, actions, dim), slopes);
    }
    return entropy;
}

#endif
