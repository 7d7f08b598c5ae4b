// What an env written for PufferLib 5.0 includes. adapter.h then exports it as one of ours.
#ifndef PUFFER_PUFFERENV_H
#define PUFFER_PUFFERENV_H

#include "ini.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif
#if __has_include("raylib.h")
#include "raylib.h"
#endif

#define PUF_STYLE 5
#define PUF_CPU 0
#define PUF_GPU 1
#ifndef PUF_BACKEND
#define PUF_BACKEND PUF_CPU
#endif

typedef struct Env Env;
typedef struct Log Log;

typedef struct Agent {
#ifdef PUF_LATE_OBS_T
    void *observations;
#else
    obs_t *observations;
#endif
    float *actions, *rewards, *terminals;
    unsigned char *action_mask;
    int policy;
} Agent;

// Declared static, so that a definition may say so or not.
static void puf_init(Env *env, Dict *kwargs);
static void puf_reset(Env *env);
static void puf_step(Env *env);
static void puf_close(Env *env);

static inline void puf_web_vsync(void) {}

#ifndef PUF_HAS_BOT_POLICY
static inline void puf_set_bot_policy(Env *env, int policy) { (void)env, (void)policy; }
#endif

// The upper half of a float.
typedef uint16_t bf16;
typedef union {
    float number;
    uint32_t bits;
} PufFloatBits;

static inline bf16 f32_to_bf16(float number) {
    const PufFloatBits whole = {number};
    return (bf16)(whole.bits >> 16);
}

static inline float bf16_to_f32(bf16 half) {
    PufFloatBits whole;
    whole.bits = (uint32_t)half << 16;
    return whole.number;
}

#endif
