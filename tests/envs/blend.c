// Name the number that is shown, with a box. It can be seen in parts, and played by two teams.
#include <puffer/env.h>

typedef struct {
    bool parts, teams;
} Config;

static const PufParam PARAMS[] = {
    PUF_BOOL(parts, false, "a set and some bytes, beside the number"),
    PUF_BOOL(teams, false, "two agents, of which the second lacks the bytes"),
    {0},
};

typedef struct {
    float shown, things[2][2];
    uint8_t lamps[4];
} Blend;

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = 1 + config->teams;
    spec->action_type = PUF_BOX;
    spec->max_steps = 5;
    if (!config->parts) {
        spec->obs_shape[0] = 1;
        return NULL;
    }
    spec->obs_parts[0] = puf_floats("shown", 1);
    spec->obs_parts[1] = puf_set("things", 2, 2);
    spec->obs_parts[2] = puf_bytes("lamps", 4);
    spec->team_specs[0] = puf_team("first", NULL, NULL);
    spec->team_specs[1] = puf_team("second", "shown things", NULL);
    return NULL;
}

static void reset(const Config *config, Blend *blend, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    const float shown = puf_rng_uniform(rng, -1, 1);
    *blend = (Blend){shown, {{0, 0}, {shown, 1}}, {shown > 0, 7, 0, 200}};
}

static bool step(const Config *config, Blend *blend, PufRng *rng, PufAgents agents) {
    for (int agent = 0; agent <= config->teams; agent++) {
        agents.rewards[agent] = -fabsf(agents.actions.box[agent] - blend->shown);
    }
    reset(config, blend, rng, NULL);
    return puf_rng_chance(rng, 0.1f);
}

static void observe(const Config *config, const Blend *blend, void *rows) {
    const size_t size = config->parts ? sizeof *blend : sizeof blend->shown;
    for (int agent = 0; agent <= config->teams; agent++)
        memcpy((char *)rows + agent * size, blend, size);
}

static void expert(const Config *config, const Blend *blend, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng, (void)agent;
    action.box[0] = blend->shown;
}

PUF_ENV(Config, Blend, .name = "blend", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step, .observe = observe, .expert = expert)
