// Many snakes on one grid. They move in turn; one that dies starts again at once, elsewhere.
#include <puffer/env.h>

typedef struct {
    int32_t width, height, num_snakes, num_food, vision, max_snake_length, cell_size;
    float reward_food, reward_corpse, reward_death;
    bool leave_corpse_on_death;
    // Derived. The grid has a margin of wall as deep as a snake can see.
    int32_t stride, tiles;
    size_t bodies_at, grid_at;  // in the state
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(width, 40, 2, 2048, "tiles inside the walls"),
    PUF_INT(height, 40, 2, 2048, "tiles inside the walls"),
    PUF_INT(num_snakes, 8, 1, 16384, "agents in an env", .alias = "num_agents"),
    PUF_INT(num_food, 32, 0, 1 << 22, "on the grid at any time"),
    PUF_INT(vision, 5, 1, 64, "tiles seen on each side of the head"),
    PUF_BOOL(leave_corpse_on_death, true, "every other tile of a dead snake feeds like food"),
    PUF_FLOAT(reward_food, 0.1, -1e6, 1e6, "for eating food"),
    PUF_FLOAT(reward_corpse, 0.1, -1e6, 1e6, "for eating a corpse"),
    PUF_FLOAT(reward_death, -1, -1e6, 1e6, "for hitting a wall or a snake"),
    PUF_INT(max_snake_length, 128, 1, 1 << 16, "a snake grows no further"),
    PUF_INT(cell_size, 10, 1, 128, "pixels of a tile, when drawn"),
    {0},
};

// From the best to meet to the worst, so that a policy can read a tile as a number.
enum { FOOD, CORPSE, EMPTY, WALL, SNAKE };
enum { UP, DOWN, LEFT, RIGHT, DIRECTIONS };

typedef struct {
    int32_t head, length;  // the body is a ring of max_snake_length tiles, and ends at `head`
    int32_t length_at_death;
} Snake;

// After the snakes come int32_t bodies[num_snakes][max_snake_length], and uint8_t grid[tiles].
typedef struct {
    int32_t missing_food;  // while the grid is too full for it
    Snake snakes[];
} World;

static const PufControl CONTROLS[] = {PUF_CONTROL_UP, PUF_CONTROL_DOWN, PUF_CONTROL_LEFT,
                                      PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    if (config->num_snakes + config->num_food > config->width * config->height) {
        return "num_snakes + num_food must not exceed width * height";
    }
    const size_t snakes = (size_t)config->num_snakes;
    config->stride = config->width + 2 * config->vision;
    config->tiles = config->stride * (config->height + 2 * config->vision);
    config->bodies_at = sizeof(World) + snakes * sizeof(Snake);
    config->grid_at =
        config->bodies_at + snakes * (size_t)config->max_snake_length * sizeof(int32_t);
    spec->env_bytes = config->grid_at + (size_t)config->tiles;
    spec->agents = config->num_snakes;
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = 2 * config->vision + 1;
    spec->action_sizes[0] = DIRECTIONS;
    spec->controls = CONTROLS;
    spec->rules = "Eat the dots to grow. Hitting a wall or a snake ends your game.";
    spec->score_name = "length";
    spec->max_steps = 10000;
    spec->frame_width = (config->width + 2) * config->cell_size;
    spec->frame_height = (config->height + 2) * config->cell_size;
    spec->frame_rate = 15;
    const bool drawable = spec->frame_width <= 1 << 14 && spec->frame_height <= 1 << 14;
    return drawable ? NULL : "cell_size times width or height must be under 16,384 pixels";
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    *info = (PufObsInfo){.low = FOOD, .high = SNAKE, .offset = EMPTY, .scale = .5f};
}

static uint8_t *grid_of(const Config *config, const World *world) {
    return (uint8_t *)world + config->grid_at;
}

// The tile of a snake's `age`th newest part: 0 is its head.
static int32_t *part(const Config *config, const World *world, int snake, int age) {
    int32_t *bodies = (int32_t *)(void *)((char *)world + config->bodies_at);
    const int index = world->snakes[snake].head - age;
    return &bodies[(size_t)snake * (size_t)config->max_snake_length +
                   (size_t)(index < 0 ? index + config->max_snake_length : index)];
}

