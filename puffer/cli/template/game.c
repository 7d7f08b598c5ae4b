// Hex, for two. The players take turns to put a stone on an empty cell. Player 0 wins by joining
// the top and bottom edges, and player 1 the left and right. There are no draws.
// Change anything, then run `puffer check` again.
#include <puffer/env.h>

enum { MAX_SIZE = 11, MAX_CELLS = MAX_SIZE * MAX_SIZE, CELL_PIXELS = 48 };

// The parameters: each is a key under [env], and a flag such as --env.size=7.
typedef struct {
    int32_t size;
    bool opponent;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(size, 5, 3, MAX_SIZE, "cells along a side"),
    PUF_BOOL(opponent, false, "one agent, against a scripted player"),
    {0},
};

// One env's state: plain data, without pointers. Raise state_version below when you change it.
typedef struct {
    // [player][y * size + x], each from its own side: player 1's has x and y swapped, so that both
    // join top and bottom, and one policy can play either.
    bool stones[2][MAX_CELLS];
    int32_t mover;  // once the game is over, the winner
    int32_t seat;   // the player that agent 0 is
    bool over;
} Game;

static int agent_count(const Config *config) { return config->opponent ? 1 : 2; }
static int frame_width(const Config *config) { return CELL_PIXELS * (3 * config->size + 3) / 2; }
static int frame_height(const Config *config) { return CELL_PIXELS * (config->size + 1); }

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = agent_count(config);
    spec->obs_shape[0] = 2;  // the agent's stones, then the other player's
    spec->obs_shape[1] = spec->obs_shape[2] = config->size;
    spec->action_sizes[0] = config->size * config->size;
    spec->max_steps = 4 * config->size * config->size;  // only masked actions make a game this long
    spec->frame_width = frame_width(config), spec->frame_height = frame_height(config);
    spec->frame_rate = 2;
    spec->hides_nothing = true;  // so a search may look ahead: try --simulations=1000
    spec->rules = "Take turns to fill a cell. The first to join their two edges with a chain wins.";
    return NULL;  // or why these parameters cannot work
}

// ---- The rules

// The same cell, from the other player's side.
static int flipped(int size, int cell) { return cell % size * size + cell / size; }

static bool is_empty(int size, const Game *game, int player, int cell) {
    return !game->stones[player][cell] && !game->stones[1 - player][flipped(size, cell)];
}

// Whether a chain leads from (x, y) to the bottom edge. It takes away the stones that it visits.
static bool leads_down(int size, bool *stones, int x, int y) {
    if (x < 0 || x >= size || y < 0 || !stones[y * size + x]) return false;
    stones[y * size + x] = false;
    return y == size - 1 || leads_down(size, stones, x, y + 1) ||
           leads_down(size, stones, x - 1, y + 1) || leads_down(size, stones, x - 1, y) ||
           leads_down(size, stones, x + 1, y) || leads_down(size, stones, x, y - 1) ||
           leads_down(size, stones, x + 1, y - 1);
}

static bool would_win(int size, const Game *game, int player, int cell) {
    bool stones[MAX_CELLS];
    memcpy(stones, game->stones[player], sizeof stones);
    stones[cell] = true;
    for (int x = 0; x < size; x++) {
        if (leads_down(size, stones, x, 0)) return true;
    }
    return false;
}

static void play(int size, Game *game, int cell) {
    game->over = would_win(size, game, game->mover, cell);
    game->stones[game->mover][cell] = true;
    if (!game->over) game->mover = 1 - game->mover;
}

// Wins if it can, blocks if it must, and otherwise plays anywhere.
static int scripted_move(int size, const Game *game, PufRng *rng) {
    int empty[MAX_CELLS], count = 0, block = -1;
    for (int cell = 0; cell < size * size; cell++) {
        if (!is_empty(size, game, game->mover, cell)) continue;
        if (would_win(size, game, game->mover, cell)) return cell;
        if (would_win(size, game, 1 - game->mover, flipped(size, cell))) block = cell;
        empty[count++] = cell;
    }
    return block >= 0 ? block : empty[puf_rng_below(rng, count)];
}

// ---- The agents

static int player_of(const Game *game, int agent) { return (game->seat + agent) % 2; }

static void let_opponent_move(const Config *config, Game *game, PufRng *rng) {
    if (!config->opponent || game->over || game->mover == game->seat) return;
    play(config->size, game, scripted_move(config->size, game, rng));
}

// All chance must come from `rng`: that is what makes runs repeat, and resume.
static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)task;
    *game = (Game){.seat = config->opponent ? puf_rng_below(rng, 2) : 0};
    let_opponent_move(config, game, rng);
}

