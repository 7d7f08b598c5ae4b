// Action distributions for one group of rows: each dimension is categorical, Gaussian or an
// angle's.
#ifndef PUFFER_NN_HEADS_H
#define PUFFER_NN_HEADS_H

#include "angles.h"
#include "squashed.h"

#define MASKED_LOGIT (-1e9f)  // finite, so that a row with every action masked is uniform
#define NEGLIGIBLE_LOG (-80.f)

enum { DRIFT_OCTAVES = 6 };

// Each array has a vector for each of the head's outputs.
typedef struct {
    const PufActor *actor;
    const puf_f32 *numbers;                    // of boxes and angles
    const float *log_std;                      // [boxes]
    const puf_f32 *log_probs, *probabilities;  // of choices
    const puf_i32 *allowed;                    // if masked
} Distribution;

// Threefry-2x32 with 13 rounds (Salmon et al., 2011): two uniform numbers in [0, 1) for each row.
PUF_INLINE void draw_uniforms(PufDraw draw, puf_u32 rows, int dim, puf_f32 uniforms[2]) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint64_t key = puf_mix64(puf_mix64(draw.seed) + ((draw.step >> 32) << 8 | (uint64_t)dim));
    const uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    const uint32_t keys[] = {low, high, low ^ high ^ 0x1bd11bda};
    puf_u32 x = rows + (draw.first_agent + low);
    puf_u32 y = (puf_u32){0} + ((uint32_t)draw.step + high);
    UNROLLED for (uint32_t round = 1; round <= 13; round++) {
        const int bits = rotations[(round - 1) % 8];
        x += y;
        y = (y << bits | y >> (32 - bits)) ^ x;
        if (round % 4 == 0) {
            x += keys[round / 4 % 3];
            y += keys[(round / 4 + 1) % 3] + round / 4;
        }
    }
    uniforms[0] = puf_to_float((puf_i32)(x >> 8)) * 0x1p-24f;
    uniforms[1] = puf_to_float((puf_i32)(y >> 8)) * 0x1p-24f;
}

// It takes over the network's `outputs`, and fills `probabilities`.
static Distribution distribution_of(const PufActor *actor, puf_f32 *outputs, puf_f32 *probabilities,
                                    const float *log_std, const puf_i32 *allowed) {
    const Distribution d = {actor, outputs, log_std, outputs, probabilities, allowed};
    puf_f32 *logits = outputs;
    for (int i = 0; i < actor->mask_bytes; i++) {
        logits[i] = puf_select(allowed[i], logits[i], puf_splat(MASKED_LOGIT));
    }
    for (int dim = 0; actor->logits && dim < actor->dims; dim++) {
        if (actor->types[dim] != PUF_DISCRETE) continue;
        const int size = actor->sizes[dim];
        puf_f32 largest = logits[0], total = {0};
        for (int i = 1; i < size; i++) largest = puf_max(largest, logits[i]);
        for (int i = 0; i < size; i++) {
            logits[i] -= largest;
            total += probabilities[i] =
                puf_where(~(logits[i] < NEGLIGIBLE_LOG), puf_exp(logits[i]));
        }
        const puf_f32 log_total = puf_log(total), share = 1 / total;
        for (int i = 0; i < size; i++) logits[i] -= log_total, probabilities[i] *= share;
        logits += size, probabilities += size;
    }
    return d;
}

// x where the output is not masked, else 0.
PUF_INLINE puf_f32 if_allowed(Distribution d, int output, puf_f32 x) {
    return d.actor->mask_bytes ? puf_where(d.allowed[output], x) : x;
}

// Takes the last possible action that starts at or below `uniform`, so that rounding can never
// pick a masked one.
static puf_i32 sample_categorical(const puf_f32 *probabilities, int size, puf_f32 uniform) {
    puf_i32 action = {0};
    puf_f32 below = {0};
    for (int i = 0; i < size; i++) {
        action =
            puf_select_int((probabilities[i] > 0) & (below <= uniform), puf_splat_int(i), action);
        below += probabilities[i];
    }
    return action;
}

