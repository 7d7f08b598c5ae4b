// Knock down two walls of bricks with six balls.
//
// In most frames a ball touches nothing. Those frames are played here, a vector of games at a time;
// the few balls that may touch something go one by one through rules.h. Neither path fuses a
// multiply with an add, so every ISA plays the same game.
#include <puffer/env.h>
#include <puffer/simd.h>

#include "game.h"
#include "observe.h"
#include "rules.h"

static const PufParam PARAMS[] = {
    PUF_INT(frameskip, 4, 1, 1000, "frames in a step, at 60 a second"),
    PUF_INT(width, 576, 16, 4096, "of the field, px"),
    PUF_INT(height, 330, 64, 4096, "of the field, px"),
    PUF_INT(paddle_width, 62, 1, 4096, "px; halved once the ball touches the ceiling"),
    PUF_INT(paddle_height, 8, 1, 1024, "px"),
    PUF_FLOAT(paddle_speed, 620, 0, 1e5, "px/s"),
    PUF_INT(ball_width, 32, 1, 1024, "px"),
    PUF_INT(ball_height, 32, 1, 1024, "px"),
    PUF_FLOAT(initial_ball_speed, 256, 1, 1e5, "of a serve, px/s"),
    PUF_FLOAT(max_ball_speed, 448, 1, 1e5, "reached by rallies and by the top three rows, px/s"),
    PUF_INT(brick_width, 32, 1, 4096, "px"),
    PUF_INT(brick_height, 12, 1, 1024, "px"),
    PUF_INT(brick_rows, 6, 1, 32, "from the top they pay 7, 7, 4, 4, and then 1"),
    PUF_INT(brick_cols, 18, 1, MAX_COLUMNS, "bricks in a row, laid from the left"),
    PUF_BOOL(continuous, false, "act with a paddle velocity in [-1, 1], not stay, left or right"),
    {0},
};

enum { STAY, LEFT, RIGHT, ACTIONS };

// ---- Description

static void derive(Config *config) {
    const int wall_bottom = WALL_TOP + config->brick_rows * config->brick_height;
    config->serve_y = greater((float)config->height / 2 - 30, (float)wall_bottom);
    config->lost_limit = (float)config->height - 10;
    config->paddle_y = config->lost_limit - (float)config->paddle_height;
    config->paddle_limit = config->paddle_y - (float)config->ball_height;
    config->right_limit = (float)(config->width - config->ball_width);
    config->columns_per_pixel = 1 / (float)config->brick_width;
    config->rows_per_pixel = 1 / (float)config->brick_height;
    config->full_row = UINT32_MAX >> (MAX_COLUMNS - config->brick_cols);
    config->wall_score = 0;
    for (int row = 0; row < config->brick_rows; row++) {
        config->wall_score += config->brick_cols * row_points(row);
    }
    config->best_score = 2 * config->wall_score;
}

static const char *refusal(const Config *config) {
    if (config->brick_cols * config->brick_width > config->width) {
        return "brick_cols * brick_width must not exceed width";
    }
    if (config->paddle_width > config->width) return "paddle_width must not exceed width";
    if (config->ball_width >= config->width) return "ball_width must be less than width";
    if (config->initial_ball_speed > config->max_ball_speed) {
        return "initial_ball_speed must not exceed max_ball_speed";
    }
    if (config->serve_y >= config->paddle_limit) {
        return "there is no room to serve above the paddle: raise height, or lower brick_rows, "
               "brick_height, ball_height or paddle_height";
    }
    return NULL;
}

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_LEFT, PUF_CONTROL_RIGHT};

static const char *describe(void *untyped, PufSpec *spec) {
    Config *config = untyped;
    derive(config);
    spec->obs_shape[0] = GAUGES + config->brick_rows * config->brick_cols;
    spec->action_type = config->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = ACTIONS;
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = "Keep the ball up with the paddle, and knock down two walls.";
    spec->max_steps = 20000;
    spec->block_bytes =
        sizeof(Games) + (size_t)config->brick_rows * sizeof(uint32_t[PUF_BLOCK_ENVS]);
    spec->frame_width = config->width;
    spec->frame_height = config->height;
    spec->frame_rate = 25;
    return refusal(config);
}

// ---- Stepping

