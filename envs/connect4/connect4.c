// Connect Four: two agents take turns, or one plays against a minimax search. Full columns are
// masked.
#include <puffer/env.h>

enum { ROWS = 6, COLUMNS = 7, PLAYERS = 2, PITCH = 8 };

// A byte for each row, from the bottom up. Its top bit stays clear, so that no line wraps around.
typedef uint64_t Cells;

static const Cells BOARD = 0x7f7f7f7f7f7f, BOTTOM_ROW = 0x7f, LEFT_COLUMN = 0x010101010101;
static const int DIRECTIONS[] = {1, PITCH - 1, PITCH, PITCH + 1};  // bits to a line's next cell

typedef struct {
    int32_t opening, opponent;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(opening, 0, 0, 30, "a game starts with up to this many random moves"),
    PUF_INT(opponent, 0, 0, 12, "the depth of a minimax player that takes one seat; 0: two agents"),
    {0},
};

typedef struct {
    Cells own, other;  // the discs of the player to move, and of the one who waits
} Position;

typedef struct {
    Position position;
    Cells last_move;
    uint8_t mover;  // player 0 drops the first disc
    uint8_t seat;   // the player that row 0 controls
} Game;

#define COLUMN(n) {#n, #n, (50 * n - 35) / 380.f, 0, (50 * n + 15) / 380.f, 1}
static const PufControl CONTROLS[] = {COLUMN(1), COLUMN(2), COLUMN(3), COLUMN(4),
                                      COLUMN(5), COLUMN(6), COLUMN(7)};

static const char *describe(Config *config, PufSpec *spec) {
    spec->agents = config->opponent ? 1 : PLAYERS;
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = PLAYERS;
    spec->obs_shape[1] = ROWS;
    spec->obs_shape[2] = COLUMNS;
    spec->action_sizes[0] = COLUMNS;
    spec->controls = CONTROLS;
    spec->rules = "Take turns to drop a disc in a column. Four in a line wins.";
    spec->hides_nothing = true;
    spec->training_params = "opening";
    spec->max_steps = 100;  // only masked actions can make a game this long
    if (config->opponent >= 6) spec->block_envs = 2;
    spec->frame_width = 380;
    spec->frame_height = 380;
    spec->frame_rate = 3;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = 1;
}

// ---- Rules

// The lowest empty cell of each column.
static Cells legal_moves(Position position) {
    const Cells taken = position.own | position.other;
    return (taken << PITCH | BOTTOM_ROW) & ~taken & BOARD;
}

static Cells in_column(Cells cells, int column) { return cells & LEFT_COLUMN << column; }

static Position after(Position position, Cells move) {
    return (Position){.own = position.other, .other = position.own | move};
}

// The cells, empty or not, that make a line of four with three of these discs.
static Cells completing_cells(Cells discs) {
    Cells cells = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const int step = DIRECTIONS[i];
        const Cells two_behind = discs << step & discs << 2 * step;
        const Cells two_ahead = discs >> step & discs >> 2 * step;
        cells |= two_behind & (discs << 3 * step | discs >> step);
        cells |= two_ahead & (discs >> 3 * step | discs << step);
    }
    return cells & BOARD;
}

// Gives whether the move wins.
static bool play(Game *game, Cells move) {
    const bool wins = completing_cells(game->position.own) & move;
    game->position = after(game->position, move);
    game->last_move = move;
    game->mover ^= 1;
    return wins;
}

static Cells random_cell(Cells cells, PufRng *rng) {
    for (int skip = puf_rng_below(rng, __builtin_popcountll(cells)); skip; skip--) {
        cells &= cells - 1;
    }
    return cells & -cells;
}

// ---- The scripted opponent

// The mover's value, looking `depth` >= 1 moves ahead. A win is worth the depth left at its move,
// so that sooner is better; a draw or an unfinished game is worth 0.
static int search(Position position, int depth, int alpha, int beta) {
    Cells moves = legal_moves(position);
    if (moves & completing_cells(position.own)) return depth;
    if (!moves || depth == 1) return 0;
    for (; moves && alpha < beta; moves &= moves - 1) {
        const int value = -search(after(position, moves & -moves), depth - 1, -beta, -alpha);
        if (value > alpha) alpha = value;
    }
    return alpha;
}

// Moves are tried in a random order, so the first of the best is any of them with equal chance.
static Cells minimax_move(Position position, int depth, PufRng *rng) {
    Cells moves = legal_moves(position);
    const Cells wins = moves & completing_cells(position.own);
    if (wins || depth == 1) return random_cell(wins ? wins : moves, rng);
    Cells best = 0;
    for (int best_value = -depth; moves;) {
        const Cells move = random_cell(moves, rng);
        const int value = -search(after(position, move), depth - 1, -depth, -best_value);
        if (value > best_value) best = move, best_value = value;
        moves ^= move;
    }
    return best;
}

// ---- Episodes

// The moves after which the other player cannot win at once.
static Cells safe_moves(Position position) {
    const Cells moves = legal_moves(position), threats = completing_cells(position.other);
    const Cells blocks = moves & threats;
    if (blocks & (blocks - 1)) return 0;
    return (blocks ? blocks : moves) & ~(threats >> PITCH);
}

