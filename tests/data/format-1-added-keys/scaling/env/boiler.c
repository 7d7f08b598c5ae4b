// Badly scaled: it sees kelvins, pascals and a leak in cubic metres, sets a heater in watts, and is
// fined thousands. The score is the share of steps within a kelvin of the target.
#include <puffer/env.h>

typedef struct {
    char unused;
} Config;

typedef struct {
    float kelvins, target, leak;
    int32_t on_target;
} State;

enum { STEPS = 100 };

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = 3;
    spec->action_type = PUF_BOX;
    spec->action_low[0] = 2000, spec->action_high[0] = 50000;
    spec->max_steps = STEPS;
    return NULL;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    state->kelvins = puf_rng_uniform(rng, 340, 360);
    state->target = puf_rng_uniform(rng, 340, 360);
    state->leak = puf_rng_uniform(rng, 1e-5f, 4e-5f);
    state->on_target = 0;
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction heater) {
    (void)config;
    state->kelvins += heater.box[0] / 1e4f - state->leak * 1e5f + puf_rng_uniform(rng, -.2f, .2f);
    const float error = fabsf(state->kelvins - state->target);
    state->on_target += error < 1;
    return (PufOutcome){.reward = -3000 * error};
}

static void observe(const Config *config, const State *state, void *obs) {
    (void)config;
    memcpy(obs, (float[]){state->kelvins, 1e5f + 900 * state->target, state->leak},
           3 * sizeof(float));
}

static void report(const Config *config, const State *state, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)episode;
    report->score = report->perf = (float)state->on_target / STEPS;
}

PUF_ENV(Config, State, .name = "boiler", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .report = report)
