// A planar quadrotor must fly to the origin, and hover. The score, at most 1, ignores its units.
#include <puffer/env.h>

typedef struct {
    float obs_unit, reward_unit, least_thrust, most_thrust;
} Config;

enum { X, Y, TILT, X_SPEED, Y_SPEED, SPIN, VARIABLES, STEPS = 200 };

typedef struct {
    float is[VARIABLES];
} State;

static const PufParam PARAMS[] = {
    PUF_FLOAT(obs_unit, 1, 1e-9, 1e9, "multiplies the observations"),
    PUF_FLOAT(reward_unit, 1, 1e-9, 1e9, "multiplies the rewards"),
    PUF_FLOAT(least_thrust, -1, -1e6, 1e6, "the action that stops a rotor"),
    PUF_FLOAT(most_thrust, 1, -1e6, 1e6, "the action at which one rotor lifts it all"),
    {0},
};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = VARIABLES;
    spec->action_type = PUF_BOX;
    spec->action_dims = 2;
    spec->action_low[0] = spec->action_low[1] = config->least_thrust;
    spec->action_high[0] = spec->action_high[1] = config->most_thrust;
    spec->max_steps = STEPS;
    return NULL;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    for (int i = 0; i < VARIABLES; i++)
        state->is[i] = puf_rng_uniform(rng, -1, 1) * (i == TILT ? .5f : 1);
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)rng;
    const float gravity = 9.8f, dt = 0.03f, range = config->most_thrust - config->least_thrust;
    const float left = (action.box[0] - config->least_thrust) / range;
    const float right = (action.box[1] - config->least_thrust) / range;
    float *is = state->is;
    is[X_SPEED] -= dt * gravity * (left + right) * sinf(is[TILT]);
    is[Y_SPEED] += dt * gravity * ((left + right) * cosf(is[TILT]) - 1);
    is[SPIN] += dt * 30 * (right - left);
    for (int i = X; i <= TILT; i++) is[i] += dt * is[X_SPEED + i];
    const float distance = hypotf(is[X], is[Y]);
    return (PufOutcome){config->reward_unit * expf(-2 * distance),
                        distance > 4 || fabsf(is[TILT]) > 2};
}

static void observe(const Config *config, const State *state, void *obs) {
    for (int i = 0; i < VARIABLES; i++) ((float *)obs)[i] = config->obs_unit * state->is[i];
}

static void report(const Config *config, const State *state, const PufEpisode *episode,
                   PufReport *report) {
    (void)state;
    report->score = report->perf = (float)episode->total_reward / config->reward_unit / STEPS;
}

PUF_ENV(Config, State, .name = "quadrotor", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe, .report = report)