static puf_i32 likeliest(const puf_f32 *log_probs, int size) {
    puf_i32 action = {0};
    puf_f32 best = log_probs[0];
    for (int i = 1; i < size; i++) {
        action = puf_select_int(log_probs[i] > best, puf_splat_int(i), action);
        best = puf_max(log_probs[i], best);
    }
    return action;
}

// Box and Muller's transform.
static puf_f32 standard_normal(const puf_f32 uniforms[2]) {
    puf_f32 sine, cosine;
    puf_sincos(6.28318531f * uniforms[1], &sine, &cosine);
    return puf_sqrt(puf_abs(2 * puf_log(1 - uniforms[0]))) * cosine;
}

// A standard normal that drifts, as pink noise does (Eberhard et al., 2023): the sum of draws that
// are held for 1, 2, 4 and more steps. Each step alone is distributed as a fresh draw is.
static puf_f32 drifting_normal(PufDraw draw, puf_u32 rows, int dim, int octaves) {
    puf_f32 sum = {0}, uniforms[2];
    for (int octave = 0; octave <= octaves; octave++, draw.step /= 2) {
        draw_uniforms(draw, rows, dim, uniforms);
        sum += standard_normal(uniforms), draw.seed = puf_mix64(draw.seed + 1);
    }
    return sum / sqrtf((float)(octaves + 1));
}

// A choice, as its action holds it and back.
PUF_INLINE puf_f32 as_action(const PufActor *actor, puf_i32 choice) {
    return actor->has_numbers ? puf_to_float(choice) : (puf_f32)choice;
}

PUF_INLINE puf_i32 as_choice(const PufActor *actor, puf_f32 action) {
    return actor->has_numbers ? __builtin_convertvector(action, puf_i32) : (puf_i32)action;
}

// Writes actions[PUF_LANES][dims] for those rows of the draw.
static void sample_actions(Distribution d, PufDraw draw, puf_u32 rows, float *actions) {
    const PufActor *actor = d.actor;
    const bool is_greedy = draw.noise == PUF_GREEDY;
    for (int dim = 0; actor->is_squashed && dim < actor->dims; dim++) {
        const puf_f32 noise =
            is_greedy
                ? puf_splat(0)
                : drifting_normal(draw, rows, dim, draw.noise == PUF_DRIFTING ? DRIFT_OCTAVES : 0);
        const Squashed s = squash(d.numbers[dim], d.numbers[actor->dims + dim], noise);
        store_column(actions + dim, (size_t)actor->dims, s.action);
    }
    for (int dim = 0; !actor->is_squashed && dim < actor->dims; dim++) {
        puf_f32 uniforms[2], action;
        draw_uniforms(draw, rows, dim, uniforms);
        const int first = actor->firsts[dim], size = actor->sizes[dim];
        if (actor->types[dim] == PUF_DISCRETE) {
            action = as_action(
                actor, is_greedy ? likeliest(d.log_probs + first, size)
                                 : sample_categorical(d.probabilities + first, size, uniforms[0]));
        } else if (actor->types[dim] == PUF_BOX) {
            const puf_f32 spread = puf_exp(puf_splat(d.log_std[first - actor->logits]));
            const puf_f32 noise = spread * standard_normal(uniforms);
            action = is_greedy ? d.numbers[first] : d.numbers[first] + noise;
        } else {
            action =
                sample_angle(aim_of(d.numbers + first), is_greedy ? puf_splat(.5f) : uniforms[0]);
        }
        store_column(actions + dim, (size_t)actor->dims, action);
    }
}

