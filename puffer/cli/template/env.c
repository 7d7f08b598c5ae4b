// Walk around the pillars to the goal. Change anything, then run `puffer check` again.
#include <puffer/env.h>

enum { MAX_SIZE = 31, CELL_PIXELS = 36 };

// The parameters: each is a key under [env], and a flag such as --env.size=15.
typedef struct {
    int32_t size;
    float pillars;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(size, 9, 2, MAX_SIZE, "cells along a side"),
    PUF_FLOAT(pillars, 0.7, 0, 1, "the chance of a pillar at each odd row and column"),
    {0},
};

typedef struct {
    int32_t x, y;
} Cell;

// One env's state: plain data, without pointers. Raise state_version below when you change it.
typedef struct {
    Cell agent, goal;
    bool pillar[MAX_SIZE][MAX_SIZE];
} Maze;

enum { UP, DOWN, LEFT, RIGHT, MOVES };

static const PufControl CONTROLS[] = {PUF_CONTROL_UP, PUF_CONTROL_DOWN, PUF_CONTROL_LEFT,
                                      PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 2 + MOVES;  // floats, unless obs_type is PUF_UINT8
    spec->action_sizes[0] = MOVES;
    spec->controls = CONTROLS;
    spec->rules = "Walk the white disc around the pillars to the green goal.";
    spec->max_steps = 4 * config->size;
    spec->frame_width = spec->frame_height = CELL_PIXELS * config->size;
    spec->frame_rate = 10;
    spec->hides_nothing = true;  // a bot may know the whole maze, so --simulations=100 can search
    return NULL;                 // or why these parameters cannot work
}

static Cell moved(Cell cell, int move) {
    return (Cell){cell.x + (move == RIGHT) - (move == LEFT),
                  cell.y + (move == DOWN) - (move == UP)};
}

static bool is_free(const Config *config, const Maze *maze, Cell cell) {
    const bool inside =
        cell.x >= 0 && cell.x < config->size && cell.y >= 0 && cell.y < config->size;
    return inside && !maze->pillar[cell.y][cell.x];
}

static bool has_arrived(const Maze *maze) {
    return maze->agent.x == maze->goal.x && maze->agent.y == maze->goal.y;
}

// All chance must come from `rng`: that is what makes runs repeat, and resume.
static Cell random_free_cell(const Config *config, const Maze *maze, PufRng *rng) {
    for (;;) {
        const int index = puf_rng_below(rng, config->size * config->size);
        const Cell cell = {index % config->size, index / config->size};
        if (is_free(config, maze, cell)) return cell;
    }
}

static void reset(const Config *config, Maze *maze, PufRng *rng, const PufTask *task) {
    (void)task;
    for (int y = 1; y < config->size; y += 2) {
        for (int x = 1; x < config->size; x += 2) {
            maze->pillar[y][x] = puf_rng_chance(rng, config->pillars);
        }
    }
    maze->goal = random_free_cell(config, maze, rng);
    do {
        maze->agent = random_free_cell(config, maze, rng);
    } while (has_arrived(maze));
}

// The runtime counts steps, applies the time limit, and resets.
static PufOutcome step(const Config *config, Maze *maze, PufRng *rng, PufAction action) {
    (void)rng;
    const Cell next = moved(maze->agent, action.discrete[0]);
    if (is_free(config, maze, next)) maze->agent = next;
    return (PufOutcome){.reward = has_arrived(maze), .terminated = has_arrived(maze)};
}

// Write every element, every time.
static void observe(const Config *config, const Maze *maze, void *row) {
    float *obs = row;
    obs[0] = (float)(maze->goal.x - maze->agent.x) / 4;
    obs[1] = (float)(maze->goal.y - maze->agent.y) / 4;
    for (int move = 0; move < MOVES; move++) {
        obs[2 + move] = is_free(config, maze, moved(maze->agent, move));
    }
}

// A script to beat. `puffer eval expert` scores it, and --train.imitate=expert learns from it.
// This one takes the free cell that is nearest to the goal, and steps aside at a pillar.
static void expert(const Config *config, const Maze *maze, PufRng *rng, int agent,
                   PufChoice action) {
    (void)agent;
    float least = INFINITY;
    for (int move = 0; move < MOVES; move++) {
        const Cell next = moved(maze->agent, move);
        const float distance =
            hypotf((float)(maze->goal.x - next.x), (float)(maze->goal.y - next.y));
        const float cost = distance + puf_rng_uniform(rng, 0, 0.01f);
        if (is_free(config, maze, next) && cost < least) least = cost, action.discrete[0] = move;
    }
}

// The score starts as the episode's return. `perf` runs from 0 to 1.
static void report(const Config *config, const Maze *maze, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)maze;
    report->perf = episode->total_reward > 0;
}

static void draw_cell(PufFrame frame, Cell cell, float radius, PufColor color) {
    puf_draw_box(frame, (float)(cell.x * CELL_PIXELS + 2), (float)(cell.y * CELL_PIXELS + 2),
                 CELL_PIXELS - 4, CELL_PIXELS - 4, radius, color);
}

static void render(const Config *config, const Maze *maze, PufFrame frame) {
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (int y = 0; y < config->size; y++) {
        for (int x = 0; x < config->size; x++) {
            draw_cell(frame, (Cell){x, y}, 4, maze->pillar[y][x] ? PUF_GREY : PUF_PANEL);
        }
    }
    draw_cell(frame, maze->goal, 4, PUF_GREEN);
    draw_cell(frame, maze->agent, CELL_PIXELS, PUF_WHITE);
}

// On the page, it then steps toward a click or a tap.
static PufPoint locate(const Config *config, const Maze *maze, int agent) {
    (void)config, (void)agent;
    return (PufPoint){CELL_PIXELS * ((float)maze->agent.x + .5f),
                      CELL_PIXELS * ((float)maze->agent.y + .5f)};
}

PUF_ENV(Config, Maze, .name = "NAME", .summary = "Walk around the pillars to the goal",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert, .report = report, .render = render, .locate = locate)
