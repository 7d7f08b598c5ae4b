// Minesweeper on 8 x 8 with 13 mines. The first click is safe and opens a clearing; a mine ends the
// game. The score is the number of cells uncovered, of 51.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { SIDE = 8, CELLS = SIDE * SIDE, MINES = 13, COVERED = 9, FACES };

typedef uint64_t Cells;  // one bit each, row by row

typedef struct {
    Cells around[CELLS];  // derived: each cell's neighbours
} Config;

typedef struct {
    Cells mines, open;
    uint8_t face[CELLS];  // the number that a cell shows, or COVERED
} Field;

static int count(Cells cells) { return __builtin_popcountll(cells); }
static int first(Cells cells) { return __builtin_ctzll(cells); }

static const char *describe(Config *config, PufSpec *spec) {
    for (int cell = 0; cell < CELLS; cell++) {
        config->around[cell] = 0;
        for (int other = 0; other < CELLS; other++) {
            const int dx = cell % SIDE - other % SIDE, dy = cell / SIDE - other / SIDE;
            if (other != cell && dx * dx + dy * dy <= 2) config->around[cell] |= 1ull << other;
        }
    }
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = SIDE;
    spec->obs_shape[2] = FACES;  // one-hot
    spec->action_sizes[0] = CELLS;
    spec->max_steps = CELLS;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) { info->high = 1; }

static void reset(const Config *config, Field *field, PufRng *rng, const PufTask *task) {
    field->mines = field->open = 0;
    memset(field->face, COVERED, CELLS);
}

static PufOutcome step(const Config *config, Field *field, PufRng *rng, PufAction action) {
    const Cells clicked = 1ull << *action.discrete;
    if (field->open & clicked) return (PufOutcome){0};
    const Cells spared = clicked | config->around[*action.discrete];
    while (count(field->mines) < MINES) field->mines |= 1ull << puf_rng_below(rng, CELLS) & ~spared;
    if (field->mines & clicked) return (PufOutcome){0, true};
    const int before = count(field->open);
    for (Cells pending = clicked; pending; pending &= ~field->open) {
        const int cell = first(pending);
        field->open |= 1ull << cell;
        field->face[cell] = (uint8_t)count(field->mines & config->around[cell]);
        if (!field->face[cell]) pending |= config->around[cell];
    }
    return (PufOutcome){(float)(count(field->open) - before), count(field->open) == CELLS - MINES};
}

static void observe(const Config *config, const Field *field, void *obs) {
    uint8_t (*cells)[FACES] = memset(obs, 0, CELLS * FACES);
    for (int cell = 0; cell < CELLS; cell++) cells[cell][field->face[cell]] = 1;
}

static void mask(const Config *config, const Field *field, uint8_t *allowed) {
    for (int cell = 0; cell < CELLS; cell++) allowed[cell] = field->face[cell] == COVERED;
}

static int any_of(Cells cells, PufRng *rng) {
    for (int skip = puf_rng_below(rng, count(cells)); skip; skip--) cells &= cells - 1;
    return first(cells);
}

// Goes on from some `mines` and `safe` cells to a whole field that fits the `numbers`, or gives 0.
static Cells lay_mines(const Config *config, const Field *field, PufRng *rng, Cells numbers,
                       Cells mines, Cells safe) {
    for (Cells before = 0; before != numbers;) {
        for (Cells left = before = numbers; left; left &= left - 1) {
            const Cells around = config->around[first(left)], free = around & ~(mines | safe);
            const int missing = field->face[first(left)] - count(around & mines);
            if (missing < 0 || missing > count(free)) return 0;
            if (missing && missing < count(free)) continue;
            *(missing ? &mines : &safe) |= free, numbers ^= left & -left;
        }
    }
    if (count(mines) > MINES || count(~safe) < MINES) return 0;
    while (!numbers && count(mines) < MINES) mines |= 1ull << any_of(~(mines | safe), rng);
    if (!numbers) return mines;
    const Cells around = config->around[first(numbers)], free = around & ~(mines | safe);
    const Cells cell = 1ull << any_of(free, rng);
    const int missing = field->face[first(numbers)] - count(around & mines);
    const Cells guess = puf_rng_below(rng, count(free)) < missing ? cell : 0, other = cell ^ guess;
    const Cells found = lay_mines(config, field, rng, numbers, mines | guess, safe | other);
    return found ? found : lay_mines(config, field, rng, numbers, mines | other, safe | guess);
}

// Any field that fits the numbers may come, though not each equally often.
static void redraw(const Config *config, Field *field, PufRng *rng, int agent) {
    if (field->open) field->mines = lay_mines(config, field, rng, field->open, 0, field->open);
}

// Reads one number at a time: flags what must be a mine, and opens what must be safe. Failing that,
// it guesses the cell whose worst neighbouring number is the least alarming.
static void expert(const Config *config, const Field *field, PufRng *rng, int agent,
                   PufChoice action) {
    *action.discrete = 3 * SIDE + 3;
    if (!field->open) return;
    Cells flags = 0;
    for (Cells left = field->open; left; left &= left - 1) {
        const Cells covered = config->around[first(left)] & ~field->open;
        if (count(covered) == field->face[first(left)]) flags |= covered;
    }
    const Cells unknown = ~field->open & ~flags;
    float risk[CELLS] = {0}, least = INFINITY;
    for (Cells left = field->open; left; left &= left - 1) {
        const Cells around = config->around[first(left)], doubtful = around & unknown;
        const int missing = field->face[first(left)] - count(around & flags);
        if (doubtful && !missing) {
            *action.discrete = first(doubtful);
            return;
        }
        for (Cells each = doubtful; each; each &= each - 1) {
            risk[first(each)] = fmaxf(risk[first(each)], (float)missing / (float)count(doubtful));
        }
    }
    const float elsewhere = (float)(MINES - count(flags)) / (float)count(unknown);
    for (Cells left = unknown; left; left &= left - 1) {
        const float own = risk[first(left)] ? risk[first(left)] : elsewhere;
        if (own < least) least = own, *action.discrete = first(left);
    }
}

PUF_ENV(Config, Field, .name = "mines", .summary = "Minesweeper on 8 x 8", .state_version = 1,
        .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
        .observe = observe, .mask = mask, .expert = expert, .redraw = redraw)
