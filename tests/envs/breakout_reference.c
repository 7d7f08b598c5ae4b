// Breakout written plainly from its rules: one game, and every brick tried in every frame.
// The bundled kernel must match it bit for bit, so the two round their arithmetic alike.
#include <puffer/env.h>

#define PI 3.14159265f

enum { MAX_ROWS = 32, MAX_COLUMNS = 32 };

typedef struct {
    int32_t frameskip, width, height, paddle_width, paddle_height, ball_width, ball_height;
    int32_t brick_width, brick_height, brick_rows, brick_cols;
    float paddle_speed, initial_ball_speed, max_ball_speed;
    bool continuous;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(frameskip, 4, 1, 1000, "frames in a step"),
    PUF_INT(width, 576, 16, 4096, "px"),
    PUF_INT(height, 330, 64, 4096, "px"),
    PUF_INT(paddle_width, 62, 1, 4096, "px"),
    PUF_INT(paddle_height, 8, 1, 1024, "px"),
    PUF_FLOAT(paddle_speed, 620, 0, 1e5, "px/s"),
    PUF_INT(ball_width, 32, 1, 1024, "px"),
    PUF_INT(ball_height, 32, 1, 1024, "px"),
    PUF_FLOAT(initial_ball_speed, 256, 1, 1e5, "px/s"),
    PUF_FLOAT(max_ball_speed, 448, 1, 1e5, "px/s"),
    PUF_INT(brick_width, 32, 1, 4096, "px"),
    PUF_INT(brick_height, 12, 1, 1024, "px"),
    PUF_INT(brick_rows, 6, 1, MAX_ROWS, "rows of bricks"),
    PUF_INT(brick_cols, 18, 1, MAX_COLUMNS, "bricks in a row"),
    PUF_BOOL(continuous, false, "act with a paddle velocity"),
    {0},
};

typedef struct {
    float x, y, width, height;
} Box;

typedef struct {
    Box paddle, ball;
    float vx, vy, speed;
    bool served;
    int hits, score, spare_balls;
    bool gone[MAX_ROWS][MAX_COLUMNS];
} Game;

typedef struct {
    enum { NONE, BRICK, SIDE, CEILING, PADDLE } kind;
    int row, column;
    bool sideways;
    float time, overlap, x, y;  // the ball is at (x, y) when it touches
} Hit;

static int points(int row) {
    static const int top_rows[] = {7, 7, 4, 4};
    return row < 4 ? top_rows[row] : 1;
}

static int best_score(const Config *config) {
    int column = 0;
    for (int row = 0; row < config->brick_rows; row++) column += points(row);
    return 2 * column * config->brick_cols;
}

static Box brick(const Config *config, int row, int column) {
    return (Box){column * config->brick_width, 50 + row * config->brick_height, config->brick_width,
                 config->brick_height};
}

static void new_round(const Config *config, Game *game) {
    const float below_wall = brick(config, config->brick_rows, 0).y;
    game->paddle = (Box){(config->width - config->paddle_width) / 2.f,
                         config->height - 10 - config->paddle_height, config->paddle_width,
                         config->paddle_height};
    game->ball = (Box){(config->width - config->ball_width) / 2.f,
                       fmaxf(config->height / 2.f - 30, below_wall), config->ball_width,
                       config->ball_height};
    game->vx = game->vy = 0;
    game->speed = config->initial_ball_speed;
    game->served = false;
    game->hits = 0;
}

// When in this frame a coordinate reaches `target`, or -1.
static float arrival(float from, float velocity, float target) {
    const bool rises_to = velocity > 0 && from <= target && target <= from + velocity;
    const bool falls_to = velocity < 0 && from >= target && target >= from + velocity;
    return rises_to || falls_to ? fminf((target - from) / velocity, 1) : -1;
}

static void keep_earliest(Hit *best, Hit hit) {
    if (hit.time < 0 || hit.overlap <= 0) return;
    const bool tie = hit.time == best->time;
    if (best->kind == NONE || (tie ? hit.overlap > best->overlap : hit.time < best->time)) {
        *best = hit;
    }
}

static void try_left_or_right(const Game *game, Box box, Hit hit, Hit *best) {
    const Box ball = game->ball;
    hit.sideways = true;
    hit.x = game->vx > 0 ? box.x - ball.width : box.x + box.width;
    hit.time = arrival(ball.x, game->vx, hit.x);
    hit.y = ball.y + game->vy * hit.time;
    hit.overlap = fminf(hit.y + ball.height, box.y + box.height) - fmaxf(hit.y, box.y);
    keep_earliest(best, hit);
}

static void try_top_or_bottom(const Game *game, Box box, Hit hit, Hit *best) {
    const Box ball = game->ball;
    hit.y = game->vy > 0 ? box.y - ball.height : box.y + box.height;
    hit.time = arrival(ball.y, game->vy, hit.y);
    hit.x = ball.x + game->vx * hit.time;
    hit.overlap = fminf(hit.x + ball.width, box.x + box.width) - fmaxf(hit.x, box.x);
    keep_earliest(best, hit);
}

