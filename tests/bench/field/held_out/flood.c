// Flood: repaint the patch at the top left corner, so that it joins its neighbours of that colour.
// The score, paid at the end, is the cells joined in 24 moves, of 100, and 10 for each move spared.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { SIDE = 10, CELLS = SIDE * SIDE, COLOURS = 6, MOVES = 24, JOINED = COLOURS };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    uint8_t cells[CELLS];  // a colour, or JOINED
    uint8_t patch[CELLS];  // the cells that are joined
    int32_t size, colour, moves_left;
} Board;
typedef struct {
    uint8_t cells[CELLS][COLOURS + 1];  // one-hot
    float moves_left;
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_picture("board", SIDE, SIDE, COLOURS + 1);
    spec->obs_parts[1] = puf_floats("moves_left", 1);
    spec->action_parts[0] = puf_choice("colour", COLOURS);
    spec->max_steps = MOVES;
    return NULL;
}

static void join(Board *b, int cell) {
    if (b->cells[cell] == b->colour) b->cells[cell] = JOINED, b->patch[b->size++] = cell;
}

static void paint(Board *b, int colour) {
    b->colour = colour;
    join(b, 0);
    for (int i = 0; i < b->size; i++) {
        const int cell = b->patch[i];
        if (cell % SIDE > 0) join(b, cell - 1);
        if (cell % SIDE < SIDE - 1) join(b, cell + 1);
        if (cell >= SIDE) join(b, cell - SIDE);
        if (cell < CELLS - SIDE) join(b, cell + SIDE);
    }
}

static void reset(const Config *config, Board *b, PufRng *rng, const PufTask *task) {
    *b = (Board){.moves_left = MOVES};
    for (int cell = 0; cell < CELLS; cell++) b->cells[cell] = puf_rng_below(rng, COLOURS);
    paint(b, b->cells[0]);
}

static PufOutcome step(const Config *config, Board *b, PufRng *rng, PufAction action) {
    if (*action.discrete == b->colour) return (PufOutcome){0};
    paint(b, *action.discrete);
    if (--b->moves_left && b->size < CELLS) return (PufOutcome){0};
    return (PufOutcome){b->size + 10 * b->moves_left, true};
}

static void mask(const Config *config, const Board *b, uint8_t *allowed) {
    for (int colour = 0; colour < COLOURS; colour++) allowed[colour] = colour != b->colour;
}

static void observe(const Config *config, const Board *b, void *obs) {
    Seen *seen = memset(obs, 0, sizeof *seen);
    for (int cell = 0; cell < CELLS; cell++) seen->cells[cell][b->cells[cell]] = 1;
    seen->moves_left = b->moves_left;
}

// Greedy: the colour that joins the most cells, or at once one that it can finish off.
static void expert(const Config *config, const Board *b, PufRng *rng, int agent, PufChoice action) {
    int most = -1;
    for (int colour = 0; colour < COLOURS; colour++) {
        if (colour == b->colour) continue;
        Board after = *b;
        paint(&after, colour);
        int gain = after.size - b->size;
        if (gain && !memchr(after.cells, colour, CELLS)) gain += CELLS;
        if (gain > most) most = gain, *action.discrete = colour;
    }
}

PUF_ENV(Config, Board, .name = "flood", .summary = "Flood a board with one colour",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .mask = mask,
        .expert = expert)
