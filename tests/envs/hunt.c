// Agent i is caught at step i + 1, and the game ends with the last. With `returns`, one that is
// caught is back a step later.
#include <puffer/env.h>

enum { AGENTS = 3 };

typedef struct {
    bool returns;
} Config;

static const PufParam PARAMS[] = {PUF_BOOL(returns, false, ""), {0}};

typedef struct {
    int32_t caught;
} Hunt;

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->agents = AGENTS;
    spec->obs_shape[0] = 1;
    spec->action_sizes[0] = 2;
    spec->metrics[0] = "caught";
    return NULL;
}

static void reset(const Config *config, Hunt *hunt, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    hunt->caught = 0;
}

static bool step(const Config *config, Hunt *hunt, PufRng *rng, PufAgents agents) {
    (void)config, (void)rng;
    agents.terminated[hunt->caught] = true;
    return ++hunt->caught == AGENTS;
}

static void observe(const Config *config, const Hunt *hunt, void *obs) {
    (void)config;
    for (int i = 0; i < AGENTS; i++) ((float *)obs)[i] = (float)hunt->caught;
}

static void active(const Config *config, const Hunt *hunt, uint8_t *acts) {
    for (int i = 0; i < AGENTS; i++) {
        acts[i] = config->returns ? i != hunt->caught - 1 : i >= hunt->caught;
    }
}

static void report(const Config *config, const Hunt *hunt, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)episode;
    report->score = report->metrics[0] = (float)hunt->caught;
}

PUF_ENV(Config, Hunt, .name = "hunt", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step, .observe = observe, .active = active, .report = report)
