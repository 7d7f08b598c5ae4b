// Swing a pendulum up with too little torque to lift it, and hold it there, as in Pendulum-v1.
#include <puffer/columns.h>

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

static const char *describe(void *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = OBSERVATIONS;
    spec->action_type = PUF_BOX;
    spec->action_low[0] = -MAX_TORQUE;
    spec->action_high[0] = MAX_TORQUE;
    spec->max_steps = 200;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    spec->action_names[0] = "torque";
    spec->rules =
        "Swing it to and fro until it is upright, and hold it there. The best score is 0.";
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
    const float angle = puf_column(block, ANGLE)[env] = puf_rng_uniform(&block->rngs[env], -PI, PI);
    puf_f32 sine, cosine;
    puf_sincos(puf_splat(angle), &sine, &cosine);
    puf_column(block, COSINE)[env] = cosine[0];
    puf_column(block, SINE)[env] = sine[0];
    puf_column(block, SPIN)[env] = puf_rng_uniform(&block->rngs[env], -1, 1);
}

static void observe(const PufBlock *block, int env) { puf_copy_obs(block, env, OBSERVATIONS); }

// One semi-implicit Euler step. Gives the reward, which is for the state before it.
PUF_INLINE puf_f32 advance(float gravity, puf_f32 torque, const puf_f32 *now, puf_f32 *next) {
    const puf_f32 acceleration = 1.5f * gravity * now[SINE] + 3 * torque;
    next[SPIN] = puf_clamp(now[SPIN] + DT * acceleration, -MAX_SPIN, MAX_SPIN);
    next[ANGLE] = puf_wrap_angle(now[ANGLE] + DT * next[SPIN]);
    puf_sincos(next[ANGLE], &next[SINE], &next[COSINE]);
    return -(now[ANGLE] * now[ANGLE] + .1f * now[SPIN] * now[SPIN] + .001f * torque * torque);
}

static void step(const PufBlock *shared) {
    const PufBlock block = *shared;  // a copy, so that stores to the rows cannot change it
    const float gravity = ((const Config *)block.config)->gravity;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        puf_f32 now[VARIABLES], next[VARIABLES];
        puf_read_state(&block, env, now, VARIABLES);
        const puf_f32 reward = advance(gravity, puf_load(block.actions.box + env), now, next);
        puf_write_state(&block, env, next, VARIABLES);
        puf_write_obs(&block, env, next, OBSERVATIONS);
        puf_store(block.rewards + env, reward);
        puf_store_flags(block.terminated + env, puf_splat_int(0));
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = 1 + report->score / (WORST_COST * (float)episode->length);
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const float middle = (float)frame.width / 2, length = 120;
    const float x = middle + length * puf_column(block, SINE)[env];
    const float y = middle - length * puf_column(block, COSINE)[env];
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
