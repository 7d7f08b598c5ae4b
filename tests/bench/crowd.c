// Some things in scattered slots, at almost no cost of its own: for timing the set encoder.
#include <puffer/env.h>

enum { SLOTS = 64, FIELDS = 8, OWN = 8 };

typedef struct {
    int32_t things;
} Config;

static const PufParam PARAMS[] = {PUF_INT(things, 16, 0, SLOTS, "the slots in use"), {0}};

typedef struct {
    float things[SLOTS][FIELDS], own[OWN];
} Crowd;

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_parts[0] = puf_set("things", SLOTS, FIELDS);
    spec->obs_parts[1] = puf_floats("own", OWN);
    spec->action_sizes[0] = 4;
    spec->max_steps = 1000;
    return NULL;
}

static void reset(const Config *config, Crowd *crowd, PufRng *rng, const PufTask *task) {
    (void)task;
    memset(crowd, 0, sizeof *crowd);
    for (int left = config->things; left;) {
        float *thing = crowd->things[puf_rng_below(rng, SLOTS)];
        left -= !thing[0];
        for (int i = 0; i < FIELDS; i++) thing[i] = puf_rng_uniform(rng, 1, 2);
    }
}

static PufOutcome step(const Config *config, Crowd *crowd, PufRng *rng, PufAction action) {
    (void)config;
    crowd->own[action.discrete[0]] = puf_rng_uniform(rng, -1, 1);
    return (PufOutcome){.reward = crowd->own[0]};
}

static void observe(const Config *config, const Crowd *crowd, void *obs) {
    (void)config;
    memcpy(obs, crowd, sizeof *crowd);
}

PUF_ENV(Config, Crowd, .name = "crowd", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe)
