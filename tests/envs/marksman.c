// One shot at the nearest of some targets. It hits if it is close along every axis.
#include <math.h>
#include <puffer/env.h>

enum { TARGETS = 8, AXES = 6 };

typedef struct {
    float fickle;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(fickle, 0, 0, 1, "the chance that the expert aims at a corner"), {0}};

typedef struct {
    float place[AXES], distance;
} Target;

typedef struct {
    Target targets[TARGETS];
} Range;

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_parts[0] = puf_set("targets", TARGETS, AXES + 1);
    spec->action_parts[0] = puf_box("aim", AXES, -1, 1);
    return NULL;
}

static void reset(const Config *config, Range *range, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    for (Target *each = range->targets; each < range->targets + TARGETS; each++) {
        for (int i = 0; i < AXES; i++) each->place[i] = puf_rng_uniform(rng, -1, 1);
        each->distance = puf_rng_uniform(rng, 1, 2);
    }
}

static const float *nearest_place(const Range *range) {
    const Target *nearest = range->targets;
    for (const Target *each = nearest; each < range->targets + TARGETS; each++) {
        if (each->distance < nearest->distance) nearest = each;
    }
    return nearest->place;
}

static PufOutcome step(const Config *config, Range *range, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    bool hits = true;
    for (int i = 0; i < AXES; i++) hits &= fabsf(action.box[i] - nearest_place(range)[i]) < .15f;
    return (PufOutcome){hits, true};
}

static void observe(const Config *config, const Range *range, void *obs) {
    (void)config;
    memcpy(obs, range, sizeof *range);
}

static void expert(const Config *config, const Range *range, PufRng *rng, int agent,
                   PufChoice action) {
    (void)agent;
    const bool strays = puf_rng_chance(rng, config->fickle);
    for (int i = 0; i < AXES; i++) action.box[i] = strays ? 1 : nearest_place(range)[i];
}

PUF_ENV(Config, Range, .name = "marksman", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe, .expert = expert)
