// A board of random stones. An episode is one move, which earns 1 on a gap: an empty cell with a
// stone on its left and on its right, and none above it. Every board has one.
#include <puffer/env.h>

enum { MAX_SIDE = 16, STONE = 1, SPECK = 2, CHANNELS };

typedef struct {
    int32_t side, each;
    bool declared;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(side, 6, 3, MAX_SIDE, ""),
    PUF_INT(each, 1, 1, 4, "entries for each cell, which all do the same"),
    PUF_BOOL(declared, false, "the action is declared to pick a cell"),
    {0},
};

typedef struct {
    uint8_t cells[MAX_SIDE * MAX_SIDE][CHANNELS];  // a speck is 0 or 50, and means nothing
} Board;

static const char *describe(Config *config, PufSpec *spec) {
    const int side = config->side;
    spec->obs_parts[0] = puf_picture("board", side, side, CHANNELS);
    spec->action_parts[0] = config->declared
                                ? puf_picks("cell", "board", side * side, config->each, 0)
                                : puf_choice("cell", side * side * config->each);
    spec->max_steps = 1;
    return NULL;
}

static void reset(const Config *config, Board *board, PufRng *rng, const PufTask *task) {
    const int side = config->side;
    (void)task;
    *board = (Board){0};
    for (int i = 0; i < side * side; i++) {
        board->cells[i][STONE] = puf_rng_chance(rng, .2f);
        board->cells[i][SPECK] = puf_rng_chance(rng, .1f) ? 50 : 0;
    }
    const int y = 1 + puf_rng_below(rng, side - 1),
              gap = y * side + 1 + puf_rng_below(rng, side - 2);
    board->cells[gap - 1][STONE] = board->cells[gap + 1][STONE] = 1;
    board->cells[gap][STONE] = board->cells[gap - side][STONE] = 0;
}

static PufOutcome step(const Config *config, Board *board, PufRng *rng, PufAction action) {
    const int side = config->side, cell = *action.discrete / config->each, x = cell % side;
    (void)rng;
    if (cell < side || x == 0 || x == side - 1) return (PufOutcome){.terminated = true};
    const bool is_open = !board->cells[cell][STONE] && !board->cells[cell - side][STONE];
    const bool is_gap = is_open && board->cells[cell - 1][STONE] && board->cells[cell + 1][STONE];
    return (PufOutcome){.reward = is_gap, .terminated = true};
}

static void observe(const Config *config, const Board *board, void *obs) {
    memcpy(obs, board->cells, (size_t)(config->side * config->side) * CHANNELS);
}

PUF_ENV(Config, Board, .name = "gaps", .summary = "Find a gap between stones", .state_version = 1,
        .params = PARAMS, .describe = describe, .reset = reset, .step = step, .observe = observe)
