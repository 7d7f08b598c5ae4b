// Swing a two-link arm above a line, with a motor at its elbow alone: Sutton's, as in Acrobot-v1.
// Both links are 1 m and 1 kg, with their centres half way and moments of inertia of 1.
#include <puffer/columns.h>

#define DT 0.2f
#define MAX_SHOULDER_SPIN 12.566371f  // 4 pi
#define MAX_ELBOW_SPIN 28.274334f     // 9 pi

typedef struct {
    float gravity;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(gravity, 9.8, 0, 30, "m/s^2"),
    {0},
};

// 1 is the shoulder, from hanging straight down, and 2 the elbow. The observation comes first.
enum { COS1, SIN1, COS2, SIN2, SPIN1, SPIN2, ANGLE1, ANGLE2, VARIABLES, OBSERVATIONS = ANGLE1 };
enum { FIRST_INTEGRATED = SPIN1, INTEGRATED = 4 };

static const PufControl CONTROLS[] = {PUF_CONTROL_LEFT, PUF_CONTROL_IDLE, PUF_CONTROL_RIGHT};

static const char *describe(void *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = OBSERVATIONS;
    spec->action_sizes[0] = 3;  // a torque of -1, 0 or 1
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = "Turn the elbow to and fro, until the tip swings above the line.";
    spec->max_steps = 500;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    spec->frame_width = spec->frame_height = 360;
    spec->frame_rate = 15;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    const float bound = index == SPIN1 ? MAX_SHOULDER_SPIN : index == SPIN2 ? MAX_ELBOW_SPIN : 1;
    *info = (PufObsInfo){.low = -bound, .high = bound, .scale = index < SPIN1 ? 1 : .4f};
}

PUF_INLINE void take_sines(puf_f32 *arm) {
    puf_sincos(arm[ANGLE1], &arm[SIN1], &arm[COS1]);
    puf_sincos(arm[ANGLE2], &arm[SIN2], &arm[COS2]);
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    puf_f32 arm[VARIABLES];
    for (int i = FIRST_INTEGRATED; i < VARIABLES; i++) {
        arm[i] = puf_splat(puf_rng_uniform(&block->rngs[env], -.1f, .1f));
    }
    take_sines(arm);
    for (int i = 0; i < VARIABLES; i++) puf_column(block, i)[env] = arm[i][0];
}

static void observe(const PufBlock *block, int env) { puf_copy_obs(block, env, OBSERVATIONS); }

// The rates of the integrated variables, solving the two equations of motion with one division.
PUF_INLINE void differentiate(float gravity, puf_f32 torque, const puf_f32 *arm, puf_f32 *rates) {
    const puf_f32 whole = 3.5f + arm[COS2], coupled = 1.25f + .5f * arm[COS2];  // inertias
    const puf_f32 tip_weight = .5f * gravity * (arm[SIN1] * arm[COS2] + arm[COS1] * arm[SIN2]);
    const puf_f32 coriolis = arm[SPIN2] * (.5f * arm[SPIN2] + arm[SPIN1]) * arm[SIN2];
    const puf_f32 at_shoulder = coriolis - 1.5f * gravity * arm[SIN1] - tip_weight;
    const puf_f32 at_elbow = torque - .5f * arm[SPIN1] * arm[SPIN1] * arm[SIN2] - tip_weight;
    const puf_f32 inverse = 1 / (1.25f * whole - coupled * coupled);
    rates[0] = (1.25f * at_shoulder - coupled * at_elbow) * inverse;
    rates[1] = (whole * at_elbow - coupled * at_shoulder) * inverse;
    rates[2] = arm[SPIN1];
    rates[3] = arm[SPIN2];
}

// The classic Runge-Kutta step.
PUF_INLINE void advance(float gravity, puf_f32 torque, puf_f32 *arm) {
    static const float reach[] = {DT / 2, DT / 2, DT}, share[] = {DT / 6, DT / 3, DT / 3, DT / 6};
    puf_f32 trial[VARIABLES], rates[INTEGRATED], change[INTEGRATED] = {{0}};
    memcpy(trial, arm, sizeof trial);
#pragma GCC unroll 4
    for (int stage = 0; stage < 4; stage++) {
        differentiate(gravity, torque, trial, rates);
#pragma GCC unroll 4
        for (int i = 0; i < INTEGRATED; i++) {
            change[i] += share[stage] * rates[i];
            if (stage < 3) {
                trial[FIRST_INTEGRATED + i] = arm[FIRST_INTEGRATED + i] + reach[stage] * rates[i];
            }
        }
        if (stage < 3) take_sines(trial);
    }
    arm[SPIN1] = puf_clamp(arm[SPIN1] + change[0], -MAX_SHOULDER_SPIN, MAX_SHOULDER_SPIN);
    arm[SPIN2] = puf_clamp(arm[SPIN2] + change[1], -MAX_ELBOW_SPIN, MAX_ELBOW_SPIN);
    arm[ANGLE1] = puf_wrap_angle(arm[ANGLE1] + change[2]);
    arm[ANGLE2] = puf_wrap_angle(arm[ANGLE2] + change[3]);
    take_sines(arm);
}

static void step(const PufBlock *shared) {
    const PufBlock block = *shared;  // a copy, so that stores to the rows cannot change it
    const float gravity = ((const Config *)block.config)->gravity;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        puf_f32 arm[VARIABLES];
        puf_read_state(&block, env, arm, VARIABLES);
        advance(gravity, puf_to_float(puf_load_int(block.actions.discrete + env) - 1), arm);
        puf_write_state(&block, env, arm, VARIABLES);
        puf_write_obs(&block, env, arm, OBSERVATIONS);
        const puf_i32 above = arm[SIN1] * arm[SIN2] - arm[COS1] * arm[COS2] - arm[COS1] > 1;
        puf_store(block.rewards + env, puf_where(~above, puf_splat(-1)));
        puf_store_flags(block.terminated + env, above);
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = 1 + report->score / (float)episode->max_steps;
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const float middle = (float)frame.width / 2, link = 80;
    const float upper = puf_column(block, ANGLE1)[env];
    const float lower = upper + puf_column(block, ANGLE2)[env];
    const float x = middle + link * sinf(upper), y = middle + link * cosf(upper);
    const float tip_x = x + link * sinf(lower), tip_y = y + link * cosf(lower);
    const bool above = tip_y < middle - link;
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_box(frame, 0, 0, (float)frame.width, middle - link, 0, PUF_PANEL);
    puf_draw_box(frame, 0, middle - link - 1, (float)frame.width, 2, 0,
                 above ? PUF_GREEN : PUF_GREY);
    puf_draw_line(frame, middle, middle, x, y, 15, PUF_BLUE);
    puf_draw_line(frame, x, y, tip_x, tip_y, 15, PUF_CYAN);
    puf_draw_disc(frame, middle, middle, 9, PUF_WHITE);
    puf_draw_disc(frame, x, y, 9, PUF_ORANGE);
    puf_draw_disc(frame, tip_x, tip_y, 9, above ? PUF_GREEN : PUF_WHITE);
}

PUF_BLOCK_ENV(.name = "acrobot", .summary = "Swing a two-link arm above a line (Acrobot-v1)",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render)
