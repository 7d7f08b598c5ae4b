// Two large weights that differ by a little, in one step: it pays for naming the heavier.
#include <puffer/env.h>

typedef struct {
    float gap;
} Config;

typedef struct {
    float weights[2];
} State;

static const PufParam PARAMS[] = {
    PUF_FLOAT(gap, 0.002, 0, 1, "the largest difference, as a share of the range"),
    {0},
};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = 2;
    spec->action_sizes[0] = 2;
    spec->max_steps = 2;
    return NULL;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)task;
    state->weights[0] = puf_rng_uniform(rng, 1000, 2000);
    state->weights[1] = state->weights[0] + 1000 * puf_rng_uniform(rng, -config->gap, config->gap);
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    const bool is_right = action.discrete[0] == (state->weights[1] > state->weights[0]);
    return (PufOutcome){.reward = is_right, .terminated = true};
}

static void observe(const Config *config, const State *state, void *obs) {
    (void)config;
    memcpy(obs, state->weights, sizeof state->weights);
}

PUF_ENV(Config, State, .name = "scales", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe)
