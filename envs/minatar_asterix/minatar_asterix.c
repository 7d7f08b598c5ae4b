// MinAtar's Asterix: collect the gold that crosses eight lanes, and dodge the enemies.
#include "../minatar/minatar.h"

enum { STAY, LEFT, UP, RIGHT, DOWN, ACTIONS };
enum { PLAYER, ENEMY, TRAIL, GOLD, CHANNELS };
enum { LANES = 8, RAMP_STEPS = 102 };
enum { FULL_SCORE = 90 };  // about all the gold that appears in 1,000 steps

struct Config {
    char unused;
};

typedef struct {
    int8_t x, dx;  // dx is 0 in an empty lane
    bool gold;
} Mover;

typedef struct {
    Mover lanes[LANES];  // rows 1 to 8
    int8_t x, y;
    int8_t spawn_interval, spawn_timer;
    int8_t move_interval, move_timer;
    int8_t ramp_timer;
    uint32_t points;
} Game;

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_LEFT, PUF_CONTROL_UP,
                                      PUF_CONTROL_RIGHT, PUF_CONTROL_DOWN};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    describe_board(spec, CHANNELS, ACTIONS, 1000);
    spec->controls = CONTROLS;
    spec->rules = "Collect the gold. Touching an enemy ends the game.";
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *game = (Game){.x = 5, .y = 5, .ramp_timer = RAMP_STEPS};
    game->spawn_interval = game->spawn_timer = 10;
    game->move_interval = game->move_timer = 5;
}

// The first empty lane in a random order, or else the last. gymnax never tries the very first.
static Mover *pick_lane(Game *game, PufRng *rng) {
    uint8_t order[LANES] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int place = 0; place < LANES - 1; place++) {
        const int other = place + puf_rng_below(rng, LANES - place), lane = order[other];
        order[other] = order[place];
        order[place] = (uint8_t)lane;
    }
    int place = 1;
    while (place < LANES - 1 && game->lanes[order[place]].dx) place++;
    return &game->lanes[order[place]];
}

// As in gymnax, a spawn that finds no room empties a lane instead.
static void spawn(Game *game, PufRng *rng) {
    Mover *mover = pick_lane(game, rng);
    const bool rightward = puf_rng_below(rng, 2);
    const bool gold = puf_rng_below(rng, 3) == 0;
    *mover = mover->dx ? (Mover){0} : (Mover){rightward ? 0 : LAST, rightward ? 1 : -1, gold};
    game->spawn_timer = game->spawn_interval;
}

static void move_player(Game *game, int action) {
    const int y = game->y + (action == DOWN) - (action == UP);
    game->x = (int8_t)on_board(game->x + (action == RIGHT) - (action == LEFT));
    if (y >= 1 && y <= LANES) game->y = (int8_t)y;
}

static void move_lanes(Game *game) {
    for (Mover *mover = game->lanes; mover < game->lanes + LANES; mover++) {
        mover->x += mover->dx;
        if (mover->x < 0 || mover->x > LAST) *mover = (Mover){0};
    }
    game->move_timer = game->move_interval;
}

static void collide(Game *game, PufOutcome *outcome) {
    Mover *mover = &game->lanes[game->y - 1];
    if (!mover->dx || mover->x != game->x) return;
    if (mover->gold) {
        *mover = (Mover){0};
        outcome->reward++;
        game->points++;
    } else {
        outcome->terminated = true;
    }
}

// Each ramp makes spawns more frequent, and every second one speeds up the lanes.
static void ramp(Game *game) {
    if (game->spawn_interval == 1 || --game->ramp_timer) return;
    game->ramp_timer = RAMP_STEPS;
    game->spawn_interval--;
    if (game->spawn_interval % 2 == 0) game->move_interval--;
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    (void)config;
    PufOutcome outcome = {0};
    if (!game->spawn_timer) spawn(game, rng);
    move_player(game, *action.discrete);
    collide(game, &outcome);
    if (!game->move_timer) {
        move_lanes(game);
        collide(game, &outcome);
    }
    game->spawn_timer--;
    game->move_timer--;
    ramp(game);
    return outcome;
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    uint8_t (*cells)[SIDE][CHANNELS] = cleared(obs, CHANNELS);
    cells[game->y][game->x][PLAYER] = 1;
    // Without branches, since which lanes are empty is unpredictable.
    for (int lane = 0; lane < LANES; lane++) {
        const Mover mover = game->lanes[lane];
        const int behind = on_board(mover.x - mover.dx);
        cells[lane + 1][mover.x][mover.gold ? GOLD : ENEMY] = mover.dx != 0;
        cells[lane + 1][behind][TRAIL] = behind != mover.x;
    }
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game, (void)episode;
    report_share(report, FULL_SCORE);
}

static void draw_mover(PufFrame frame, Mover mover, float y) {
    const float x = mover.x, dx = mover.dx;
    if (on_board(mover.x - mover.dx) != mover.x) {
        draw_disc(frame, x - .65f * dx, y, .13f, PUF_GREY);
        draw_disc(frame, x - dx, y, .08f, PUF_GREY);
    }
    if (mover.gold) {
        draw_disc(frame, x, y, .34f, PUF_YELLOW);
        draw_box(frame, x, y, .12f, .36f, PUF_ORANGE);
    } else {
        draw_box(frame, x, y, .76f, .7f, PUF_RED);
        draw_eyes(frame, x + .08f * dx, y - .08f);
    }
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    draw_board(frame, game->points);
    for (int line = 0; line <= LANES; line++) {
        draw_box(frame, LAST / 2.f, line + .5f, SIDE, .06f, PUF_BACKGROUND);
    }
    for (int lane = 0; lane < LANES; lane++) {
        if (game->lanes[lane].dx) draw_mover(frame, game->lanes[lane], lane + 1);
    }
    draw_disc(frame, game->x, game->y, .4f, PUF_CYAN);
    draw_eyes(frame, game->x, game->y - .08f);
}

static PufPoint locate(const Config *config, const Game *game, int agent) {
    (void)config, (void)agent;
    return (PufPoint){pixel_x(game->x), pixel_y(game->y)};
}

PUF_ENV(Config, Game, .name = "minatar_asterix",
        .summary = "MinAtar: collect gold and dodge enemies", .state_version = 1,
        .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
        .observe = observe, .report = report, .render = render, .locate = locate)