// Gives true when the game is over, which ends every agent's episode.
static bool step_agents(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    const int cell = agents.actions.discrete[config->opponent ? 0 : game->mover];
    if (!is_empty(config->size, game, game->mover, cell)) return false;  // masked: change nothing
    play(config->size, game, cell);
    let_opponent_move(config, game, rng);
    if (!game->over) return false;
    for (int agent = 0; agent < agent_count(config); agent++) {
        agents.rewards[agent] = player_of(game, agent) == game->mover ? 1 : -1;
    }
    return true;
}

// Write every element for every agent, whether or not it is to move.
static void observe(const Config *config, const Game *game, void *rows) {
    const int cells = config->size * config->size;
    for (int agent = 0; agent < agent_count(config); agent++) {
        const int player = player_of(game, agent);
        float *obs = (float *)rows + agent * 2 * cells;
        for (int cell = 0; cell < cells; cell++) {
            obs[cell] = game->stones[player][cell];
            obs[cells + cell] = game->stones[1 - player][flipped(config->size, cell)];
        }
    }
}

// Some action must always be allowed, even on a board that the last move has filled.
static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    const int cells = config->size * config->size;
    for (int agent = 0; agent < agent_count(config); agent++) {
        for (int cell = 0; cell < cells; cell++) {
            *allowed++ = game->over || is_empty(config->size, game, player_of(game, agent), cell);
        }
    }
}

// Only the mover acts. The other agent is still paid when the game ends.
static void active(const Config *config, const Game *game, uint8_t *acts) {
    for (int agent = 0; agent < agent_count(config); agent++) {
        acts[agent] = player_of(game, agent) == game->mover;
    }
}

// `puffer match RUN expert` plays against this, and --train.imitate=expert learns from it.
static void expert(const Config *config, const Game *game, PufRng *rng, int agent,
                   PufChoice action) {
    (void)agent;  // only the mover is asked
    action.discrete[0] = scripted_move(config->size, game, rng);
}

// The score is the return, and `perf` the share of games won. Two agents always average 0 and 0.5,
// so judge a policy with --env.opponent=true.
static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game;
    report->perf = episode->total_reward > 0;
}

// Without this, the higher return would win.
static int winner(const Config *config, const Game *game) {
    (void)config;
    return game->over ? game->mover != game->seat : PUF_DRAW;
}

// ---- The picture, and the page

// Each row is half a cell to the right of the one above. Dots show whose edge is whose.
static PufPoint middle_of(int x, int y) {
    return (PufPoint){CELL_PIXELS * ((float)x + (float)y / 2 + 1.5f),
                      CELL_PIXELS * (0.87f * (float)y + 1.25f)};
}

static void draw_cell(PufFrame frame, int x, int y, float radius, PufColor color) {
    puf_draw_disc(frame, middle_of(x, y).x, middle_of(x, y).y, CELL_PIXELS * radius, color);
}

// Agent 0 is red, and joins top and bottom.
static void render(const Config *config, const Game *game, PufFrame frame) {
    const int size = config->size, red = player_of(game, 0);
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (int i = 0; i < size; i++) {
        draw_cell(frame, i, -1, 0.1f, PUF_RED), draw_cell(frame, i, size, 0.1f, PUF_RED);
        draw_cell(frame, -1, i, 0.1f, PUF_CYAN), draw_cell(frame, size, i, 0.1f, PUF_CYAN);
    }
    for (int cell = 0; cell < size * size; cell++) {
        PufColor color = game->stones[red][cell] ? PUF_RED : PUF_PANEL;
        if (game->stones[1 - red][flipped(size, cell)]) color = PUF_CYAN;
        draw_cell(frame, cell % size, cell / size, 0.46f, color);
    }
}

// A click on a cell plays it, and the page lets keys pick one. Agent 1's actions have x and y
// swapped, as its observation has.
static void describe_seat(const Config *config, int agent, PufSeat *seat) {
    const float width = (float)frame_width(config), height = (float)frame_height(config),
                reach = CELL_PIXELS / 2;
    seat->name = agent ? "blue, and join left and right" : "red, and join top and bottom";
    for (int action = 0; action < config->size * config->size; action++) {
        const int cell = agent ? flipped(config->size, action) : action;
        const PufPoint at = middle_of(cell % config->size, cell / config->size);
        seat->controls[action] = (PufControl){"",
                                              NULL,
                                              (at.x - reach) / width,
                                              (at.y - reach) / height,
                                              (at.x + reach) / width,
                                              (at.y + reach) / height};
    }
}

PUF_ENV(Config, Game, .name = "NAME", .summary = "Join your two edges before the other player does",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step_agents, .observe = observe, .mask = mask, .active = active,
        .expert = expert, .report = report, .render = render, .winner = winner,
        .describe_seat = describe_seat)