// Gives -1 if there is none. Guessing is quick on a sparse grid, and a scan ends on a full one.
static int find_empty_tile(const Config *config, const World *world, PufRng *rng) {
    const uint8_t *grid = grid_of(config, world);
    int tile = 0;
    for (int guess = 0; guess < 32; guess++) {
        const int row = config->vision + puf_rng_below(rng, config->height);
        tile = row * config->stride + config->vision + puf_rng_below(rng, config->width);
        if (grid[tile] == EMPTY) return tile;
    }
    for (int i = 0; i < config->tiles; i++) {
        if (grid[(tile + i) % config->tiles] == EMPTY) return (tile + i) % config->tiles;
    }
    return -1;
}

// There is room: the parameters leave it at a reset, and a death frees the head's tile.
static void hatch(const Config *config, World *world, PufRng *rng, int snake) {
    const int tile = find_empty_tile(config, world, rng);
    world->snakes[snake].length = 1;
    *part(config, world, snake, 0) = tile;
    grid_of(config, world)[tile] = SNAKE;
}

static void replenish_food(const Config *config, World *world, PufRng *rng) {
    for (; world->missing_food; world->missing_food--) {
        const int tile = find_empty_tile(config, world, rng);
        if (tile < 0) return;
        grid_of(config, world)[tile] = FOOD;
    }
}

static void reset(const Config *config, World *world, PufRng *rng, const PufTask *task) {
    (void)task;
    uint8_t *grid = memset(grid_of(config, world), WALL, (size_t)config->tiles);
    for (int row = config->vision; row < config->vision + config->height; row++) {
        memset(grid + row * config->stride + config->vision, EMPTY, (size_t)config->width);
    }
    for (int snake = 0; snake < config->num_snakes; snake++) hatch(config, world, rng, snake);
    world->missing_food = config->num_food;
    replenish_food(config, world, rng);
}

static void die(const Config *config, World *world, PufRng *rng, int snake) {
    const int length = world->snakes[snake].length_at_death = world->snakes[snake].length;
    for (int age = 0; age < length; age++) {
        const bool stays = config->leave_corpse_on_death && age % 2;
        grid_of(config, world)[*part(config, world, snake, age)] = stays ? CORPSE : EMPTY;
    }
    hatch(config, world, rng, snake);
}

// Gives what the snake met.
static int move(const Config *config, World *world, int index, int direction) {
    const int offsets[] = {-config->stride, config->stride, -1, 1};
    Snake *snake = &world->snakes[index];
    uint8_t *grid = grid_of(config, world);
    const int head = *part(config, world, index, 0);
    int next = head + offsets[direction];
    if (snake->length > 1 && next == *part(config, world, index, 1)) {
        next = head - offsets[direction];
    }
    const int met = grid[next];
    if (met > EMPTY) return met;
    if (met != EMPTY && snake->length < config->max_snake_length) {
        snake->length++;
    } else {
        grid[*part(config, world, index, snake->length - 1)] = EMPTY;
    }
    snake->head = snake->head + 1 < config->max_snake_length ? snake->head + 1 : 0;
    grid[*part(config, world, index, 0) = next] = SNAKE;
    return met;
}

static bool step(const Config *config, World *world, PufRng *rng, PufAgents agents) {
    const float death = config->reward_death;
    const float rewards[] = {config->reward_food, config->reward_corpse, 0, death, death};
    for (int snake = 0; snake < config->num_snakes; snake++) {
        const int met = move(config, world, snake, agents.actions.discrete[snake]);
        agents.rewards[snake] = rewards[met];
        agents.terminated[snake] = met > EMPTY;
        world->missing_food += met == FOOD;
        if (met > EMPTY) die(config, world, rng, snake);
    }
    replenish_food(config, world, rng);
    return false;
}

