// Walk from the centre of a grid to the target, without leaving it. The env to read first.
#include <puffer/env.h>

typedef struct {
    int32_t size;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(size, 11, 2, 256, "cells along a side"),
    {0},
};

typedef struct {
    int32_t row, column;
    int32_t agent, target;  // indexes in the grid
} Walk;

enum { EMPTY, AGENT, TARGET };
enum { STAY, DOWN, UP, LEFT, RIGHT, MOVES };

static int cell_pixels(const Config *config) { return config->size < 88 ? 352 / config->size : 4; }

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = config->size;
    spec->action_sizes[0] = MOVES;
    spec->max_steps = 3 * config->size;
    spec->frame_width = spec->frame_height = config->size * cell_pixels(config);
    spec->frame_rate = 8;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = TARGET;
}

// The agent's index in the grid, or -1 once it has left.
static int place(const Config *config, const Walk *walk) {
    const unsigned size = (unsigned)config->size;
    const bool inside = ((unsigned)walk->row < size) & ((unsigned)walk->column < size);
    return (walk->row * config->size + walk->column + 1) * inside - 1;  // no branch to mispredict
}

static void reset(const Config *config, Walk *walk, PufRng *rng, const PufTask *task) {
    (void)task;
    walk->row = walk->column = config->size / 2;
    walk->target = puf_rng_below(rng, config->size * config->size - 1);
    walk->agent = place(config, walk);
    walk->target += walk->target >= walk->agent;
}

static PufOutcome step(const Config *config, Walk *walk, PufRng *rng, PufAction action) {
    (void)rng;
    static const int down[MOVES] = {[DOWN] = 1, [UP] = -1},
                     right[MOVES] = {[RIGHT] = 1, [LEFT] = -1};
    const int move = action.discrete[0];
    walk->row += down[move];
    walk->column += right[move];
    walk->agent = place(config, walk);
    const int reward = (walk->agent == walk->target) - (walk->agent < 0);
    return (PufOutcome){.reward = (float)reward, .terminated = reward != 0};
}

static void observe(const Config *config, const Walk *walk, void *obs) {
    uint8_t *grid = memset(obs, EMPTY, (size_t)(config->size * config->size));
    grid[walk->target] = TARGET;
    grid[walk->agent < 0 ? walk->target : walk->agent] = walk->agent < 0 ? TARGET : AGENT;
}

static void report(const Config *config, const Walk *walk, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)walk;
    report->perf = episode->total_reward > 0;
}

static void render(const Config *config, const Walk *walk, PufFrame frame) {
    const float cell = (float)cell_pixels(config), gap = cell / 16;
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (int i = 0; i < config->size * config->size; i++) {
        const float x = cell * (float)(i % config->size), y = cell * (float)(i / config->size);
        puf_draw_box(frame, x + gap, y + gap, cell - 2 * gap, cell - 2 * gap, 2 * gap,
                     i == walk->target ? PUF_GREEN : PUF_PANEL);
        if (i == walk->agent) puf_draw_disc(frame, x + cell / 2, y + cell / 2, cell / 3, PUF_WHITE);
    }
}

PUF_ENV(Config, Walk, .name = "squared", .summary = "Walk to the target on a grid",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe, .report = report, .render = render)
