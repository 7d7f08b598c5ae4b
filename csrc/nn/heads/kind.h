// What each kind of action is given, for one group of rows, and what it provides.
#ifndef PUFFER_NN_HEADS_KIND_H
#define PUFFER_NN_HEADS_KIND_H

#include "nn/lanes.h"

#define HALF_LOG_TAU 0.918938533f

// Each array has a vector for each of the actor's outputs, or a number for each box.
typedef struct {
    const PufActor *actor;
    puf_f32 *outputs;        // a choice's become its log-probabilities
    puf_f32 *probabilities;  // of choices
    puf_i32 *allowed;        // if masked
    // If its tile lists what is legal, a choice has only its first `sizes[dim]` places. Each lane
    // has its own entries there, which name their outputs, or are -1 after the last.
    bool is_listed;
    const int32_t *sizes;
    puf_i32 *entries;
    const float *log_std;
    // For learning. The gradients are added to.
    puf_i32 active;  // the lanes that hold a row
    puf_f32 *gradient;
    float *log_std_gradient;
} Distribution;

// The loss's slopes in the actions' log-probability and in the entropy; 0 in inactive rows.
typedef struct {
    puf_f32 log_prob, entropy;
} Slopes;

// One that is a little unsure of its `target`. See ImitationNumbers, in Python.
typedef struct {
    puf_f32 target, weight;
    float smoothing, std;
} Teacher;

// Each is of one dimension. The last two add to the gradients, and give the entropy and the
// cross-entropy.
typedef struct {
    puf_f32 (*sample)(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows);
    puf_f32 (*log_probability)(const Distribution *d, int dim, puf_f32 action);
    puf_f32 (*differentiate)(const Distribution *d, int dim, puf_f32 action, const Slopes *slopes);
    puf_f32 (*imitate)(const Distribution *d, int dim, const Teacher *teacher);
} ActionKind;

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

// Box and Muller's transform.
static puf_f32 draw_normal(PufDraw draw, puf_u32 rows, int dim) {
    puf_f32 uniforms[2], sine, cosine;
    draw_uniforms(draw, rows, dim, uniforms);
    puf_sincos(6.28318531f * uniforms[1], &sine, &cosine);
    return puf_sqrt(puf_abs(2 * puf_log(1 - uniforms[0]))) * cosine;
}

#endif
