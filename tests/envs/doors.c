// The door that the cue shows pays 1. Once the env has grown, a third pays 3 or -3, and there is a
// hint of that in large numbers.
#include <puffer/env.h>

typedef struct {
    bool grown, honest;
} Config;

static const PufParam PARAMS[] = {
    PUF_BOOL(grown, false, ""),
    PUF_BOOL(honest, true, "or else the hint is noise"),
    {0},
};

typedef struct {
    bool cue, luck, hint;
} Doors;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 1 + config->grown;
    spec->action_sizes[0] = 2 + config->grown;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config;
    info->low = 0, info->high = index ? 2000 : 1;
}

static void reset(const Config *config, Doors *doors, PufRng *rng, const PufTask *task) {
    (void)task;
    doors->cue = puf_rng_chance(rng, .5f);
    doors->luck = puf_rng_chance(rng, .5f);
    doors->hint = config->honest ? doors->luck : puf_rng_chance(rng, .5f);
}

static PufOutcome step(const Config *config, Doors *doors, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    const int door = action.discrete[0];
    const int pay = door == 2 ? 6 * doors->luck - 3 : door == doors->cue;
    return (PufOutcome){.reward = (float)pay, .terminated = true};
}

static void observe(const Config *config, const Doors *doors, void *row) {
    float *obs = row;
    obs[0] = doors->cue;
    if (config->grown) obs[1] = doors->hint ? 1010 : 1000;
}

PUF_ENV(Config, Doors, .name = "doors", .params = PARAMS, .describe = describe,
        .describe_obs = describe_obs, .reset = reset, .step = step, .observe = observe)
