// Sparse: the only reward is for carrying the key, from the far end of one arm, to that of another.
#include <puffer/env.h>

typedef struct {
    int32_t arm;
} Config;

typedef struct {
    int32_t x, y;
    bool key;
} State;

static const PufParam PARAMS[] = {PUF_INT(arm, 5, 1, 100, "cells along a side"), {0}};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 3;
    spec->action_sizes[0] = 4;
    spec->max_steps = 7 * config->arm;
    return NULL;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *state = (State){0};
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)rng;
    int32_t *axis = action.discrete[0] < 2 ? &state->x : &state->y;
    const int next = *axis + 2 * (action.discrete[0] % 2) - 1;
    if (next >= 0 && next <= config->arm) *axis = next;
    state->key |= state->x == config->arm && state->y == 0;
    const bool opened = state->key && state->x == 0 && state->y == config->arm;
    return (PufOutcome){opened, opened};
}

static void observe(const Config *config, const State *state, void *obs) {
    (void)config;
    memcpy(obs, (float[]){(float)state->x, (float)state->y, state->key}, 3 * sizeof(float));
}

PUF_ENV(Config, State, .name = "vault", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe)
