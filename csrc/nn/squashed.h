// A box action as the tanh of a Gaussian, whose spread the network gives beside its mean.
#ifndef PUFFER_NN_SQUASHED_H
#define PUFFER_NN_SQUASHED_H

#include "activations.h"

#define HALF_LOG_TAU 0.918938533f
#define LEAST_LOG_SPREAD (-10.f)
#define MOST_LOG_SPREAD 2.f

typedef struct {
    puf_f32 action, log_prob;
    puf_f32 slope;   // of the tanh
    puf_f32 offset;  // from the mean, before the tanh
} Squashed;

// `noise` is a standard normal draw.
PUF_INLINE Squashed squash(puf_f32 mean, puf_f32 log_spread, puf_f32 noise) {
    log_spread = puf_clamp(log_spread, LEAST_LOG_SPREAD, MOST_LOG_SPREAD);
    const puf_f32 offset = puf_exp(log_spread) * noise, size = puf_abs(mean + offset);
    // From exp(-2 |x|), the slope and its logarithm stay exact where the tanh rounds to 1.
    const puf_f32 small = puf_exp(-2 * size), half = 1 / (1 + small);
    const puf_f32 log_slope = 2 * (0.693147181f - size - puf_log(1 + small));
    const puf_f32 height = (1 - small) * half + 0 * size;  // the last keeps a NaN
    return (Squashed){
        .action = puf_select(mean + offset < 0, -height, height),
        .log_prob = -.5f * noise * noise - log_spread - HALF_LOG_TAU - log_slope,
        .slope = 4 * small * half * half,
        .offset = offset,
    };
}

#endif