// Of squashed actions it gives 0: nothing learns from them by their probability.
static puf_f32 log_probability(Distribution d, const float *actions) {
    const PufActor *actor = d.actor;
    puf_f32 total = {0};
    for (int dim = 0; !actor->is_squashed && dim < actor->dims; dim++) {
        const puf_f32 action = load_column(actions + dim, (size_t)actor->dims);
        const int first = actor->firsts[dim];
        if (actor->types[dim] == PUF_DISCRETE) {
            const puf_i32 choice = as_choice(actor, action);
            for (int i = 0; i < actor->sizes[dim]; i++) {
                total += puf_where(choice == i, d.log_probs[first + i]);
            }
        } else if (actor->types[dim] == PUF_BOX) {
            const float log_std = d.log_std[first - actor->logits];
            const puf_f32 z = (action - d.numbers[first]) * puf_exp(puf_splat(-log_std));
            total -= .5f * z * z + (log_std + HALF_LOG_TAU);
        } else {
            const puf_f32 size = inverse_density(aim_of(d.numbers + first), action).size;
            total -= puf_log(size) + LOG_TAU + 0 * size;  // the last keeps a NaN
        }
    }
    return total;
}

// The loss's slopes in the actions' log-probability and in the entropy; 0 in inactive rows.
typedef struct {
    puf_f32 log_prob, entropy;
} Slopes;

// At the network's outputs for a group, and at log_std.
typedef struct {
    puf_f32 *outputs;
    float *log_std;
} HeadGradient;

static puf_f32 differentiate_categorical(Distribution d, int first, int size, puf_i32 action,
                                         Slopes slopes, puf_f32 *gradient) {
    puf_f32 entropy = {0};
    for (int i = first; i < first + size; i++) entropy -= d.probabilities[i] * d.log_probs[i];
    for (int i = first; i < first + size; i++) {
        const puf_f32 shared = slopes.log_prob + slopes.entropy * (d.log_probs[i] + entropy);
        const puf_f32 taken = puf_where(action == i - first, slopes.log_prob);
        gradient[i] += if_allowed(d, i, taken - d.probabilities[i] * shared);
    }
    return entropy;
}

static puf_f32 differentiate_angle(Aim v, puf_f32 action, puf_i32 active, Slopes slopes,
                                   puf_f32 *gradient) {
    const InverseDensity inverse = inverse_density(v, action);
    const puf_f32 pull = slopes.log_prob / inverse.size, blur = slopes.entropy / (v.s * (1 + v.s));
    gradient[0] -= puf_where(active, pull * inverse.x + blur * v.x);
    gradient[1] -= puf_where(active, pull * inverse.y + blur * v.y);
    return LOG_TAU - puf_log(.5f + .5f * v.s);
}

// Adds to the gradient, and gives the entropy.
static puf_f32 differentiate(Distribution d, const float *actions, puf_i32 active, Slopes slopes,
                             HeadGradient gradient) {
    const PufActor *actor = d.actor;
    puf_f32 entropy = {0};
    for (int dim = 0; dim < actor->dims; dim++) {
        const puf_f32 action = load_column(actions + dim, (size_t)actor->dims);
        const int first = actor->firsts[dim], box = first - actor->logits;
        if (actor->types[dim] == PUF_DISCRETE) {
            entropy += differentiate_categorical(
                d, first, actor->sizes[dim], as_choice(actor, action), slopes, gradient.outputs);
        } else if (actor->types[dim] == PUF_BOX) {
            const puf_f32 precision = puf_exp(puf_splat(-d.log_std[box]));
            const puf_f32 z = puf_where(active, (action - d.numbers[first]) * precision);
            gradient.outputs[first] += slopes.log_prob * z * precision;
            gradient.log_std[box] += puf_sum(slopes.log_prob * (z * z - 1) + slopes.entropy);
            entropy += d.log_std[box] + HALF_LOG_TAU + .5f;
        } else {
            entropy += differentiate_angle(aim_of(d.numbers + first), action, active, slopes,
                                           gradient.outputs + first);
        }
    }
    return entropy;
}

#endif
