// Knows the rule of policy.action_repeat. It pays 1 for a new choice where one is due, and fines an
// action that should have been held, or that is masked.
#include <puffer/env.h>

enum { AGENTS = 2, CHOICES = 24, FINE = 1000000 };

typedef struct {
    int32_t agents, repeat;
    float masking, ending;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(agents, 1, 1, AGENTS, ""),
    PUF_INT(repeat, 3, 1, 100, "that it expects"),
    PUF_FLOAT(masking, 0.15, 0, 1, "of the choices but the first, at each step"),
    PUF_FLOAT(ending, 0.1, 0, 1, "the chance that an agent's episode ends"),
    {0},
};

typedef struct {
    int32_t steps, left[AGENTS], choice[AGENTS];
    float number[AGENTS];
    uint8_t allowed[AGENTS][CHOICES], acts[AGENTS];
} Holder;

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = config->agents;
    spec->obs_shape[0] = 1;
    spec->max_steps = 14;
    spec->frame_width = spec->frame_height = 8;
    spec->action_parts[0] = puf_box("number", 1, -10, 30);
    spec->action_parts[1] = puf_choice("choice", CHOICES);
    return NULL;
}

static void deal(const Config *config, Holder *holder, PufRng *rng) {
    for (int agent = 0; agent < config->agents; agent++) {
#ifdef TAKES_TURNS
        holder->acts[agent] = puf_rng_float(rng) < 0.7f;
#else
        holder->acts[agent] = true;
#endif
        for (int i = 0; i < CHOICES; i++)
            holder->allowed[agent][i] = !i || puf_rng_float(rng) >= config->masking;
    }
}

static void reset(const Config *config, Holder *holder, PufRng *rng, const PufTask *task) {
    (void)task;
    *holder = (Holder){0};
    deal(config, holder, rng);
}

static bool step(const Config *config, Holder *holder, PufRng *rng, PufAgents agents) {
    for (int i = 0; i < config->agents; i++) {
        if (!holder->acts[i]) continue;
        const float number = agents.actions.box[2 * i];
        const int choice = agents.actions.discrete[2 * i + 1];
        if (holder->left[i] && holder->allowed[i][holder->choice[i]]) {
            agents.rewards[i] =
                -FINE * (choice != holder->choice[i] || number != holder->number[i]);
        } else {
            agents.rewards[i] = holder->allowed[i][choice] ? choice != holder->choice[i] : -FINE;
            holder->left[i] = config->repeat;
        }
        holder->choice[i] = choice, holder->number[i] = number, holder->left[i]--;
        if (puf_rng_float(rng) < config->ending) agents.terminated[i] = true, holder->left[i] = 0;
    }
    holder->steps++;
    deal(config, holder, rng);
    return false;
}

static void observe(const Config *config, const Holder *holder, void *obs) {
    for (int i = 0; i < config->agents; i++) ((float *)obs)[i] = (float)holder->steps;
}

static void mask(const Config *config, const Holder *holder, uint8_t *allowed) {
    memcpy(allowed, holder->allowed, (size_t)config->agents * CHOICES);
}

static void render(const Config *config, const Holder *holder, PufFrame frame) {
    (void)config;
    memset(frame.pixels, holder->steps, 3 * 8 * 8);
}

static void expert(const Config *config, const Holder *holder, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng;
    const int wanted = (holder->steps + 1) % CHOICES;
    action.discrete[1] = holder->allowed[agent][wanted] ? wanted : 0;
}

#ifdef TAKES_TURNS
static void active(const Config *config, const Holder *holder, uint8_t *acts) {
    memcpy(acts, holder->acts, (size_t)config->agents);
}
#define ACTIVE active
#else
#define ACTIVE NULL
#endif

PUF_ENV(Config, Holder, .name = "holder", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step, .observe = observe, .mask = mask, .render = render, .expert = expert,
        .active = ACTIVE)
