// Three agents take turns, whatever they choose. The first folds at once, for -1. Unless that ends
// the game, the others play on, and earn 1 and 2.
#include <puffer/env.h>

typedef struct {
    int32_t turns;
} Config;

static const PufParam PARAMS[] = {PUF_INT(turns, 9, 1, 100, "in a game"), {0}};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->agents = 3, spec->obs_shape[0] = 1, spec->action_sizes[0] = 2;
    return NULL;
}

static void reset(const Config *config, int32_t *turn, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *turn = 0;
}

static bool step_agents(const Config *config, int32_t *turn, PufRng *rng, PufAgents agents) {
    (void)rng;
    if (++*turn == 1) agents.terminated[0] = 1, agents.rewards[0] = -1;
    if (*turn > 1 && *turn == config->turns) agents.rewards[1] = 1, agents.rewards[2] = 2;
    return *turn == config->turns;
}

static void observe(const Config *config, const int32_t *turn, void *obs) {
    (void)config;
    for (int i = 0; i < 3; i++) ((float *)obs)[i] = (float)*turn;
}

static void active(const Config *config, const int32_t *turn, uint8_t *acts) {
    (void)config;
    for (int i = 0; i < 3; i++) acts[i] = i == (*turn ? 2 - *turn % 2 : 0);
}

PUF_ENV(Config, int32_t, .name = "fold", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step_agents, .observe = observe, .active = active)