// What the frames of one step share.
typedef struct {
    float shift[PUF_BLOCK_ENVS];      // of the paddle, px/frame
    int32_t playing[PUF_BLOCK_ENVS];  // a mask: the env is running and its game has not ended
    int32_t old_score[PUF_BLOCK_ENVS];
} Turn;

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    Games *games = block->state;
    games->score[env] = 0;
    games->spare_balls[env] = SPARE_BALLS;
    build_wall(block->config, games, env);
    start_round(block->config, games, env);
}

PUF_INLINE puf_f32 steering(const Config *config, PufAction actions, int env) {
    if (config->continuous) return puf_load(actions.box + env);
    const puf_i32 action = puf_load_int(actions.discrete + env);
    return puf_to_float((action == LEFT) - (action == RIGHT));  // a true comparison is -1
}

PUF_INLINE void begin_turn(const Config *config, const PufBlock *block, Turn *turn) {
    const Games *games = block->state;
    const float pace = config->paddle_speed / FRAME_RATE;
    for (int env = 0; env < block->envs; env += PUF_LANES) {
        const puf_i32 exists = env + puf_lane_numbers() < block->envs;
        puf_store(turn->shift + env, steering(config, block->actions, env) * pace);
        puf_store_int(turn->playing + env, puf_load_flags(block->running + env) & exists);
        puf_store_int(turn->old_score + env, puf_load_int(games->score + env));
        puf_store_flags(block->terminated + env, puf_splat_int(0));
    }
}

// Along one axis, where each ball is and where a free frame would take it.
typedef struct {
    puf_f32 from, to;
} Path;

PUF_INLINE Path load_path(const float *positions, const float *velocities, int env) {
    const puf_f32 from = puf_load(positions + env);
    return (Path){from, from + puf_load(velocities + env)};
}

// Bit c is set where the ball may touch column c.
PUF_INLINE puf_u32 swept_columns(const Config *config, Path x) {
    const float scale = config->columns_per_pixel;
    const puf_f32 left = puf_min(x.from, x.to) - SLACK;
    const puf_f32 right = puf_max(x.from, x.to) + ((float)config->ball_width + SLACK);
    const puf_u32 first = (puf_u32)puf_to_int(puf_clamp(left * scale, 0, MAX_COLUMNS - 1));
    const puf_u32 last = (puf_u32)puf_to_int(puf_clamp(right * scale, 0, MAX_COLUMNS - 1));
    return (2u << last) - (1u << first);
}

// Narrows a mask of balls to those that pass no standing brick.
PUF_INLINE puf_i32 clear_of_bricks(const Config *config, const Games *games, int env, Path x,
                                   Path y, puf_i32 balls) {
    const float scale = config->rows_per_pixel;
    const puf_i32 first_row = puf_to_int((puf_min(y.from, y.to) - (WALL_TOP + SLACK)) * scale);
    if (!puf_any(balls & (first_row < config->brick_rows))) return balls;

    const puf_f32 bottom = puf_max(y.from, y.to) + ((float)config->ball_height - WALL_TOP + SLACK);
    const puf_i32 end_row = puf_to_int(bottom * scale + 1);
    puf_i32 standing = {0}, rows = {0};
    for (int row = 0; row < config->brick_rows; row++, rows += 1) {
        const puf_i32 bricks = puf_load_int((const int32_t *)games->bricks[row] + env);
        standing |= bricks & (first_row <= rows) & (rows < end_row);
    }
    return balls & (((puf_u32)standing & swept_columns(config, x)) == 0);
}

PUF_INLINE void move_paddles(const Config *config, Games *games, int env, puf_f32 shift) {
    const puf_f32 limit = (float)config->width - puf_load(games->paddle_width + env);
    const puf_f32 x = puf_load(games->paddle_x + env) + shift;
    puf_store(games->paddle_x + env, puf_min(puf_max(x, puf_splat(0)), limit));
}