// Safe moves never finish the game, and leave both players a turn: an agent that has not acted has
// no episode, so its loss would go unpaid. Gives false at a dead end.
static bool try_opening(Game *game, int length, PufRng *rng) {
    *game = (Game){0};
    for (int played = 0; played < length; played++) {
        const Cells moves = safe_moves(game->position);
        if (!moves) return false;
        play(game, random_cell(moves, rng));
    }
    return true;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)task;
    const int length = puf_rng_below(rng, config->opening + 1);
    while (!try_opening(game, length, rng)) continue;
    if (!config->opponent) return;
    game->seat = (uint8_t)puf_rng_below(rng, PLAYERS);
    if (game->mover != game->seat) play(game, minimax_move(game->position, config->opponent, rng));
}

static bool step_agents(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    const int row = game->mover ^ game->seat;
    const Cells move = in_column(legal_moves(game->position), agents.actions.discrete[row]);
    if (!move) return false;
    if (play(game, move)) {
        agents.rewards[row] = 1;
        if (!config->opponent) agents.rewards[!row] = -1;
        return true;
    }
    if (config->opponent && legal_moves(game->position) &&
        play(game, minimax_move(game->position, config->opponent, rng))) {
        agents.rewards[row] = -1;
        return true;
    }
    return !legal_moves(game->position);
}

static Cells discs_of(const Game *game, int player) {
    return player == game->mover ? game->position.own : game->position.other;
}

// Bit i of the bottom row becomes byte i, on a little-endian machine.
static uint64_t row_bytes(Cells cells) {
    return (cells & BOTTOM_ROW) * 0x0002040810204081 & 0x0101010101010101;
}

// Each row but the last is stored as a whole word, whose spare byte the next row overwrites.
static void write_plane(uint8_t *plane, Cells discs) {
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++) {
        const uint64_t bytes = row_bytes(discs >> row * PITCH);
        memcpy(plane + row * COLUMNS, &bytes, row < ROWS - 1 ? sizeof bytes : COLUMNS);
    }
}

static void observe(const Config *config, const Game *game, void *obs) {
    uint8_t (*planes)[PLAYERS][ROWS * COLUMNS] = obs;
    const Cells own = discs_of(game, game->seat), other = discs_of(game, !game->seat);
    write_plane(planes[0][0], own);
    write_plane(planes[0][1], other);
    if (config->opponent) return;
    write_plane(planes[1][0], other);
    write_plane(planes[1][1], own);
}

static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    const Cells empty = ~(game->position.own | game->position.other);
    const uint64_t open = row_bytes(empty >> (ROWS - 1) * PITCH);
    memcpy(allowed, &open, COLUMNS);
    if (!config->opponent) memcpy(allowed + COLUMNS, &open, COLUMNS);
}

static void active(const Config *config, const Game *game, uint8_t *acts) {
    acts[0] = config->opponent || game->mover == 0;
    if (!config->opponent) acts[1] = game->mover == 1;
}

// The last move is only for the picture. Without it, a search merges more positions.
static void redraw(const Config *config, Game *game, PufRng *rng, int agent) {
    (void)config, (void)rng, (void)agent;
    game->last_move = 0;
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game;
    report->perf = (float)(episode->total_reward + 1) / 2;
}

// ---- Drawing

static void draw_piece(PufFrame frame, float x, float y, float radius, int player) {
    static const PufColor rims[] = {0xc44842, 0xd1ab38}, faces[] = {PUF_RED, PUF_YELLOW};
    puf_draw_disc(frame, x, y, radius, rims[player]);
    puf_draw_disc(frame, x, y, .76f * radius, faces[player]);
}

// A dot marks the last move, and a ring each disc of a winning line. The next disc waits on top.
static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    const float pitch = 50, radius = 20, left = 40, bottom = 340;
    const Cells winning = completing_cells(game->position.other) & game->position.other;
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_box(frame, 9, 59, 362, 312, 16, 0x3560b8);
    if (!winning && legal_moves(game->position)) draw_piece(frame, 190, 30, radius, game->mover);
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            const Cells cell = (Cells)1 << (row * PITCH + column);
            const float x = left + pitch * (float)column, y = bottom - pitch * (float)row;
            puf_draw_disc(frame, x, y, radius + 3, cell & winning ? PUF_WHITE : 0x294c96);
            puf_draw_disc(frame, x, y, radius, PUF_BACKGROUND);
            for (int player = 0; player < PLAYERS; player++) {
                if (cell & discs_of(game, player)) draw_piece(frame, x, y, radius, player);
            }
            if (cell & game->last_move) puf_draw_disc(frame, x, y, 4, PUF_BACKGROUND);
        }
    }
}

static void describe_seat(const Config *config, int agent, PufSeat *seat) {
    seat->name = config->opponent ? NULL : agent ? "yellow" : "red";
}

static int winner(const Config *config, const Game *game) {
    (void)config;
    const bool has_won = completing_cells(game->position.other) & game->position.other;
    return has_won ? game->mover ^ 1 ^ game->seat : PUF_DRAW;
}

PUF_ENV(Config, Game, .name = "connect4", .summary = "Four in a row, for two agents who take turns",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step_agents = step_agents, .observe = observe, .mask = mask,
        .active = active, .report = report, .render = render, .describe_seat = describe_seat,
        .winner = winner, .redraw = redraw)
