// A prize of 1 lies under one of three shells, and under the marked one 60% of the time. The fourth
// choice takes a sure sum, on average, in place of a guess.
#include <puffer/env.h>

enum { SHELLS = 3 };

typedef struct {
    float sure;
    bool peeks, smudges, forgets, is_open;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(sure, 0.3, 0, 1, "what the fourth choice pays, give or take 0.2"),
    PUF_BOOL(peeks, false, "redraw often leaves the prize where it is"),
    PUF_BOOL(smudges, false, "redraw moves the mark"),
    PUF_BOOL(forgets, false, "redraw always leaves it there"),
    PUF_BOOL(is_open, false, "it claims to hide nothing"),
    {0},
};

typedef struct {
    int32_t mark, prize;
} Table;

static const char *describe(Config *config, PufSpec *spec) {
    spec->hides_nothing = config->is_open;
    spec->obs_shape[0] = SHELLS, spec->action_sizes[0] = SHELLS + 1;
    return NULL;
}

static void hide(Table *table, PufRng *rng) {
    const int offset = puf_rng_chance(rng, .6f) ? 0 : 1 + puf_rng_below(rng, SHELLS - 1);
    table->prize = (table->mark + offset) % SHELLS;
}

static void reset(const Config *config, Table *table, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    table->mark = puf_rng_below(rng, SHELLS);
    hide(table, rng);
}

static PufOutcome step(const Config *config, Table *table, PufRng *rng, PufAction action) {
    const bool guesses = *action.discrete < SHELLS;
    const float paid = config->sure + puf_rng_uniform(rng, -.2f, .2f);
    return (PufOutcome){guesses ? *action.discrete == table->prize : paid, true};
}

static void observe(const Config *config, const Table *table, void *obs) {
    (void)config;
    for (int shell = 0; shell < SHELLS; shell++) ((float *)obs)[shell] = shell == table->mark;
}

static void redraw(const Config *config, Table *table, PufRng *rng, int agent) {
    (void)agent;
    if (config->smudges) table->mark = puf_rng_below(rng, SHELLS);
    if (!config->forgets && !(config->peeks && puf_rng_chance(rng, .5f))) hide(table, rng);
}

PUF_ENV(Config, Table, .name = "shells", .state_version = 1, .params = PARAMS, .describe = describe,
        .reset = reset, .step = step, .observe = observe, .redraw = redraw)
