// Fetch the key from one end of a maze, open the door, and reach the goal behind it. Nothing else
// pays. The shortest way takes about half of the time limit.
#include <puffer/env.h>

enum { SIDE = 13, STEPS = 150 };
enum { WALL, WALKER, KEY, DOOR, PLANES };

// clang-format off
static const char MAP[SIDE][SIDE + 1] = {
    "#############",
    "#S..#...#..K#",
    "#.#.#.#.#.#.#",
    "#.#...#...#.#",
    "#.#####.###.#",
    "#...#.....#.#",
    "###.#.###.###",
    "#...#...#...#",
    "#.#########.#",
    "#...D...#...#",
    "#####.#.#####",
    "#.....#....G#",
    "#############",
};
// clang-format on

typedef struct {
    int32_t unused;
} Config;

typedef struct {
    int32_t row, column;
    bool has_key;
} State;

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = SIDE, spec->obs_shape[2] = PLANES;
    spec->action_sizes[0] = 4;
    spec->max_steps = STEPS;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = 1;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *state = (State){.row = 1, .column = 1};
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    const int move = action.discrete[0], sign = 2 * (move % 2) - 1;
    const int row = state->row + sign * (move < 2), column = state->column + sign * (move >= 2);
    const char ahead = MAP[row][column];
    if (ahead != '#' && (ahead != 'D' || state->has_key)) state->row = row, state->column = column;
    state->has_key |= ahead == 'K';
    return (PufOutcome){ahead == 'G', ahead == 'G'};
}

static void observe(const Config *config, const State *state, void *obs) {
    (void)config;
    uint8_t (*grid)[SIDE][PLANES] = obs;
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) {
            const char cell = MAP[row][column];
            grid[row][column][WALL] = cell == '#';
            grid[row][column][WALKER] = row == state->row && column == state->column;
            grid[row][column][KEY] = cell == 'K' && !state->has_key;
            grid[row][column][DOOR] = cell == 'D' && !state->has_key;
        }
    }
}

PUF_ENV(Config, State, .name = "maze", .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe)
