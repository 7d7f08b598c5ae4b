// Action distributions for one group of rows: categorical in each dimension, or diagonal Gaussian.
#ifndef PUFFER_NN_HEADS_H
#define PUFFER_NN_HEADS_H

#include "lanes.h"

#define MASKED_LOGIT (-1e9f)  // finite, so that a row with every action masked is uniform
#define NEGLIGIBLE_LOG (-80.f)
#define HALF_LOG_TAU 0.918938533f

typedef struct {
    const PufHead *head;
    puf_f32 *outputs;      // [head->outputs] see `normalize` and `differentiate`
    const float *log_std;  // [dims] if continuous
    const uint8_t *masks;  // [PUF_LANES][head->outputs] if masked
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

PUF_INLINE puf_i32 is_allowed(Distribution d, int output) {
    return load_byte_column(d.masks + output, (size_t)d.head->outputs) != 0;
}

PUF_INLINE puf_f32 probability(puf_f32 log_prob) {
    return puf_where(~(log_prob < NEGLIGIBLE_LOG), puf_exp(log_prob));
}

// Turns logits into log-probabilities. The functions below expect that.
static void normalize(Distribution d) {
    if (d.head->continuous) return;
    for (int i = 0; d.head->masked && i < d.head->outputs; i++) {
        d.outputs[i] = puf_select(is_allowed(d, i), d.outputs[i], puf_splat(MASKED_LOGIT));
    }
    puf_f32 *logits = d.outputs;
    for (int dim = 0; dim < d.head->dims; logits += d.head->sizes[dim++]) {
        const int size = d.head->sizes[dim];
        puf_f32 largest = logits[0], total = {0};
        for (int i = 1; i < size; i++) largest = puf_max(largest, logits[i]);
        for (int i = 0; i < size; i++) total += puf_exp(logits[i] -= largest);
        const puf_f32 log_total = puf_log(total);
        for (int i = 0; i < size; i++) logits[i] -= log_total;
    }
}

// Takes the last possible action that starts at or below `uniform`, so that rounding can never
// pick a masked one.
static puf_i32 sample_categorical(const puf_f32 *log_probs, int size, puf_f32 uniform) {
    puf_i32 action = {0};
    puf_f32 below = {0};
    for (int i = 0; i < size; i++) {
        const puf_f32 chance = probability(log_probs[i]);
        action = puf_select_int((chance > 0) & (below <= uniform), puf_splat_int(i), action);
        below += chance;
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

// Writes actions[PUF_LANES][dims] for those rows of the draw.
static void sample_actions(Distribution d, PufDraw draw, puf_u32 rows, float *actions) {
    const puf_f32 *outputs = d.outputs;
    for (int dim = 0; dim < d.head->dims; dim++) {
        puf_f32 uniforms[2], action;
        draw_uniforms(draw, rows, dim, uniforms);
        if (d.head->continuous) {
            const puf_f32 noise = puf_exp(puf_splat(d.log_std[dim])) * standard_normal(uniforms);
            action = draw.greedy ? outputs[dim] : outputs[dim] + noise;
        } else {
            const int size = d.head->sizes[dim];
            action = (puf_f32)(draw.greedy ? likeliest(outputs, size)
                                           : sample_categorical(outputs, size, uniforms[0]));
            outputs += size;
        }
        store_column(actions + dim, (size_t)d.head->dims, action);
    }
}

static puf_f32 log_probability(Distribution d, const float *actions) {
    const puf_f32 *outputs = d.outputs;
    puf_f32 total = {0};
    for (int dim = 0; dim < d.head->dims; dim++) {
        const puf_f32 action = load_column(actions + dim, (size_t)d.head->dims);
        if (d.head->continuous) {
            const puf_f32 z = (action - outputs[dim]) * puf_exp(puf_splat(-d.log_std[dim]));
            total -= .5f * z * z + (d.log_std[dim] + HALF_LOG_TAU);
            continue;
        }
        for (int i = 0; i < d.head->sizes[dim]; i++) {
            total += puf_where((puf_i32)action == i, *outputs++);
        }
    }
    return total;
}

// The loss's slopes in the actions' log-probability and in the entropy; 0 in inactive rows.
typedef struct {
    puf_f32 log_prob, entropy;
} Slopes;

static puf_f32 differentiate_categorical(puf_f32 *outputs, int size, puf_i32 action,
                                         Slopes slopes) {
    puf_f32 entropy = {0};
    for (int i = 0; i < size; i++) entropy -= probability(outputs[i]) * outputs[i];
    for (int i = 0; i < size; i++) {
        const puf_f32 shared = slopes.log_prob + slopes.entropy * (outputs[i] + entropy);
        outputs[i] = puf_where(action == i, slopes.log_prob) - probability(outputs[i]) * shared;
    }
    return entropy;
}

// Replaces the outputs by their gradient, adds to log_std's, and gives the entropy.
static puf_f32 differentiate(Distribution d, const float *actions, puf_i32 active, Slopes slopes,
                             float *log_std_gradient) {
    puf_f32 entropy = {0}, *outputs = d.outputs;
    for (int dim = 0; dim < d.head->dims; dim++) {
        const puf_f32 action = load_column(actions + dim, (size_t)d.head->dims);
        if (!d.head->continuous) {
            const int size = d.head->sizes[dim];
            entropy += differentiate_categorical(outputs, size, (puf_i32)action, slopes);
            outputs += size;
            continue;
        }
        const puf_f32 precision = puf_exp(puf_splat(-d.log_std[dim]));
        const puf_f32 z = puf_where(active, (action - outputs[dim]) * precision);
        outputs[dim] = slopes.log_prob * z * precision;
        log_std_gradient[dim] += puf_sum(slopes.log_prob * (z * z - 1) + slopes.entropy);
        entropy += d.log_std[dim] + HALF_LOG_TAU + .5f;
    }
    for (int i = 0; d.head->masked && i < d.head->outputs; i++) {
        d.outputs[i] = puf_where(is_allowed(d, i), d.outputs[i]);
    }
    return entropy;
}

#endif
