// Two players take one to three stones in turn, and the last stone wins. So the winning move leaves
// a multiple of four.
#include <puffer/env.h>

enum { MOST = 24 };

typedef struct {
    int32_t heap;
    bool wide, together, names_winner;
    float loss;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(heap, 13, 4, MOST, "the most stones at the start"),
    PUF_BOOL(wide, false, "two choices of 0 or 1 add up, with 1, to the stones taken"),
    PUF_BOOL(together, false, "both agents are active"),
    PUF_BOOL(names_winner, true, "or else every game counts as a draw"),
    PUF_FLOAT(loss, -1, -1, 0, "the loser's reward"),
    {0},
};

typedef struct {
    int32_t heap, mover;
} Game;

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = 2, spec->obs_shape[0] = MOST + 1, spec->hides_nothing = true;
    spec->action_dims = config->wide ? 2 : 1;
    spec->action_sizes[0] = config->wide ? 2 : 3, spec->action_sizes[1] = 2 * config->wide;
    spec->frame_width = spec->frame_height = 40;
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)task;
    *game = (Game){4 + puf_rng_below(rng, config->heap - 3), 0};
}

static bool step_agents(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    (void)rng;
    const int32_t *own = agents.actions.discrete + game->mover * (config->wide ? 2 : 1);
    const int taken = 1 + own[0] + (config->wide ? own[1] : 0);
    if (taken > game->heap && !config->wide) return false;
    game->heap = taken < game->heap ? game->heap - taken : 0, game->mover ^= 1;
    if (!game->heap) agents.rewards[!game->mover] = 1, agents.rewards[game->mover] = config->loss;
    return !game->heap;
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    for (int i = 0; i < 2 * (MOST + 1); i++) ((float *)obs)[i] = i % (MOST + 1) == game->heap;
}

static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    const int size = config->wide ? 4 : 3;
    for (int i = 0; i < 2 * size; i++)
        allowed[i] = config->wide || !(i % size) || i % size < game->heap;
}

static void active(const Config *config, const Game *game, uint8_t *acts) {
    for (int agent = 0; agent < 2; agent++) acts[agent] = config->together || agent == game->mover;
}

static void expert(const Config *config, const Game *game, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng, (void)agent;
    *action.discrete = game->heap % 4 ? game->heap % 4 - 1 : 0;
}

static int winner(const Config *config, const Game *game) {
    return config->names_winner && !game->heap ? !game->mover : PUF_DRAW;
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    puf_draw_fill(frame, (PufColor)game->heap);
}

PUF_ENV(Config, Game, .name = "nim", .state_version = 1, .params = PARAMS, .describe = describe,
        .reset = reset, .step_agents = step_agents, .observe = observe, .mask = mask,
        .active = active, .expert = expert, .winner = winner, .render = render)