// Moves the balls in `flying` whose path is clear, and gives a mask of those.
PUF_INLINE puf_i32 glide(const Config *config, Games *games, int env, puf_i32 flying) {
    const Path x = load_path(games->x, games->vx, env), y = load_path(games->y, games->vy, env);
    const puf_i32 inside =
        (x.to > 0) & (x.to < config->right_limit) & (y.to > 0) & (y.to < config->lost_limit);
    const puf_i32 landing = (y.from <= config->paddle_limit) & (y.to >= config->paddle_limit);
    const puf_i32 clear = clear_of_bricks(config, games, env, x, y, flying & inside & ~landing);
    puf_store(games->x + env, puf_select(clear, x.to, x.from));
    puf_store(games->y + env, puf_select(clear, y.to, y.from));
    return clear;
}

PUF_INLINE void play_frame(const Config *config, const PufBlock *block, Turn *turn) {
    Games *games = block->state;
    uint64_t eventful = 0;  // a bit for each env
    for (int env = 0; env < block->envs; env += PUF_LANES) {
        const puf_i32 playing = puf_load_int(turn->playing + env);
        const puf_i32 flying = playing & -puf_load_int(games->served + env);
        move_paddles(config, games, env, puf_where(flying, puf_load(turn->shift + env)));
        eventful |= (uint64_t)puf_mask_bits(playing & ~glide(config, games, env, flying)) << env;
    }
    for (; eventful; eventful &= eventful - 1) {
        const int env = __builtin_ctzll(eventful);
        if (play_ball(config, games, env, &block->rngs[env])) {
            block->terminated[env] = true;
            turn->playing[env] = 0;
        }
    }
}

static void step(const PufBlock *shared) {
    // Copies, so that stores to the state and the rows cannot be taken to change them.
    const PufBlock block = *shared;
    const Config config = *(const Config *)block.config;
    const Games *games = block.state;
    Turn turn;
    begin_turn(&config, &block, &turn);
    for (int frame = 0; frame < config.frameskip; frame++) play_frame(&config, &block, &turn);
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        const puf_i32 points =
            puf_load_int(games->score + env) - puf_load_int(turn.old_score + env);
        puf_store(block.rewards + env, puf_to_float(points));
    }
    observe_all(&config, &block);
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)episode;
    const Config *config = block->config;
    report->score = (float)((const Games *)block->state)->score[env];
    report->perf = report->score / (float)config->best_score;
}

// ---- Drawing

static void draw_wall(const Config *config, const Games *games, int env, PufFrame frame) {
    static const PufColor colors[] = {PUF_RED,   PUF_ORANGE, PUF_YELLOW,
                                      PUF_GREEN, PUF_CYAN,   PUF_BLUE};
    const float width = (float)config->brick_width, height = (float)config->brick_height;
    const float gap = lesser(1, lesser(width, height) / 8);
    for (int row = 0; row < config->brick_rows; row++) {
        const PufColor color =
            colors[row * (int)(sizeof colors / sizeof *colors) / config->brick_rows];
        for (int column = 0; column < config->brick_cols; column++) {
            if (!(games->bricks[row][env] >> column & 1)) continue;
            puf_draw_box(frame, (float)column * width + gap, WALL_TOP + (float)row * height + gap,
                         width - 2 * gap, height - 2 * gap, 2, color);
        }
    }
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const Config *config = block->config;
    const Games *games = block->state;
    const float width = (float)config->width, banner = WALL_TOP / 2;
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_number(frame, width / 2, banner, 20, (uint32_t)games->score[env], PUF_GREY);
    for (int ball = 0; ball < SPARE_BALLS; ball++) {
        const PufColor color = ball < games->spare_balls[env] ? PUF_GREY : PUF_PANEL;
        puf_draw_disc(frame, width - 20 - 14 * (float)ball, banner, 4.5f, color);
    }
    draw_wall(config, games, env, frame);
    puf_draw_box(frame, games->paddle_x[env], config->paddle_y, games->paddle_width[env],
                 (float)config->paddle_height, 4, PUF_PURPLE);
    puf_draw_box(frame, games->x[env], games->y[env], (float)config->ball_width,
                 (float)config->ball_height, INFINITY, PUF_WHITE);
}

static PufPoint locate(const PufBlock *block, int env, int agent) {
    (void)agent;
    const Games *games = block->state;
    return (PufPoint){games->paddle_x[env] + games->paddle_width[env] / 2,
                      ((const Config *)block->config)->paddle_y};
}

PUF_BLOCK_ENV(.name = "breakout", .summary = "Knock down two walls of bricks with six balls",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render, .locate = locate)
