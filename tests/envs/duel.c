// Each step, every agent is paid the number that it plays, and some noise. An agent sees which one
// it is, and the step. With `turns`, they act one after another.
#include <puffer/env.h>

typedef struct {
    int32_t agents, steps;
    float noise;
    bool turns, paired, continuous, cyclic, gamble;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(agents, 2, 1, 4, ""),
    PUF_INT(steps, 5, 1, 100, "in a game"),
    PUF_FLOAT(noise, 0, 0, 100, "the scale of a logistic term in agent 0's pay"),
    PUF_BOOL(turns, false, ""),
    PUF_BOOL(paired, false, "it declares the teams 0,1,1,0"),
    PUF_BOOL(continuous, false, "actions are from 0 to 4"),
    PUF_BOOL(cyclic, false, "a number beats the two before it, round a circle of five"),
    PUF_BOOL(gamble, false, "only 0 pays: mostly 1, and now and then -40"),
    {0},
};

typedef struct {
    int32_t step;
} Duel;

static const char *describe(Config *config, PufSpec *spec) {
    static const uint8_t pairs[] = {0, 1, 1, 0};
    spec->agents = config->agents;
    spec->teams = config->paired ? pairs : NULL;
    spec->obs_shape[0] = 2;
    spec->action_type = config->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = 5;
    spec->action_low[0] = 0, spec->action_high[0] = 4;
    return NULL;
}

static void reset(const Config *config, Duel *duel, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    duel->step = 0;
}

static bool acts(const Config *config, const Duel *duel, int agent) {
    return !config->turns || duel->step % config->agents == agent;
}

static bool step(const Config *config, Duel *duel, PufRng *rng, PufAgents agents) {
    for (int agent = 0; agent < config->agents; agent++) {
        if (!acts(config, duel, agent)) continue;
        agents.rewards[agent] =
            config->continuous ? agents.actions.box[agent] : (float)agents.actions.discrete[agent];
        if (config->gamble)
            agents.rewards[agent] = agents.rewards[agent] ? 0 : puf_rng_chance(rng, .9f) ? 1 : -40;
    }
    if (config->cyclic) {
        const int lead = (5 + agents.actions.discrete[0] - agents.actions.discrete[1]) % 5;
        agents.rewards[0] = lead > 2 ? -1 : lead > 0, agents.rewards[1] = -agents.rewards[0];
    }
    const float chance = puf_rng_uniform(rng, 1e-6f, 1 - 1e-6f);
    agents.rewards[0] += config->noise * logf(chance / (1 - chance));
    return ++duel->step == config->steps;
}

static void observe(const Config *config, const Duel *duel, void *obs) {
    float (*rows)[2] = obs;
    for (int agent = 0; agent < config->agents; agent++) {
        rows[agent][0] = (float)agent, rows[agent][1] = (float)duel->step;
    }
}

static void active(const Config *config, const Duel *duel, uint8_t *active) {
    for (int agent = 0; agent < config->agents; agent++) active[agent] = acts(config, duel, agent);
}

PUF_ENV(Config, Duel, .name = "duel", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step, .observe = observe, .active = active)
