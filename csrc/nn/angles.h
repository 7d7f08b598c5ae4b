// An angle's distribution: the wrapped Cauchy, from two outputs v. Its likeliest direction is v's,
// and its half-width is about 1 / |v| radians; at v = 0 it is uniform. With s = sqrt(1 + |v|^2),
// the density in the direction u is 1 / (2 pi (s - v . u)). Actions are in half turns, -1 to 1.
#ifndef PUFFER_NN_ANGLES_H
#define PUFFER_NN_ANGLES_H

#include "lanes.h"

#define HALF_TURN 3.14159265f
#define LOG_TAU 1.837877066f

typedef struct {
    puf_f32 x, y, s;
} Aim;

PUF_INLINE Aim aim_of(const puf_f32 *outputs) {
    const puf_f32 x = outputs[0], y = outputs[1];
    return (Aim){x, y, puf_sqrt(1 + x * x + y * y)};
}

// s - v . u, which is 1 / (2 pi) over the density, and its slopes in v.
typedef struct {
    puf_f32 size, x, y;
} InverseDensity;

static InverseDensity inverse_density(Aim v, puf_f32 action) {
    puf_f32 sine, cosine;
    puf_sincos(HALF_TURN * action, &sine, &cosine);
    const puf_f32 along = v.x * cosine + v.y * sine, across = v.x * sine - v.y * cosine;
    const puf_f32 sum = v.s + puf_abs(along);  // a difference would lose a sharp aim's digits
    const puf_f32 size = puf_select(along > 0, (1 + across * across) / sum, sum);
    return (InverseDensity){size, v.x / v.s - cosine, v.y / v.s - sine};
}

// A `uniform` of one half gives the likeliest angle.
static puf_f32 sample_angle(Aim v, puf_f32 uniform) {
    puf_f32 sine, cosine, action;
    puf_sincos(HALF_TURN * (uniform - .5f), &sine, &cosine);
    const puf_f32 length = puf_sqrt(v.x * v.x + v.y * v.y);
    sine /= v.s + length;
    // As complex numbers: v times the square of half the offset.
    const puf_f32 along = cosine * cosine - sine * sine, across = 2 * sine * cosine;
    const puf_f32 x = puf_select(length == 0, puf_splat(1), v.x);
    const puf_f32 real = x * along - v.y * across, imaginary = x * across + v.y * along;
    for (int lane = 0; lane < PUF_LANES; lane++) action[lane] = atan2f(imaginary[lane], real[lane]);
    return action / HALF_TURN;
}

#endif
