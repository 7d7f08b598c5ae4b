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
    int32_t row, column, target;  // the target's index in the grid
} Walk;

enum { EMPTY, AGENT, TARGET };
enum { STAY, DOWN, UP, LEFT, RIGHT, MOVES };

static int cell_pixels(const Config *config) { return config->size < 88 ? 352 / config->size : 4; }

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_DOWN, PUF_CONTROL_UP,
                                      PUF_CONTROL_LEFT, PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = config->size;
    spec->action_sizes[0] = MOVES;
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = "Walk the white disc to the green cell. Leaving the grid loses.";
    spec->max_steps = 3 * config->size;
    spec->frame_width = spec->frame_height = config->size * cell_pixels(config);
    spec->frame_rate = 8;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = TARGET;
    info->scale = 3;  // only two cells are ever set
}

// The agent's index in the grid, or -1 once it has left.
static int place(const Config *config, const Walk *walk) {
    const unsigned size = (unsigned)config->size;
    const bool inside = (unsigned)walk->row < size && (unsigned)walk->column < size;
    return inside ? walk->row * config->size + walk->column : -1;
}

static void reset(const Config *config, Walk *walk, PufRng *rng, const PufTask *task) {
    (void)task;
    walk->row = walk->column = config->size / 2;
    walk->target = puf_rng_below(rng, config->size * config->size - 1);
    walk->target += walk->target >= place(config, walk);
}

static PufOutcome step(const Config *config, Walk *walk, PufRng *rng, PufAction action) {
    (void)rng;
    walk->row += (*action.discrete == DOWN) - (*action.discrete == UP);
    walk->column += (*action.discrete == RIGHT) - (*action.discrete == LEFT);
    const int reward = (place(config, walk) == walk->target) - (place(config, walk) < 0);
    return (PufOutcome){.reward = (float)reward, .terminated = reward != 0};
}

static void observe(const Config *config, const Walk *walk, void *obs) {
    const int agent = place(config, walk), target = walk->target;
    uint8_t *grid = memset(obs, EMPTY, (size_t)(config->size * config->size));
    grid[target] = TARGET;
    if (agent >= 0) grid[agent] = AGENT;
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
        if (i == place(config, walk)) {
            puf_draw_disc(frame, x + cell / 2, y + cell / 2, cell / 3, PUF_WHITE);
        }
    }
}

static PufPoint locate(const Config *config, const Walk *walk, int agent) {
    (void)agent;
    const int cell = cell_pixels(config), at = place(config, walk);
    return (PufPoint){(float)cell * ((float)(at % config->size) + .5f),
                      (float)cell * ((float)(at / config->size) + .5f)};
}

PUF_ENV(Config, Walk, .name = "squared", .summary = "Walk to the target on a grid",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe, .report = report, .render = render,
        .locate = locate)
