// Clusters: click two or more touching tiles of a colour to remove them. The rest fall, and columns
// close up. The score is n * (n - 1) for each cluster of n, and 100 for an empty board.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { ROWS = 8, COLUMNS = 10, CELLS = ROWS * COLUMNS, COLOURS = 4 };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    uint8_t tiles[ROWS][COLUMNS];  // from the bottom row up; 0 is empty
} Board;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_picture("board", ROWS, COLUMNS, COLOURS);
    spec->action_parts[0] = puf_picks("tile", "board", CELLS, 1, 0);
    spec->max_steps = CELLS / 2;
    return NULL;
}

static int tile_at(const Board *b, int y, int x) {
    return y >= 0 && y < ROWS && x >= 0 && x < COLUMNS ? b->tiles[y][x] : 0;
}

static bool can_click(const Board *b, int cell) {
    const int y = cell / COLUMNS, x = cell % COLUMNS, colour = b->tiles[y][x];
    return colour && (tile_at(b, y - 1, x) == colour || tile_at(b, y + 1, x) == colour ||
                      tile_at(b, y, x - 1) == colour || tile_at(b, y, x + 1) == colour);
}

static bool is_over(const Board *b) {
    for (int cell = 0; cell < CELLS; cell++)
        if (can_click(b, cell)) return false;
    return true;
}

static int erase(Board *b, int y, int x, int colour) {
    if (tile_at(b, y, x) != colour) return 0;
    b->tiles[y][x] = 0;
    return 1 + erase(b, y - 1, x, colour) + erase(b, y + 1, x, colour) +
           erase(b, y, x - 1, colour) + erase(b, y, x + 1, colour);
}

static Board settled(const Board *b) {
    Board after = {0};
    for (int x = 0, column = 0; x < COLUMNS; x++) {
        int height = 0;
        for (int y = 0; y < ROWS; y++)
            if (b->tiles[y][x]) after.tiles[height++][column] = b->tiles[y][x];
        column += height > 0;
    }
    return after;
}

static void reset(const Config *config, Board *b, PufRng *rng, const PufTask *task) {
    for (int y = 0; y < ROWS; y++)
        for (int x = 0; x < COLUMNS; x++) b->tiles[y][x] = 1 + puf_rng_below(rng, COLOURS);
}

static PufOutcome step(const Config *config, Board *b, PufRng *rng, PufAction action) {
    if (!can_click(b, *action.discrete)) return (PufOutcome){0};
    const int y = *action.discrete / COLUMNS, x = *action.discrete % COLUMNS;
    const int removed = erase(b, y, x, b->tiles[y][x]);
    *b = settled(b);
    return (PufOutcome){removed * (removed - 1) + (b->tiles[0][0] ? 0 : 100), is_over(b)};
}

static void mask(const Config *config, const Board *b, uint8_t *allowed) {
    const bool over = is_over(b);
    for (int cell = 0; cell < CELLS; cell++) allowed[cell] = over || can_click(b, cell);
}

static void observe(const Config *config, const Board *b, void *obs) {
    uint8_t (*seen)[COLUMNS][COLOURS] = memset(obs, 0, CELLS * COLOURS);
    for (int y = 0; y < ROWS; y++)
        for (int x = 0; x < COLUMNS; x++)
            if (b->tiles[y][x]) seen[y][x][b->tiles[y][x] - 1] = 1;
}

// Saves the commonest colour for last, so that it runs together. It clears the others from the top
// down.
static void expert(const Config *config, const Board *b, PufRng *rng, int agent, PufChoice action) {
    int counts[COLOURS + 1] = {0}, saved = 1, best = -1;
    for (int cell = 0; cell < CELLS; cell++) counts[b->tiles[cell / COLUMNS][cell % COLUMNS]]++;
    for (int colour = 2; colour <= COLOURS; colour++)
        if (counts[colour] > counts[saved]) saved = colour;
    for (int cell = 0; cell < CELLS; cell++) {
        const int rank = cell + (b->tiles[cell / COLUMNS][cell % COLUMNS] == saved ? 0 : CELLS);
        if (can_click(b, cell) && rank > best) best = rank, *action.discrete = cell;
    }
}

PUF_ENV(Config, Board, .name = "clusters", .summary = "Clear clusters of tiles",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .mask = mask,
        .expert = expert)
