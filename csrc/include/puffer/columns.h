// For vector kernels whose state is a few floats an env: an array of PufColumn, one for each
// variable. `count` should be a constant, so that the loops unroll into registers.
#ifndef PUFFER_COLUMNS_H
#define PUFFER_COLUMNS_H

#include "env.h"
#include "simd.h"

typedef float PufColumn[PUF_BLOCK_ENVS];

static inline float *puf_column(const PufBlock *block, int variable) {
    return ((PufColumn *)block->state)[variable];
}

// The first `count` variables of the PUF_LANES envs from `env` on.
PUF_INLINE void puf_read_state(const PufBlock *block, int env, puf_f32 *values, int count) {
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) values[i] = puf_load(puf_column(block, i) + env);
}

// Leaves the envs that are not running as they are.
PUF_INLINE void puf_write_state(const PufBlock *block, int env, const puf_f32 *values, int count) {
    const puf_i32 running = puf_load_flags(block->running + env);
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) {
        float *column = puf_column(block, i) + env;
        puf_store(column, puf_select(running, values[i], puf_load(column)));
    }
}

// For an observation that is the first `count` variables: of a vector of envs, and of one.
PUF_INLINE void puf_write_obs(const PufBlock *block, int env, const puf_f32 *values, int count) {
    puf_store_columns((float *)block->obs + env * count, values, (size_t)count);
}

PUF_INLINE void puf_copy_obs(const PufBlock *block, int env, int count) {
    for (int i = 0; i < count; i++) {
        ((float *)block->obs)[env * count + i] = puf_column(block, i)[env];
    }
}

// To [-pi, pi].
PUF_INLINE puf_f32 puf_wrap_angle(puf_f32 angle) {
    return angle - 6.28318531f * puf_round(angle * 0.159154943f);
}

#endif
