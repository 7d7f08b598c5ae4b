// A box action as the tanh of a Gaussian, whose std the network gives beside its mean.
#ifndef PUFFER_NN_HEADS_SQUASHED_H
#define PUFFER_NN_HEADS_SQUASHED_H

#include "box.h"

#define LEAST_LOG_STD (-10.f)
#define MOST_LOG_STD 2.f

enum { DRIFT_OCTAVES = 6 };

typedef struct {
    puf_f32 action, log_prob;
    puf_f32 slope;   // of the tanh
    puf_f32 offset;  // from the mean, before the tanh
} Squashed;

// `noise` is a standard normal draw.
PUF_INLINE Squashed squash(puf_f32 mean, puf_f32 log_std, puf_f32 noise) {
    log_std = puf_clamp(log_std, LEAST_LOG_STD, MOST_LOG_STD);
    const puf_f32 offset = puf_exp(log_std) * noise, size = puf_abs(mean + offset);
    // From exp(-2 |x|), the slope and its logarithm stay exact where the tanh rounds to 1.
    const puf_f32 small = puf_exp(-2 * size), half = 1 / (1 + small);
    const puf_f32 log_slope = 2 * (0.693147181f - size - puf_log(1 + small));
    const puf_f32 height = (1 - small) * half + 0 * size;  // the last keeps a NaN
    return (Squashed){
        .action = puf_select(mean + offset < 0, -height, height),
        .log_prob = -.5f * noise * noise - log_std - HALF_LOG_TAU - log_slope,
        .slope = 4 * small * half * half,
        .offset = offset,
    };
}

// Drifting noise is pink (Eberhard et al., 2023): the sum of draws that are held for 1, 2, 4 and
// more steps. Each step alone is distributed as a fresh draw is.
static puf_f32 sample_squashed(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows) {
    const int octaves = draw->noise == PUF_DRIFTING ? DRIFT_OCTAVES : 0;
    puf_f32 sum = {0};
    PufDraw own = *draw;
    for (int octave = 0; draw->noise != PUF_GREEDY && octave <= octaves; octave++, own.step /= 2) {
        sum += draw_normal(own, rows, dim), own.seed = puf_mix64(own.seed + 1);
    }
    const puf_f32 noise = sum / sqrtf((float)(octaves + 1));
    const puf_f32 log_std = d->outputs[puf_log_std_of(d->actor, dim)];
    return squash(d->outputs[d->actor->firsts[dim]], log_std, noise).action;
}

// Adds the gradient of temperature * log_prob - action_gradient * action, at the action that the
// noise gives. Gives its log-probability.
PUF_INLINE puf_f32 differentiate_squashed(const Distribution *d, int dim, puf_f32 noise,
                                          puf_f32 action_gradient, float temperature) {
    const int mean = d->actor->firsts[dim], spread = puf_log_std_of(d->actor, dim);
    const puf_f32 log_std = d->outputs[spread];
    const Squashed s = squash(d->outputs[mean], log_std, noise);
    const puf_f32 pull = 2 * temperature * s.action - action_gradient * s.slope;
    const puf_i32 is_clamped = (log_std < LEAST_LOG_STD) | (log_std > MOST_LOG_STD);
    d->gradient[mean] += pull;
    d->gradient[spread] += puf_where(~is_clamped, pull * s.offset - temperature);
    return s.log_prob;
}

// The teacher's target is from before the tanh. Its gradient also brings back a clamped log std.
static puf_f32 imitate_squashed(const Distribution *d, int dim, const Teacher *teacher) {
    const int spread = puf_log_std_of(d->actor, dim);
    const puf_f32 log_std = puf_clamp(d->outputs[spread], LEAST_LOG_STD, MOST_LOG_STD);
    const puf_f32 squares = follow_teacher(d, d->actor->firsts[dim], log_std, teacher);
    d->gradient[spread] += teacher->weight * (1 - squares);
    return .5f * squares + (log_std + HALF_LOG_TAU);
}

static const ActionKind SQUASHED = {.sample = sample_squashed, .imitate = imitate_squashed};

#endif
