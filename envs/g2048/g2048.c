// 2048: slide the tiles, and equal ones merge. Moves that change nothing are masked.
#include <puffer/env.h>

enum { SIDE = 4, CELLS = SIDE * SIDE, RANKS = 16, ROW_STATES = 1 << 16, WINNING_TILE = 2048 };
enum { UP, DOWN, LEFT, RIGHT, MOVES };

// Four bits a cell, row by row from the low end. A cell of rank r holds 2^r, or nothing if r is 0.
typedef uint64_t Board;

typedef struct {
    uint16_t left, right;  // the row after sliding
    uint32_t points;       // the same either way
} Slide;

typedef struct {
    float four_chance;
    Slide slides[ROW_STATES];  // derived, for every row there can be
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(four_chance, 0.1, 0, 1, "that a new tile is a 4, not a 2"),
    {0},
};

typedef struct {
    Board board;
    uint32_t points;
    uint8_t allowed[MOVES];
} Game;

static int rank_at(Board board, int cell) { return board >> 4 * cell & 15; }

static uint16_t mirrored(unsigned row) {
    return (uint16_t)(row >> 12 | (row >> 4 & 0xf0) | (row << 4 & 0xf00) | row << 12);
}

// Tiles of the top rank, 32,768, do not merge.
static Slide slide_left(unsigned row) {
    Slide slide = {0};
    for (int cell = 0, placed = 0, mergeable = 0; cell < SIDE; cell++) {
        const int rank = rank_at(row, cell);
        if (!rank) continue;
        if (rank == mergeable && rank < RANKS - 1) {
            slide.left = (uint16_t)(slide.left + (1 << 4 * (placed - 1)));
            slide.points += 2u << rank;
            mergeable = 0;
        } else {
            slide.left = (uint16_t)(slide.left | rank << 4 * placed++);
            mergeable = rank;
        }
    }
    return slide;
}

static const PufControl CONTROLS[] = {PUF_CONTROL_UP, PUF_CONTROL_DOWN, PUF_CONTROL_LEFT,
                                      PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    for (unsigned row = 0; row < ROW_STATES; row++) config->slides[row] = slide_left(row);
    for (unsigned row = 0; row < ROW_STATES; row++) {
        config->slides[row].right = mirrored(config->slides[mirrored(row)].left);
    }
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = SIDE;
    spec->obs_shape[2] = RANKS;  // one-hot
    spec->action_sizes[0] = MOVES;
    spec->controls = CONTROLS;
    spec->hides_nothing = true;
    spec->rules =
        "Slide the tiles, and equal ones merge. Try to make 2048 before the board is stuck.";
    spec->score_name = "largest tile";
    spec->max_steps = 50000;
    spec->metrics[0] = "merge_score";
    spec->frame_width = 360;
    spec->frame_height = 410;
    spec->frame_rate = 12;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = 1;
}

// Swaps cells across the diagonal within each 2 x 2 square, and then the squares.
static Board transposed(Board board) {
    Board differing = (board ^ board >> 12) & 0x0000f0f00000f0f0;
    board ^= differing ^ differing << 12;
    differing = (board ^ board >> 24) & 0x00000000ff00ff00;
    return board ^ differing ^ differing << 24;
}

static Board moved(const Config *config, Board board, int move, uint32_t *points) {
    const bool vertical = move == UP || move == DOWN, backward = move == UP || move == LEFT;
    const Board rows = vertical ? transposed(board) : board;
    Board result = 0;
    for (int shift = 0; shift < 64; shift += 16) {
        const Slide *slide = &config->slides[rows >> shift & 0xffff];
        result |= (Board)(backward ? slide->left : slide->right) << shift;
        *points += slide->points;
    }
    return vertical ? transposed(result) : result;
}

// There is an empty cell: at the start, and after any move that changed the board.
static void add_tile(const Config *config, Game *game, PufRng *rng) {
    const Board board = game->board;
    Board empty = ~(board | board >> 1 | board >> 2 | board >> 3) & 0x1111111111111111;
    for (int skip = puf_rng_below(rng, __builtin_popcountll(empty)); skip; skip--) {
        empty &= empty - 1;
    }
    game->board |= (empty & -empty) << puf_rng_chance(rng, config->four_chance);
    uint32_t ignored = 0;
#pragma GCC unroll 4
    for (int move = 0; move < MOVES; move++) {
        game->allowed[move] = moved(config, game->board, move, &ignored) != game->board;
    }
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)task;
    *game = (Game){0};
    add_tile(config, game, rng);
    add_tile(config, game, rng);
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    if (!game->allowed[*action.discrete]) return (PufOutcome){0};
    uint32_t points = 0;
    game->board = moved(config, game->board, *action.discrete, &points);
    game->points += points;
    add_tile(config, game, rng);
    const uint8_t *allowed = game->allowed;
    return (PufOutcome){(float)points,
                        !(allowed[UP] | allowed[DOWN] | allowed[LEFT] | allowed[RIGHT])};
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    const Board board = game->board;
    uint8_t (*cells)[RANKS] = obs;
#pragma GCC unroll 16
    for (int cell = 0; cell < CELLS; cell++) {
        memset(cells[cell], 0, RANKS);
        cells[cell][rank_at(board, cell)] = 1;
    }
}

static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    (void)config;
    memcpy(allowed, game->allowed, MOVES);
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)episode;
    report->score = 0;
    for (int cell = 0; cell < CELLS; cell++) {
        report->score = fmaxf(report->score, (float)(1 << rank_at(game->board, cell)));
    }
    report->perf = fminf(report->score / WINNING_TILE, 1);
    report->metrics[0] = (float)game->points;
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    static const PufColor colors[] = {PUF_PANEL, 0x3a4456,  PUF_GREY,   PUF_BLUE,
                                      PUF_CYAN,  PUF_GREEN, PUF_YELLOW, PUF_ORANGE,
                                      PUF_RED,   0xd770b0,  PUF_PURPLE, PUF_WHITE};
    const float pitch = 87, tile = 79, left = 10, top = 60;
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_number(frame, (float)frame.width / 2, 31, 24, game->points, PUF_WHITE);
    for (int cell = 0; cell < CELLS; cell++) {
        const int rank = rank_at(game->board, cell);
        const float x = left + pitch * (float)(cell % SIDE), y = top + pitch * (float)(cell / SIDE);
        puf_draw_box(frame, x, y, tile, tile, 9, colors[rank < 11 ? rank : 11]);
        if (!rank) continue;
        const float height = rank < 7 ? 30 : rank < 10 ? 25 : rank < 14 ? 20 : 16;
        puf_draw_number(frame, x + tile / 2, y + tile / 2, height, 1u << rank,
                        rank < 3 ? PUF_WHITE : PUF_BACKGROUND);
    }
}

PUF_ENV(Config, Game, .name = "g2048", .summary = "Slide and merge tiles, with action masks",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe, .mask = mask, .report = report,
        .render = render)
