// MinAtar's Breakout: one ball, moving on diagonals, against three rows of bricks that come back.
#include "../minatar/minatar.h"

enum { STAY, LEFT, RIGHT, ACTIONS };
enum { PADDLE, BALL, TRAIL, BRICK, CHANNELS };
enum { WALL_ROWS = 3, BRICKS = WALL_ROWS * SIDE, FULL_WALL = (1 << BRICKS) - 1 };
enum { FULL_SCORE = 3 * BRICKS };  // about what 1,000 steps without a miss give

struct Config {
    char unused;
};

typedef struct {
    uint32_t bricks;  // a bit for each cell of rows 1 to 3
    uint32_t points;
    int8_t paddle;
    int8_t x, y, dx, dy;
    int8_t last_x, last_y;
    bool met_brick;  // at the last step; the ball then passes through the next one
} Game;

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_LEFT, PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    describe_board(spec, CHANNELS, ACTIONS, 1000);
    spec->controls = CONTROLS;
    spec->rules = "Break the bricks. The game ends when the ball gets past the paddle.";
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    const bool from_right = puf_rng_below(rng, 2);
    *game = (Game){.bricks = FULL_WALL, .paddle = 4, .dx = from_right ? -1 : 1, .dy = 1};
    game->x = game->last_x = from_right ? LAST : 0;
    game->y = game->last_y = WALL_ROWS;
}

static void move_ball(Game *game) {
    game->last_x = game->x;
    game->last_y = game->y;
    game->x = (int8_t)on_board(game->x + game->dx);
    game->y = (int8_t)on_board(game->y + game->dy);
    if (game->x == game->last_x) game->dx = -game->dx;
    if (game->y == game->last_y) game->dy = -game->dy;
}

static void bounce(Game *game) {
    game->y = game->last_y;
    game->dy = -game->dy;
}

static bool break_brick(Game *game) {
    const bool in_wall = game->y >= 1 && game->y <= WALL_ROWS;
    const uint32_t brick = in_wall ? game->bricks & 1u << ((game->y - 1) * SIDE + game->x) : 0;
    const bool breaks = brick && !game->met_brick;
    game->met_brick = brick;
    if (breaks) {
        game->bricks ^= brick;
        game->points++;
        bounce(game);
    }
    return breaks;
}

// A ball from straight above the paddle goes on sideways; one that meets its corner goes back.
static bool return_ball(Game *game) {
    if (game->paddle != game->last_x && game->paddle != game->x) return false;
    if (game->paddle != game->last_x) game->dx = -game->dx;
    bounce(game);
    return true;
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    const int push = (*action.discrete == RIGHT) - (*action.discrete == LEFT);
    game->paddle = (int8_t)on_board(game->paddle + push);
    move_ball(game);
    PufOutcome outcome = {.reward = break_brick(game)};
    if (game->y == LAST) {
        if (!game->bricks) game->bricks = FULL_WALL;
        outcome.terminated = !return_ball(game);
    }
    return outcome;
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    uint8_t (*cells)[CHANNELS] = cleared(obs, CHANNELS);
    const uint32_t bricks = game->bricks;
#pragma GCC unroll 30
    for (int brick = 0; brick < BRICKS; brick++) cells[SIDE + brick][BRICK] = bricks >> brick & 1;
    cells[LAST * SIDE + game->paddle][PADDLE] = 1;
    cells[game->y * SIDE + game->x][BALL] = 1;
    cells[game->last_y * SIDE + game->last_x][TRAIL] = 1;
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game, (void)episode;
    report_share(report, FULL_SCORE);
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    static const PufColor colors[WALL_ROWS] = {PUF_RED, PUF_ORANGE, PUF_YELLOW};
    draw_board(frame, game->points);
    for (int brick = 0; brick < BRICKS; brick++) {
        const int row = brick / SIDE;
        if (!(game->bricks >> brick & 1)) continue;
        draw_box(frame, brick % SIDE, row + 1, .88f, .88f, colors[row]);
    }
    draw_box(frame, game->paddle, LAST - .2f, 1, .4f, PUF_CYAN);
    draw_disc(frame, game->last_x, game->last_y, .16f, PUF_GREY);
    draw_disc(frame, game->x, game->y, .3f, PUF_WHITE);
}

static PufPoint locate(const Config *config, const Game *game, int agent) {
    (void)config, (void)agent;
    return (PufPoint){pixel_x(game->paddle), pixel_y(LAST)};
}

PUF_ENV(Config, Game, .name = "minatar_breakout", .summary = "MinAtar: break bricks with one ball",
        .state_version = 1, .describe = describe, .describe_obs = describe_obs, .reset = reset,
        .step = step, .observe = observe, .report = report, .render = render, .locate = locate)
