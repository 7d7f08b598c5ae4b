// An angle's distribution: the wrapped Cauchy, from two outputs v. Its likeliest direction is v's,
// and its half-width is about 1 / |v| radians; at v = 0 it is uniform. With s = sqrt(1 + |v|^2),
// the density in the direction u is 1 / (2 pi (s - v . u)). Actions are in half turns, -1 to 1.
#ifndef PUFFER_NN_HEADS_ANGLE_H
#define PUFFER_NN_HEADS_ANGLE_H

#include "kind.h"

#define HALF_TURN 3.14159265f
#define LOG_TAU 1.837877066f

typedef struct {
    puf_f32 x, y, s;
} Aim;

PUF_INLINE Aim aim_of(const Distribution *d, int dim) {
    const puf_f32 x = d->outputs[d->actor->firsts[dim]], y = d->outputs[d->actor->firsts[dim] + 1];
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

static puf_f32 sample_angle(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows) {
    const Aim v = aim_of(d, dim);
    puf_f32 sine, cosine, action, uniforms[2] = {puf_splat(.5f)};  // which gives the likeliest
    if (draw->noise != PUF_GREEDY) draw_uniforms(*draw, rows, dim, uniforms);
    puf_sincos(HALF_TURN * (uniforms[0] - .5f), &sine, &cosine);
    const puf_f32 length = puf_sqrt(v.x * v.x + v.y * v.y);
    sine /= v.s + length;
    // As complex numbers: v times the square of half the offset.
    const puf_f32 along = cosine * cosine - sine * sine, across = 2 * sine * cosine;
    const puf_f32 x = puf_select(length == 0, puf_splat(1), v.x);
    const puf_f32 real = x * along - v.y * across, imaginary = x * across + v.y * along;
    for (int lane = 0; lane < PUF_LANES; lane++) action[lane] = atan2f(imaginary[lane], real[lane]);
    return action / HALF_TURN;
}

static puf_f32 angle_log_probability(const Distribution *d, int dim, puf_f32 action) {
    const puf_f32 size = inverse_density(aim_of(d, dim), action).size;
    return -(puf_log(size) + LOG_TAU + 0 * size);  // the last keeps a NaN
}

static puf_f32 differentiate_angle(const Distribution *d, int dim, puf_f32 action,
                                   const Slopes *slopes) {
    const Aim v = aim_of(d, dim);
    const InverseDensity inverse = inverse_density(v, action);
    const puf_f32 pull = slopes->log_prob / inverse.size,
                  blur = slopes->entropy / (v.s * (1 + v.s));
    puf_f32 *gradient = d->gradient + d->actor->firsts[dim];
    gradient[0] -= puf_where(d->active, pull * inverse.x + blur * v.x);
    gradient[1] -= puf_where(d->active, pull * inverse.y + blur * v.y);
    return LOG_TAU - puf_log(.5f + .5f * v.s);
}

// The teacher's angle is a wrapped Cauchy too, whose mean cosine from the target is 1 - std.
static puf_f32 imitate_angle(const Distribution *d, int dim, const Teacher *teacher) {
    const Aim v = aim_of(d, dim);
    const InverseDensity inverse = inverse_density(v, teacher->target);
    const float std = teacher->std, near = 1 - std, blur = .5f * std * std;
    const puf_f32 size = near * inverse.size + blur * v.s + (std - blur),
                  pull = teacher->weight / size;
    puf_f32 *gradient = d->gradient + d->actor->firsts[dim];
    gradient[0] += puf_where(d->active, pull * (near * inverse.x + blur * v.x / v.s));
    gradient[1] += puf_where(d->active, pull * (near * inverse.y + blur * v.y / v.s));
    return puf_log(size) + LOG_TAU;
}

static const ActionKind ANGLE = {sample_angle, angle_log_probability, differentiate_angle,
                                 imitate_angle};

#endif