static Hit sweep(const Config *config, const Game *game) {
    Hit best = {.kind = NONE};
    for (int row = 0; row < config->brick_rows; row++) {
        for (int column = 0; column < config->brick_cols; column++) {
            if (game->gone[row][column]) continue;
            const Hit hit = {.kind = BRICK, .row = row, .column = column};
            try_left_or_right(game, brick(config, row, column), hit, &best);
            try_top_or_bottom(game, brick(config, row, column), hit, &best);
        }
    }
    const Box side = {game->vx > 0 ? config->width : 0, -1e6f, 0, 2e6f};
    const Box ceiling = {-1e6f, 0, 2e6f, 0};
    try_left_or_right(game, side, (Hit){.kind = SIDE}, &best);
    if (game->vy < 0) try_top_or_bottom(game, ceiling, (Hit){.kind = CEILING}, &best);
    if (game->vy > 0) try_top_or_bottom(game, game->paddle, (Hit){.kind = PADDLE}, &best);
    return best;
}

static bool wall_is_cleared(const Config *config, const Game *game) {
    for (int row = 0; row < config->brick_rows; row++) {
        for (int column = 0; column < config->brick_cols; column++) {
            if (!game->gone[row][column]) return false;
        }
    }
    return true;
}

static void bounce_off_paddle(const Config *config, Game *game) {
    const float u = (game->ball.x + game->ball.width / 2 - game->paddle.x) / game->paddle.width;
    const float angle = (u - .5f) * (PI / 2);
    game->vx = game->speed / 60 * sinf(angle);
    game->vy = -game->speed / 60 * cosf(angle);
    if (++game->hits % 4 == 0) game->speed = fminf(game->speed + 64, config->max_ball_speed);
    if (wall_is_cleared(config, game)) memset(game->gone, 0, sizeof game->gone);
}

static void bounce(const Config *config, Game *game, Hit hit) {
    game->ball.x = fminf(fmaxf(hit.x, 0), config->width - config->ball_width);
    game->ball.y = fmaxf(hit.y, 0);
    *(hit.sideways ? &game->vx : &game->vy) *= -1;
    if (hit.kind == CEILING) game->paddle.width = config->paddle_width / 2.f;
    if (hit.kind == BRICK) {
        game->gone[hit.row][hit.column] = true;
        game->score += points(hit.row);
        if (hit.row < 3) game->speed = config->max_ball_speed;
    }
}

// Gives true if the game ended.
static bool play_frame(const Config *config, Game *game, PufRng *rng, float direction) {
    if (game->served) {
        const float x = game->paddle.x + direction * (config->paddle_speed / 60);
        game->paddle.x = fminf(fmaxf(x, 0), config->width - game->paddle.width);
    } else {
        game->served = true;
        game->vx = game->speed / 60 * sinf(PI / 3.25f);
        game->vy = game->speed / 60 * cosf(PI / 3.25f);
        if (puf_rng_chance(rng, .5f)) game->vx *= -1;
    }

    const Hit hit = sweep(config, game);
    if (hit.kind == NONE) {
        game->ball.x += game->vx;
        game->ball.y += game->vy;
    } else if (hit.kind == PADDLE) {
        bounce_off_paddle(config, game);
    } else {
        bounce(config, game, hit);
    }

    if (game->ball.y >= config->height - 10) {
        new_round(config, game);
        if (game->spare_balls == 0) return true;
        game->spare_balls--;
    }
    return game->score == best_score(config);
}

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 10 + config->brick_rows * config->brick_cols;
    spec->action_type = config->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = 3;
    spec->max_steps = 20000;
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)rng, (void)task;
    *game = (Game){.spare_balls = 5};
    new_round(config, game);
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    static const float directions[] = {0, -1, 1};
    const float direction = config->continuous ? *action.box : directions[*action.discrete];
    const int before = game->score;
    bool ended = false;
    for (int frame = 0; frame < config->frameskip && !ended; frame++) {
        ended = play_frame(config, game, rng, direction);
    }
    return (PufOutcome){.reward = game->score - before, .terminated = ended};
}

static void observe(const Config *config, const Game *game, void *row_of_obs) {
    float *obs = row_of_obs;
    *obs++ = game->paddle.x / config->width;
    *obs++ = game->paddle.y / config->height;
    *obs++ = game->ball.x / config->width;
    *obs++ = game->ball.y / config->height;
    *obs++ = game->vx / 512;
    *obs++ = game->vy / 512;
    *obs++ = game->served / 5.f;
    *obs++ = (float)game->score / best_score(config);
    *obs++ = game->spare_balls / 5.f;
    *obs++ = game->paddle.width / config->paddle_width;
    for (int row = 0; row < config->brick_rows; row++) {
        for (int column = 0; column < config->brick_cols; column++)
            *obs++ = game->gone[row][column];
    }
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)episode;
    report->perf = (float)game->score / best_score(config);
}

PUF_ENV(Config, Game, .name = "breakout_reference", .summary = "Breakout, one game at a time",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset, .step = step,
        .observe = observe, .report = report)
