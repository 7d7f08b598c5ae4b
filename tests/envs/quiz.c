// A quiz in any spaces. The first observation is 0 or 1, and each action dimension should repeat
// it. Agents end at random, and some sit steps out. With MASKED, action 2 is never allowed.
#include <puffer/env.h>

enum { MAX_AGENTS = 4 };

typedef struct {
    int32_t obs_size, rows, columns, dims, choices, agents;
    float density, legal, idle, ending, obs_offset;
    bool bytes, continuous;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(obs_size, 7, 1, 1000, ""),
    PUF_INT(rows, 0, 0, 100, "with columns, a shape of rows x columns x what is left of obs_size"),
    PUF_INT(columns, 0, 0, 100, ""),
    PUF_FLOAT(density, 1, 0, 1, "the share of the observation that may be other than 0"),
    PUF_INT(dims, 1, 1, 8, ""),
    PUF_INT(choices, 3, 3, 10000, "dimension i has i more"),
    PUF_FLOAT(legal, 0.02, 0, 1, "with MASKED, the share of the choices past the tenth"),
    PUF_INT(agents, 1, 1, MAX_AGENTS, ""),
    PUF_FLOAT(idle, 0, 0, 1, "the chance that an agent sits a step out"),
    PUF_FLOAT(ending, 0.1, 0, 1, "the chance that an agent's episode ends"),
    PUF_FLOAT(obs_offset, 0, 0, 1e6, "added to float observations"),
    PUF_BOOL(bytes, false, ""),
    PUF_BOOL(continuous, false, ""),
    {0},
};

typedef struct {
    uint32_t noise[MAX_AGENTS];
    uint8_t idle[MAX_AGENTS];
} Quiz;

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = config->agents;
    spec->obs_shape[0] = config->obs_size;
    if (config->rows && config->columns) {
        const int left = config->obs_size / config->rows / config->columns;
        memcpy(spec->obs_shape, (int32_t[]){config->rows, config->columns, left > 1 ? left : 0},
               12);
    }
    spec->obs_type = config->bytes ? PUF_UINT8 : PUF_FLOAT32;
    spec->action_type = config->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_dims = config->dims;
    for (int dim = 0; dim < config->dims; dim++) spec->action_sizes[dim] = config->choices + dim;
    spec->max_steps = 6;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    info->low = 0, info->high = config->obs_offset + 3;
    info->offset = index % 5 == 4 ? 0 : .5f;
    info->scale = index ? .25f : 2;
}

static void reset(const Config *config, Quiz *quiz, PufRng *rng, const PufTask *task) {
    (void)task;
    for (int agent = 0; agent < config->agents; agent++) {
        quiz->noise[agent] = puf_rng_next(rng);
        quiz->idle[agent] = puf_rng_chance(rng, config->idle);
    }
}

static bool step(const Config *config, Quiz *quiz, PufRng *rng, PufAgents agents) {
    for (int agent = 0; agent < config->agents; agent++) {
        agents.terminated[agent] = puf_rng_chance(rng, config->ending);
        for (int dim = 0; dim < config->dims && !quiz->idle[agent]; dim++) {
            const int at = agent * config->dims + dim, answer = quiz->noise[agent] & 1;
            const float merit = config->continuous
                                    ? 1 - fabsf(agents.actions.box[at] - (float)answer)
                                    : agents.actions.discrete[at] == answer;
            agents.rewards[agent] += merit / (float)config->dims;
        }
    }
    reset(config, quiz, rng, NULL);
    return false;
}

static void observe(const Config *config, const Quiz *quiz, void *obs) {
    for (int agent = 0, at = 0; agent < config->agents; agent++) {
        for (int i = 0; i < config->obs_size; i++, at++) {
            const bool shown =
                !i || puf_mix64(quiz->noise[agent] + (uint64_t)i) % 1000 < 1000 * config->density;
            const uint8_t value = shown ? quiz->noise[agent] >> i % 29 & (i ? 3 : 1) : 0;
            if (config->bytes) {
                ((uint8_t *)obs)[at] = value;
            } else {
                ((float *)obs)[at] = value + config->obs_offset;
            }
        }
    }
}

static void active(const Config *config, const Quiz *quiz, uint8_t *active) {
    for (int agent = 0; agent < config->agents; agent++) active[agent] = !quiz->idle[agent];
}

static void report(const Config *config, const Quiz *quiz, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)quiz;
    report->perf = report->score / (float)episode->length;
}

#ifdef MASKED
static void mask(const Config *config, const Quiz *quiz, uint8_t *allowed) {
    for (int agent = 0; agent < config->agents; agent++) {
        for (int dim = 0; dim < config->dims; dim++) {
            for (int i = 0; i < config->choices + dim; i++) {
                const uint32_t noise = quiz->noise[agent];
                *allowed++ =
                    i < 10 ? i < 2 || (i > 2 && noise >> (i + dim) & 1)
                           : puf_mix64(noise + (uint64_t)(i + dim)) % 1000 < 1000 * config->legal;
            }
        }
    }
}
#define MASK mask
#else
#define MASK NULL
#endif

PUF_ENV(Config, Quiz, .name = "quiz", .params = PARAMS, .describe = describe,
        .describe_obs = describe_obs, .reset = reset, .step_agents = step, .observe = observe,
        .active = active, .mask = MASK, .report = report)
