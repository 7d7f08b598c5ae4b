// One winding maze, with a reward only at its far corner. Chance does not get there in time.
// The expert knows the way, but may dawdle, and can then be beaten.
#include <puffer/env.h>

enum { MAX_SIZE = 31, MAX_CELLS = MAX_SIZE * MAX_SIZE, MOVES = 4 };

typedef struct {
    int32_t size, layout, answer;
    float dawdle;
    int32_t distance[MAX_CELLS];  // to the goal, from 1; 0 in a wall
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(size, 21, 5, MAX_SIZE, "cells along a side; odd"),
    PUF_INT(layout, 0, 0, 1000, "which maze"),
    PUF_FLOAT(dawdle, 0, 0, 1, "the chance that the expert moves at random"),
    PUF_INT(answer, -1, -1, 100, "if not -1, all that the expert ever says"),
    {0},
};

static int stride(const Config *config, int move) {
    return (move % 2 ? 1 : -1) * (move < 2 ? config->size : 1);
}

// A depth-first walk from the goal, which gives each cell one way home.
static void carve(Config *config, PufRng *rng, int cell) {
    for (int tried = 0, first = puf_rng_below(rng, MOVES); tried < MOVES; tried++) {
        const int step = stride(config, (first + tried) % MOVES), door = cell + step;
        const int x = door % config->size, y = door / config->size, last = config->size - 1;
        if (!x || !y || x == last || y == last || config->distance[door + step]) continue;
        config->distance[door] = config->distance[cell] + 1;
        config->distance[door + step] = config->distance[cell] + 2;
        carve(config, rng, door + step);
    }
}

static const char *describe(Config *config, PufSpec *spec) {
    if (config->size % 2 == 0) return "the size must be odd";
    PufRng rng = puf_rng_seeded((uint64_t)config->layout, 0);
    const int goal = (config->size - 1) * config->size - 2;
    config->distance[goal] = 1;
    carve(config, &rng, goal);
    spec->obs_shape[0] = 2 * config->size, spec->action_sizes[0] = MOVES;
    spec->max_steps = 2 * config->distance[config->size + 1];
    return NULL;
}

static void reset(const Config *config, int32_t *cell, PufRng *rng, const PufTask *task) {
    (void)rng, (void)task;
    *cell = config->size + 1;
}

static PufOutcome step(const Config *config, int32_t *cell, PufRng *rng, PufAction action) {
    (void)rng;
    const int next = *cell + stride(config, action.discrete[0]);
    if (config->distance[next]) *cell = next;
    const bool is_home = config->distance[*cell] == 1;
    return (PufOutcome){.reward = is_home, .terminated = is_home};
}

static void observe(const Config *config, const int32_t *cell, void *row) {
    float *obs = memset(row, 0, 2 * (size_t)config->size * sizeof(float));
    obs[*cell % config->size] = obs[config->size + *cell / config->size] = 1;
}

static void expert(const Config *config, const int32_t *cell, PufRng *rng, int agent,
                   PufChoice action) {
    (void)agent;
    for (int move = 0; move < MOVES; move++) {
        const int32_t there = config->distance[*cell + stride(config, move)];
        if (there && there < config->distance[*cell]) action.discrete[0] = move;
    }
    if (puf_rng_chance(rng, config->dawdle)) action.discrete[0] = puf_rng_below(rng, MOVES);
    if (config->answer >= 0) action.discrete[0] = config->answer;
}

PUF_ENV(Config, int32_t, .name = "labyrinth", .params = PARAMS, .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
