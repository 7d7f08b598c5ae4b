// A box: a Gaussian around its output, whose log std is a weight of its own.
#ifndef PUFFER_NN_HEADS_BOX_H
#define PUFFER_NN_HEADS_BOX_H

#include "kind.h"

static puf_f32 sample_box(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows) {
    const int output = d->actor->firsts[dim];
    if (draw->noise == PUF_GREEDY || draw->noise == PUF_STEADY) return d->outputs[output];
    const puf_f32 std = puf_exp(puf_splat(d->log_std[output - d->actor->logits]));
    return d->outputs[output] + std * draw_normal(*draw, rows, dim);
}

static puf_f32 box_log_probability(const Distribution *d, int dim, puf_f32 action) {
    const int output = d->actor->firsts[dim];
    const float log_std = d->log_std[output - d->actor->logits];
    const puf_f32 z = (action - d->outputs[output]) * puf_exp(puf_splat(-log_std));
    return -(.5f * z * z + (log_std + HALF_LOG_TAU));
}

static puf_f32 differentiate_box(const Distribution *d, int dim, puf_f32 action,
                                 const Slopes *slopes) {
    const int output = d->actor->firsts[dim], box = output - d->actor->logits;
    const puf_f32 precision = puf_exp(puf_splat(-d->log_std[box]));
    const puf_f32 z = puf_where(d->active, (action - d->outputs[output]) * precision);
    d->gradient[output] += slopes->log_prob * z * precision;
    d->log_std_gradient[box] += puf_sum(slopes->log_prob * (z * z - 1) + slopes->entropy);
    return puf_splat(d->log_std[box] + HALF_LOG_TAU + .5f);
}

// A teacher jumps between targets, and a mean between two hits neither. So the mean also follows a
// Cauchy loss of this width, in stds, which seeks the likeliest. The cost that is given omits it.
#define MODE_WIDTH (1.f / 8)

// Adds to the mean's gradient. Gives the teacher's mean squared distance from it, in stds.
PUF_INLINE puf_f32 follow_teacher(const Distribution *d, int output, puf_f32 log_std,
                                  const Teacher *teacher) {
    const puf_f32 precision = puf_exp(-log_std);
    const puf_f32 z = puf_where(d->active, (d->outputs[output] - teacher->target) * precision);
    d->gradient[output] +=
        teacher->weight * z * precision * (1 + 1 / (MODE_WIDTH * MODE_WIDTH + z * z));
    return z * z + teacher->std * teacher->std * precision * precision;
}

static puf_f32 imitate_box(const Distribution *d, int dim, const Teacher *teacher) {
    const int output = d->actor->firsts[dim], box = output - d->actor->logits;
    const puf_f32 squares = follow_teacher(d, output, puf_splat(d->log_std[box]), teacher);
    d->log_std_gradient[box] += puf_sum(teacher->weight * (1 - squares));
    return .5f * squares + (d->log_std[box] + HALF_LOG_TAU);
}

static const ActionKind BOX = {sample_box, box_log_probability, differentiate_box, imitate_box};

#endif
