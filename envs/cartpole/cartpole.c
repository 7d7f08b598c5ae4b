// Balance a pole on a cart: the equations of Barto, Sutton and Anderson, as in CartPole-v1.
#include <puffer/columns.h>

#define TRACK_LIMIT 2.4f
#define ANGLE_LIMIT 0.20943951f  // 12 degrees

typedef struct {
    float cart_mass, pole_mass, pole_length, gravity, force_mag, dt;
    bool continuous;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(cart_mass, 1, 1e-3, 1e3, "mass of the cart, kg"),
    PUF_FLOAT(pole_mass, 0.1, 1e-3, 1e3, "mass of the pole, kg"),
    PUF_FLOAT(pole_length, 0.5, 1e-3, 1e3, "from the pivot to the pole's centre, m"),
    PUF_FLOAT(gravity, 9.8, 0, 1e3, "m/s^2"),
    PUF_FLOAT(force_mag, 10, 0, 1e3, "strength of a push, N"),
    PUF_FLOAT(dt, 0.02, 1e-6, 1, "seconds in a step"),
    PUF_BOOL(continuous, false, "act with a force in [-1, 1] instead of left or right"),
    {0},
};

enum { POSITION, VELOCITY, ANGLE, SPIN, VARIABLES };

static const PufControl CONTROLS[] = {PUF_CONTROL_LEFT, PUF_CONTROL_RIGHT};

static const char *describe(void *config, PufSpec *spec) {
    spec->obs_shape[0] = VARIABLES;
    spec->action_type = ((Config *)config)->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = 2;
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = "Keep the pole upright, and the cart on its rail. Move toward where it leans.";
    spec->max_steps = 500;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    spec->frame_width = 576;
    spec->frame_height = 288;
    spec->frame_rate = 50;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    static const float bounds[] = {2 * TRACK_LIMIT, INFINITY, 2 * ANGLE_LIMIT, INFINITY};
    static const float scales[] = {1, 1, 10, 1};
    *info = (PufObsInfo){.low = -bounds[index], .high = bounds[index], .scale = scales[index]};
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    PufRng rng = block->rngs[env];
#pragma GCC unroll 4
    for (int i = 0; i < VARIABLES; i++) {
        puf_column(block, i)[env] = puf_rng_uniform(&rng, -.05f, .05f);
    }
    block->rngs[env] = rng;
}

static void observe(const PufBlock *block, int env) { puf_copy_obs(block, env, VARIABLES); }

// One Euler step. A running pole is within ANGLE_LIMIT, where short series are exact in float.
// The loop is bound by latency, so the division has its own series and waits for nothing else.
PUF_INLINE void advance(const Config *config, puf_f32 push, const puf_f32 *now, puf_f32 *next) {
    static const float odd[] = {1.f / 120, -1.f / 6, 1}, even[] = {-1.f / 720, 1.f / 24, -.5f, 1};
    const float per_mass = 1 / (config->cart_mass + config->pole_mass);
    const float lever = config->pole_mass * config->pole_length * per_mass;
    const float inertia[] = {lever * 2 / 45, -lever / 3, lever,  // 4/3 length - lever cosine^2
                             4.f / 3 * config->pole_length - lever};
    const puf_f32 dt = puf_splat(config->dt), square = now[ANGLE] * now[ANGLE];
    const puf_f32 response = dt / puf_polynomial(square, inertia, 4);
    const puf_f32 sine = now[ANGLE] * puf_polynomial(square, odd, 3);
    const puf_f32 cosine = puf_polynomial(square, even, 4);
    const puf_f32 drive =
        puf_fma(lever * now[SPIN] * now[SPIN], sine, config->force_mag * per_mass * push);
    const puf_f32 torque = puf_fma(-cosine, drive, config->gravity * sine);

    next[POSITION] = puf_fma(dt, now[VELOCITY], now[POSITION]);
    next[VELOCITY] = puf_fma(-lever * cosine * torque, response, puf_fma(dt, drive, now[VELOCITY]));
    next[ANGLE] = puf_fma(dt, now[SPIN], now[ANGLE]);
    next[SPIN] = puf_fma(torque, response, now[SPIN]);
}

static void step(const PufBlock *shared) {
    // Copies, so that stores to the rows cannot be taken to change them.
    const PufBlock block = *shared;
    const Config config = *(const Config *)block.config;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        const puf_f32 push = config.continuous
                                 ? puf_load(block.actions.box + env)
                                 : puf_to_float(2 * puf_load_int(block.actions.discrete + env) - 1);
        puf_f32 now[VARIABLES], next[VARIABLES];
        puf_read_state(&block, env, now, VARIABLES);
        advance(&config, push, now, next);
        puf_write_state(&block, env, next, VARIABLES);
        puf_write_obs(&block, env, next, VARIABLES);
        puf_store(block.rewards + env, puf_splat(1));
        puf_store_flags(block.terminated + env, (puf_abs(next[POSITION]) > TRACK_LIMIT) |
                                                    (puf_abs(next[ANGLE]) > ANGLE_LIMIT));
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = (float)episode->length / (float)episode->max_steps;
}

enum { METRE = 105, RAIL = 220 };  // in pixels

static void render(const PufBlock *block, int env, PufFrame frame) {
    const float metre = METRE, middle = (float)frame.width / 2, rail = RAIL;
    const float x = middle + metre * puf_column(block, POSITION)[env], pivot = rail - 34;
    const float angle = puf_column(block, ANGLE)[env];
    const float pole = fminf(2.6f * metre * ((const Config *)block->config)->pole_length, 170);
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_box(frame, 0, rail, (float)frame.width, (float)frame.height - rail, 0, PUF_PANEL);
    for (int side = -1; side <= 1; side += 2) {
        const float limit = middle + (float)side * TRACK_LIMIT * metre;
        puf_draw_line(frame, limit, rail + 6, limit, rail + 22, 3, PUF_RED);
    }
    puf_draw_box(frame, x - 34, pivot, 68, 26, 6, PUF_BLUE);
    puf_draw_disc(frame, x - 20, rail - 8, 8, PUF_WHITE);
    puf_draw_disc(frame, x + 20, rail - 8, 8, PUF_WHITE);
    puf_draw_line(frame, x, pivot, x + pole * sinf(angle), pivot - pole * cosf(angle), 9,
                  PUF_ORANGE);
    puf_draw_disc(frame, x, pivot, 6, PUF_WHITE);
}

static PufPoint locate(const PufBlock *block, int env, int agent) {
    (void)agent;
    return (PufPoint){
        (float)block->spec->frame_width / 2 + METRE * puf_column(block, POSITION)[env], RAIL};
}

PUF_BLOCK_ENV(.name = "cartpole", .summary = "Balance a pole on a cart (CartPole-v1)",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render, .locate = locate)