// A call to memcpy would cost more than these few bytes do.
static void copy_row(uint8_t *to, const uint8_t *from, int size) {
    if (size < 8) {
        for (int i = 0; i < size; i++) to[i] = from[i];
        return;
    }
    memcpy(to, from, 8);
    if (size > 16) memcpy(to + 8, from + 8, (size_t)size - 16);
    memcpy(to + size - 8, from + size - 8, 8);
}

static void observe(const Config *config, const World *world, void *obs) {
    const int side = 2 * config->vision + 1, stride = config->stride;
    const uint8_t *corners = grid_of(config, world) - config->vision * (stride + 1);
    uint8_t *to = obs;
    for (int snake = 0; snake < config->num_snakes; snake++) {
        const uint8_t *from = corners + *part(config, world, snake, 0);
        for (int row = 0; row < side; row++, to += side) copy_row(to, from + row * stride, side);
    }
}

static void report(const Config *config, const World *world, const PufEpisode *episode,
                   PufReport *report) {
    const Snake *snake = &world->snakes[episode->agent];
    report->score = (float)(episode->terminated ? snake->length_at_death : snake->length);
    report->perf = report->score / (float)config->max_snake_length;
}

// ---- Drawing

typedef struct {
    float x, y;
} Point;

static Point centre_of(const Config *config, int tile) {
    const float cell = (float)config->cell_size, margin = (float)config->vision - 1.5f;
    return (Point){cell * ((float)(tile % config->stride) - margin),
                   cell * ((float)(tile / config->stride) - margin)};
}

static void draw_snake(const Config *config, const World *world, int snake, PufFrame frame) {
    static const PufColor colors[] = {PUF_CYAN,  PUF_ORANGE, PUF_PURPLE,
                                      PUF_GREEN, PUF_BLUE,   PUF_YELLOW};
    const PufColor color = colors[snake % (int)(sizeof colors / sizeof *colors)];
    const float cell = (float)config->cell_size;
    const Point head = centre_of(config, *part(config, world, snake, 0));
    Point from = head;
    for (int age = 1; age < world->snakes[snake].length; age++) {
        const Point to = centre_of(config, *part(config, world, snake, age));
        puf_draw_line(frame, from.x, from.y, to.x, to.y, .7f * cell, color);
        from = to;
    }
    puf_draw_disc(frame, head.x, head.y, .55f * cell, color);
    puf_draw_disc(frame, head.x, head.y, .25f * cell, PUF_WHITE);
}

static void render(const Config *config, const World *world, PufFrame frame) {
    const float cell = (float)config->cell_size;
    puf_draw_fill(frame, PUF_PANEL);
    puf_draw_box(frame, cell, cell, cell * (float)config->width, cell * (float)config->height,
                 cell / 2, PUF_BACKGROUND);
    for (int tile = 0; tile < config->tiles; tile++) {
        const int kind = grid_of(config, world)[tile];
        const Point at = centre_of(config, tile);
        if (kind < EMPTY) {
            puf_draw_disc(frame, at.x, at.y, .3f * cell, kind == FOOD ? PUF_RED : PUF_GREY);
        }
    }
    for (int snake = 0; snake < config->num_snakes; snake++) {
        draw_snake(config, world, snake, frame);
    }
}

static PufPoint locate(const Config *config, const World *world, int agent) {
    const Point head = centre_of(config, *part(config, world, agent, 0));
    return (PufPoint){head.x, head.y};
}

static void render_for(const Config *config, const World *world, int agent, PufFrame frame) {
    const PufPoint head = locate(config, world, agent);
    render(config, world, frame);
    puf_draw_disc(frame, head.x, head.y, (float)config->cell_size, PUF_WHITE);
    draw_snake(config, world, agent, frame);
}

static void describe_seat(const Config *config, int agent, PufSeat *seat) {
    (void)config, (void)agent;
    seat->name = "a snake, the one with a white ring round its head";
}

PUF_ENV(Config, World, .name = "snake", .summary = "Many snakes share one grid (multi-agent)",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step_agents = step, .observe = observe, .report = report, .render = render,
        .locate = locate, .render_for = render_for, .describe_seat = describe_seat)
