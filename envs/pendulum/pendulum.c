// Swing a pendulum up with too little torque to lift it, and hold it there, as in Pendulum-v1.
#include <puffer/env.h>
#include <puffer/simd.h>

#define PI 3.14159265f
#define DT 0.05f
#define MAX_SPIN 8.f
#define MAX_TORQUE 2.f
#define WORST_COST (PI * PI + .1f * MAX_SPIN * MAX_SPIN + .001f * MAX_TORQUE * MAX_TORQUE)

typedef struct {
    float gravity;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(gravity, 10, 0, 1e3, "m/s^2; the rod is 1 m and 1 kg", .alias = "g"),
    {0},
};

// The observation, then the angle from upright, kept within [-pi, pi].
enum { COSINE, SINE, SPIN, ANGLE, VARIABLES, OBSERVATIONS = ANGLE };

typedef struct {
    float values[VARIABLES][PUF_BLOCK_ENVS];
} Rods;

static const char *describe(void *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = OBSERVATIONS;
    spec->action_type = PUF_BOX;
    spec->action_low[0] = -MAX_TORQUE;
    spec->action_high[0] = MAX_TORQUE;
    spec->max_steps = 200;
    spec->block_bytes = sizeof(Rods);
    spec->frame_width = spec->frame_height = 320;
    spec->frame_rate = 25;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    const float bound = index == SPIN ? MAX_SPIN : 1;
    *info = (PufObsInfo){.low = -bound, .high = bound, .scale = index == SPIN ? .25f : 1};
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    Rods *rods = block->state;
    const float angle = rods->values[ANGLE][env] = puf_rng_uniform(&block->rngs[env], -PI, PI);
    puf_f32 sine, cosine;
    puf_sincos(puf_splat(angle), &sine, &cosine);
    rods->values[COSINE][env] = cosine[0];
    rods->values[SINE][env] = sine[0];
    rods->values[SPIN][env] = puf_rng_uniform(&block->rngs[env], -1, 1);
}

static void observe(const PufBlock *block, int env) {
    const Rods *rods = block->state;
    float *obs = puf_row_obs(block, env);
    for (int i = 0; i < OBSERVATIONS; i++) obs[i] = rods->values[i][env];
}

// One semi-implicit Euler step. Gives the reward, which is for the state before it.
PUF_INLINE puf_f32 advance(float gravity, puf_f32 torque, const puf_f32 *now, puf_f32 *next) {
    const puf_f32 acceleration = 1.5f * gravity * now[SINE] + 3 * torque;
    next[SPIN] = puf_clamp(now[SPIN] + DT * acceleration, -MAX_SPIN, MAX_SPIN);
    const puf_f32 angle = now[ANGLE] + DT * next[SPIN];
    next[ANGLE] = angle - 2 * PI * puf_round(angle * (.5f / PI));
    puf_sincos(next[ANGLE], &next[SINE], &next[COSINE]);
    return -(now[ANGLE] * now[ANGLE] + .1f * now[SPIN] * now[SPIN] + .001f * torque * torque);
}

static void step(const PufBlock *shared) {
    const PufBlock block = *shared;  // a copy, so that stores to the rows cannot change it
    const float gravity = ((const Config *)block.config)->gravity;
    Rods *rods = block.state;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        const puf_i32 running = puf_load_flags(block.running + env);
        puf_f32 now[VARIABLES], next[VARIABLES];
#pragma GCC unroll 4
        for (int i = 0; i < VARIABLES; i++) now[i] = puf_load(rods->values[i] + env);
        const puf_f32 reward = advance(gravity, puf_load(block.actions.box + env), now, next);
#pragma GCC unroll 4
        for (int i = 0; i < VARIABLES; i++) {
            puf_store(rods->values[i] + env, puf_select(running, next[i], now[i]));
        }
        puf_store_columns((float *)block.obs + env * OBSERVATIONS, next, OBSERVATIONS);
        puf_store(block.rewards + env, reward);
        puf_store_flags(block.terminated + env, puf_splat_int(0));
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = 1 + report->score / (WORST_COST * (float)episode->length);
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const Rods *rods = block->state;
    const float middle = (float)frame.width / 2, length = 120;
    const float x = middle + length * rods->values[SINE][env];
    const float y = middle - length * rods->values[COSINE][env];
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_disc(frame, middle, middle, length + 2, PUF_PANEL);
    puf_draw_disc(frame, middle, middle, length - 2, PUF_BACKGROUND);
    puf_draw_line(frame, middle, middle - length - 30, middle, middle - length - 20, 4, PUF_GREEN);
    puf_draw_line(frame, middle, middle, x, y, 16, PUF_ORANGE);
    puf_draw_disc(frame, middle, middle, 12, PUF_WHITE);
    puf_draw_disc(frame, middle, middle, 4, PUF_PANEL);
}

PUF_BLOCK_ENV(.name = "pendulum", .summary = "Swing a pendulum up and hold it (Pendulum-v1)",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render)
