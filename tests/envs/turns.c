// Two agents take turns, and what they do changes nothing. The mover sees the move's number, and
// the other sees zeros. Each move may end the game, which pays agent 0 the number of moves and
// agent 1 as much less.
#include <puffer/env.h>

enum { MOST_MOVES = 6 };

typedef struct {
    int32_t moves;
    float ending;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(moves, 4, 1, MOST_MOVES, "the game ends at this one"),
    PUF_FLOAT(ending, 0, 0, 1, "the chance that it ends at each earlier one"),
    {0},
};

typedef struct {
    int32_t move;
} Game;

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = 2;
    spec->obs_shape[0] = config->moves;
    spec->action_sizes[0] = 2;
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    game->move = 0;
}

static bool step(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    if (game->move + 1 < config->moves && !puf_rng_chance(rng, config->ending)) {
        game->move++;
        return false;
    }
    agents.rewards[0] = (float)(game->move + 1);
    agents.rewards[1] = -agents.rewards[0];
    return true;
}

static void observe(const Config *config, const Game *game, void *rows) {
    float *obs = memset(rows, 0, 2 * (size_t)config->moves * sizeof(float));
    obs[config->moves * (game->move % 2) + game->move] = 1;
}

static void active(const Config *config, const Game *game, uint8_t *acts) {
    (void)config;
    acts[1] = game->move % 2;
    acts[0] = !acts[1];
}

PUF_ENV(Config, Game, .name = "turns", .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step, .observe = observe, .active = active)
