// MinAtar's Freeway: walk a chicken across eight lanes of cars, as often as time allows.
#include "../minatar/minatar.h"

enum { STAY, UP, DOWN, ACTIONS };
enum { WAITS = 5 };
enum { CHICKEN, CAR, FIRST_TRAIL, CHANNELS = FIRST_TRAIL + WAITS };
enum { LANES = 8, COLUMN = 4, HOP_STEPS = 3, MAX_STEPS = 2500 };
enum { FULL_SCORE = MAX_STEPS / (LAST * HOP_STEPS) };  // on an empty road

struct Config {
    char unused;
};

// The arrays hold the cars of rows 1 to 8.
typedef struct {
    int8_t x[LANES], dx[LANES];
    int8_t wait[LANES];  // the steps for which it rests between moves: 1 to WAITS
    int8_t timer[LANES];
    int8_t y, hop_timer;
    uint32_t points;
} Game;

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_UP, PUF_CONTROL_DOWN};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    describe_board(spec, CHANNELS, ACTIONS, MAX_STEPS);
    spec->controls = CONTROLS;
    spec->rules = "Each walk to the top is a point. A car sends the chicken back.";
    return NULL;
}

static int8_t wrapped(int8_t x) { return x < 0 ? LAST : x > LAST ? 0 : x; }

static void pick_speeds(Game *game, PufRng *rng) {
    for (int lane = 0; lane < LANES; lane++) {
        game->wait[lane] = game->timer[lane] = (int8_t)(1 + puf_rng_below(rng, WAITS));
        game->dx[lane] = puf_rng_below(rng, 2) ? 1 : -1;
    }
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    *game = (Game){.y = LAST, .hop_timer = HOP_STEPS};
    pick_speeds(game, rng);
}

static void hop(Game *game, int action) {
    if (action != STAY && !game->hop_timer) {
        game->y = (int8_t)on_board(game->y + (action == UP ? -1 : 1));
        game->hop_timer = HOP_STEPS;
    }
    if (game->hop_timer) game->hop_timer--;
}

static void collide(Game *game) {
    if (game->y < LAST && game->x[game->y - 1] == COLUMN) game->y = LAST;
}

// Masks in place of branches let the compiler move all the cars at once.
static void move_cars(Game *game) {
    for (int lane = 0; lane < LANES; lane++) {
        const int8_t due = game->timer[lane] ? 0 : -1;
        game->x[lane] = wrapped(game->x[lane] + (game->dx[lane] & due));
        game->timer[lane] += ((game->wait[lane] + 1) & due) - 1;
    }
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    (void)config;
    hop(game, *action.discrete);
    const bool crossed = game->y == 0;
    if (crossed) {
        game->y = LAST;
        game->points++;
        pick_speeds(game, rng);
    }
    collide(game);
    move_cars(game);
    collide(game);
    return (PufOutcome){.reward = crossed};
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    uint8_t (*cells)[SIDE][CHANNELS] = cleared(obs, CHANNELS);
    cells[game->y][COLUMN][CHICKEN] = 1;
    for (int lane = 0; lane < LANES; lane++) {
        const int x = game->x[lane], behind = wrapped(x - game->dx[lane]);
        cells[lane + 1][x][CAR] = 1;
        cells[lane + 1][behind][FIRST_TRAIL + game->wait[lane] - 1] = 1;
    }
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game, (void)episode;
    report_share(report, FULL_SCORE);
}

static void draw_road(PufFrame frame) {
    draw_box(frame, LAST / 2.f, 0, SIDE, 1, 0x2f5d48);
    draw_box(frame, LAST / 2.f, LAST, SIDE, 1, 0x2f5d48);
    for (int line = 1; line < LANES; line++) {
        for (int x = 0; x < SIDE; x++) draw_box(frame, x, line + .5f, .4f, .06f, PUF_GREY);
    }
}

static void draw_car(PufFrame frame, float x, float y, float dx, PufColor color) {
    draw_box(frame, x, y, .96f, .6f, color);
    draw_box(frame, x + .18f * dx, y, .18f, .44f, PUF_BACKGROUND);
}

static void draw_chicken(PufFrame frame, float y) {
    draw_disc(frame, COLUMN, y - .32f, .13f, PUF_RED);
    draw_disc(frame, COLUMN, y + .04f, .35f, PUF_WHITE);
    draw_eyes(frame, COLUMN, y - .04f);
    draw_disc(frame, COLUMN, y + .15f, .1f, PUF_ORANGE);
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    static const PufColor colors[WAITS] = {PUF_RED, PUF_ORANGE, PUF_YELLOW, PUF_CYAN, PUF_BLUE};
    draw_board(frame, game->points);
    draw_road(frame);
    for (int lane = 0; lane < LANES; lane++) {
        draw_car(frame, game->x[lane], lane + 1, game->dx[lane], colors[game->wait[lane] - 1]);
    }
    draw_chicken(frame, game->y);
}

static PufPoint locate(const Config *config, const Game *game, int agent) {
    (void)config, (void)agent;
    return (PufPoint){pixel_x(COLUMN), pixel_y(game->y)};
}

PUF_ENV(Config, Game, .name = "minatar_freeway", .summary = "MinAtar: cross eight lanes of cars",
        .state_version = 1, .describe = describe, .describe_obs = describe_obs, .reset = reset,
        .step = step, .observe = observe, .report = report, .render = render, .locate = locate)
