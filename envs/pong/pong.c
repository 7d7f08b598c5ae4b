// Pong. Agent 0 is on the right; the left paddle follows the ball, or is agent 1. Lengths are
// pixels, y grows upward, and a position is a bottom-left corner. The paddles stand just outside
// the field.
#include <puffer/columns.h>

#define RETURN_REWARD 0.1f

typedef struct {
    int32_t width, height, paddle_width, paddle_height, ball_width, ball_height;
    int32_t max_score, frameskip, players;
    float paddle_speed, ball_initial_speed_x, ball_initial_speed_y;
    float ball_speed_y_increment, ball_max_speed_y;
    bool continuous;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(width, 500, 16, 4096, "of the field, px"),
    PUF_INT(height, 640, 16, 4096, "of the field, px"),
    PUF_INT(paddle_width, 20, 1, 1024, "px; only drawn"),
    PUF_INT(paddle_height, 70, 1, 4096, "px"),
    PUF_FLOAT(paddle_speed, 8, 0, 1000, "of both paddles, px a frame"),
    PUF_INT(ball_width, 32, 1, 1024, "px"),
    PUF_INT(ball_height, 32, 1, 1024, "px"),
    PUF_FLOAT(ball_initial_speed_x, 10, 0.01, 1000, "px a frame; it never changes"),
    PUF_FLOAT(ball_initial_speed_y, 1, 0, 1000, "of a serve, up or down at random"),
    PUF_FLOAT(ball_speed_y_increment, 3, 0, 1000,
              "a return adds this times the paddle's direction"),
    PUF_FLOAT(ball_max_speed_y, 13, 0.01, 1000, "px a frame"),
    PUF_INT(max_score, 21, 1, 100000, "points that win a game"),
    PUF_INT(frameskip, 8, 1, 1000, "frames in a step; a point ends it early"),
    PUF_BOOL(continuous, false, "act with a direction in [-1, 1], not stay, up or down"),
    PUF_INT(players, 1, 1, 2, "with 2, the left paddle is an agent too"),
    {0},
};

// The game from agent 0's side. The observation is these, scaled.
enum { OPPONENT, PADDLE, X, Y, VX, VY, LOST, WON, VARIABLES };
enum { STAY, UP, DOWN, ACTIONS };

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, PUF_CONTROL_UP, PUF_CONTROL_DOWN};

static const char *describe(void *untyped, PufSpec *spec) {
    const Config *config = untyped;
    if (config->ball_width >= config->width * 4 / 5) return "ball_width must be under 4/5 of width";
    if (config->ball_height >= config->height) return "ball_height must be less than height";
    if (config->ball_initial_speed_y > config->ball_max_speed_y) {
        return "ball_initial_speed_y must not exceed ball_max_speed_y";
    }
    spec->agents = config->players;
    spec->obs_shape[0] = VARIABLES;
    spec->action_type = config->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = ACTIONS;
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = config->max_score == 21 ? "Hit the ball past the other paddle. 21 points win."
                                          : "Hit the ball past the other paddle.";
    spec->max_steps = 10000;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    spec->frame_width = config->width + 2 * config->paddle_width;
    spec->frame_height = config->height;
    spec->frame_rate = 15;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    *info = index == VX || index == VY ? (PufObsInfo){-1, 1, 0, 1} : (PufObsInfo){0, 1, .5f, 4};
    if (index >= LOST) info->scale = .1f;
}

// A paddle's centre ranges over the field's height.
PUF_INLINE void scale(const Config *config, const puf_f32 *game, puf_f32 *obs) {
    const float height = (float)config->height, half = (float)config->paddle_height / 2;
    obs[OPPONENT] = (game[OPPONENT] + half) / height;
    obs[PADDLE] = (game[PADDLE] + half) / height;
    obs[X] = game[X] / (float)config->width;
    obs[Y] = game[Y] / height;
    obs[VX] = game[VX] / config->ball_initial_speed_x;
    obs[VY] = game[VY] / config->ball_max_speed_y;
    obs[LOST] = game[LOST] / (float)config->max_score;
    obs[WON] = game[WON] / (float)config->max_score;
}

// Fills obs[players][VARIABLES]. Agent 1 sees the field in a mirror, and so is on the right too.
PUF_INLINE void view(const Config *config, int players, const puf_f32 *game, puf_f32 *obs) {
    scale(config, game, obs);
    if (players == 1) return;
    const puf_f32 mirrored[VARIABLES] = {
        [OPPONENT] = game[PADDLE],
        [PADDLE] = game[OPPONENT],
        [X] = (float)(config->width - config->ball_width) - game[X],
        [Y] = game[Y],
        [VX] = -game[VX],
        [VY] = game[VY],
        [LOST] = game[WON],
        [WON] = game[LOST],
    };
    scale(config, mirrored, obs + VARIABLES);
}

static void observe(const PufBlock *block, int env) {
    const int players = block->spec->agents;
    puf_f32 game[VARIABLES], obs[2 * VARIABLES];
    for (int i = 0; i < VARIABLES; i++) game[i] = puf_splat(puf_column(block, i)[env]);
    view(block->config, players, game, obs);
    float *rows = puf_row_obs(block, env * players);
    for (int i = 0; i < players * VARIABLES; i++) rows[i] = obs[i][0];
}

// To a lone agent, or to either of two at random.
static void serve(const PufBlock *block, int env) {
    const Config *config = block->config;
    const float paddles = (float)(config->height - config->paddle_height) / 2;
    const float way = (float)(2 * puf_rng_below(&block->rngs[env], 2) - 1);
    puf_column(block, OPPONENT)[env] = puf_column(block, PADDLE)[env] = paddles;
    puf_column(block, X)[env] = (float)config->width / 5;
    puf_column(block, Y)[env] = (float)(config->height - config->ball_height) / 2;
    puf_column(block, VX)[env] = config->ball_initial_speed_x;
    puf_column(block, VY)[env] = way * config->ball_initial_speed_y;
    if (config->players == 2 && puf_rng_below(&block->rngs[env], 2)) {
        const float right = (float)(config->width - config->ball_width);
        puf_column(block, X)[env] = right - puf_column(block, X)[env];
        puf_column(block, VX)[env] = -config->ball_initial_speed_x;
    }
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    puf_column(block, LOST)[env] = puf_column(block, WON)[env] = 0;
    serve(block, env);
}

// ---- Stepping. `players` is a constant in each copy of these functions, and so costs nothing.

// The direction of each paddle that is an agent, from -1 to 1.
typedef struct {
    puf_f32 right, left;
} Steering;

// What the frames of a step have brought. After a point an env plays on, to no effect.
typedef struct {
    puf_f32 bonus;  // for returns; only a lone agent is paid it
    puf_i32 won, lost;
} Rally;

PUF_INLINE puf_i32 covers(const Config *config, puf_f32 paddle, puf_f32 ball) {
    return (ball + (float)config->ball_height > paddle) &
           (ball < paddle + (float)config->paddle_height);
}

PUF_INLINE void move_paddles(const Config *config, int players, Steering steering, puf_f32 *game) {
    const float half = (float)config->paddle_height / 2, top = (float)config->height - half;
    const float speed = config->paddle_speed;
    if (players == 2) {
        game[OPPONENT] = puf_clamp(game[OPPONENT] + speed * steering.left, -half, top);
    } else {
        const puf_f32 level = game[Y] + ((float)config->ball_height / 2 - half);
        game[OPPONENT] += puf_clamp(level - game[OPPONENT], -speed, speed);
    }
    game[PADDLE] = puf_clamp(game[PADDLE] + speed * steering.right, -half, top);
}

PUF_INLINE void play_frame(const Config *config, int players, Steering steering, puf_f32 *game,
                           Rally *rally) {
    const float right = (float)(config->width - config->ball_width);
    const float top = (float)(config->height - config->ball_height);
    move_paddles(config, players, steering, game);
    const puf_f32 x = game[X] + game[VX], y = game[Y] + game[VY];
    game[X] = puf_clamp(x, 0, right);
    game[Y] = puf_clamp(y, 0, top);
    game[VY] = puf_select((y < 0) | (y > top), -game[VY], game[VY]);
    const puf_i32 at_left = (x < 0), at_right = (x > right), live = ~(rally->won | rally->lost);
    game[VX] = puf_select(at_left | at_right, -game[VX], game[VX]);

    const puf_i32 returned = live & at_right & covers(config, game[PADDLE], game[Y]);
    const puf_i32 came_back = live & at_left & covers(config, game[OPPONENT], game[Y]);
    puf_f32 spin = puf_where(returned, config->ball_speed_y_increment * steering.right);
    if (players == 2) spin += puf_where(came_back, config->ball_speed_y_increment * steering.left);
    game[VY] = puf_clamp(game[VY] + spin, -config->ball_max_speed_y, config->ball_max_speed_y);
    rally->bonus += puf_where(returned, puf_splat(RETURN_REWARD));
    rally->won |= live & at_left & ~came_back;
    rally->lost |= live & at_right & ~returned;
}

PUF_INLINE puf_f32 directions(const Config *config, PufAction actions, int row) {
    if (config->continuous) return puf_load(actions.box + row);
    const puf_i32 action = puf_load_int(actions.discrete + row);
    return puf_to_float((action == DOWN) - (action == UP));  // a true comparison is -1
}

PUF_INLINE Steering read_steering(const Config *config, int players, PufAction actions, int env) {
    if (players == 1) return (Steering){.right = directions(config, actions, env)};
    float rows[2 * PUF_LANES], right[PUF_LANES], left[PUF_LANES];
    puf_store(rows, directions(config, actions, 2 * env));
    puf_store(rows + PUF_LANES, directions(config, actions, 2 * env + PUF_LANES));
    for (int lane = 0; lane < PUF_LANES; lane++) {
        right[lane] = rows[2 * lane];
        left[lane] = rows[2 * lane + 1];
    }
    return (Steering){puf_load(right), puf_load(left)};
}

PUF_INLINE void write_outcome(const PufBlock *block, int players, int env, Rally rally,
                              puf_i32 over) {
    const puf_f32 points = puf_to_float(rally.lost - rally.won);
    if (players == 1) {
        puf_store(block->rewards + env, rally.bonus + points);
        puf_store_flags(block->terminated + env, over);
        return;
    }
    const puf_f32 rewards[2] = {points, puf_to_float(rally.won - rally.lost)};
    puf_store_columns(block->rewards + 2 * env, rewards, 2);
    memset(block->terminated + 2 * env, 0, 2 * PUF_LANES);
    puf_store_flags(block->done + env, over);  // which ends both agents' episodes
}

PUF_INLINE void step_players(const PufBlock *shared, int players) {
    // Copies, so that stores to the rows cannot be taken to change them.
    const PufBlock block = *shared;
    const Config config = *(const Config *)block.config;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        const Steering steering = read_steering(&config, players, block.actions, env);
        puf_f32 game[VARIABLES];
        Rally rally = {0};
        puf_read_state(&block, env, game, VARIABLES);
        for (int frame = 0; frame < config.frameskip; frame++) {
            play_frame(&config, players, steering, game, &rally);
        }
        game[WON] -= puf_to_float(rally.won);
        game[LOST] -= puf_to_float(rally.lost);
        puf_write_state(&block, env, game, VARIABLES);
        const puf_i32 over = puf_max(game[WON], game[LOST]) >= (float)config.max_score;
        write_outcome(&block, players, env, rally, over);

        const puf_i32 scored = (rally.won | rally.lost) & puf_load_flags(block.running + env);
        for (unsigned lanes = puf_mask_bits(scored); lanes; lanes &= lanes - 1) {
            serve(shared, env + __builtin_ctz(lanes));
        }
    }
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        puf_f32 game[VARIABLES], obs[2 * VARIABLES];
        puf_read_state(&block, env, game, VARIABLES);
        view(&config, players, game, obs);
        puf_write_obs(&block, env, obs, players * VARIABLES);
    }
}

static void step(const PufBlock *block) {
    if (block->spec->agents == 1) {
        step_players(block, 1);
    } else {
        step_players(block, 2);
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    const float won = puf_column(block, episode->agent ? LOST : WON)[env];
    const float lost = puf_column(block, episode->agent ? WON : LOST)[env];
    report->score = won - lost;
    report->perf = won / fmaxf(won + lost, 1);
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const Config *config = block->config;
    const float thick = (float)config->paddle_width, tall = (float)config->paddle_height;
    const float middle = (float)frame.width / 2, bottom = (float)frame.height;
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (float y = 8; y < bottom; y += 32) puf_draw_box(frame, middle - 2, y, 4, 16, 2, PUF_PANEL);
    puf_draw_number(frame, middle - 70, 60, 44, (uint32_t)puf_column(block, LOST)[env], PUF_GREY);
    puf_draw_number(frame, middle + 70, 60, 44, (uint32_t)puf_column(block, WON)[env], PUF_GREY);
    puf_draw_box(frame, 0, bottom - tall - puf_column(block, OPPONENT)[env], thick, tall, 6,
                 PUF_RED);
    puf_draw_box(frame, (float)frame.width - thick, bottom - tall - puf_column(block, PADDLE)[env],
                 thick, tall, 6, PUF_CYAN);
    puf_draw_box(frame, thick + puf_column(block, X)[env],
                 bottom - (float)config->ball_height - puf_column(block, Y)[env],
                 (float)config->ball_width, (float)config->ball_height, INFINITY, PUF_WHITE);
}

static PufPoint locate(const PufBlock *block, int env, int agent) {
    const Config *config = block->config;
    const float bottom = puf_column(block, agent ? OPPONENT : PADDLE)[env];
    return (PufPoint){agent ? 0 : (float)block->spec->frame_width,
                      (float)config->height - bottom - (float)config->paddle_height / 2};
}

static void describe_seat(const void *config, int agent, PufSeat *seat) {
    (void)config;
    seat->name = agent ? "the red paddle, on the left" : "the blue paddle, on the right";
}

// Returns would not tell, since they pay for each ball that is hit too.
static int winner(const PufBlock *block, int env) {
    const float lead = puf_column(block, WON)[env] - puf_column(block, LOST)[env];
    return lead > 0 ? 0 : lead < 0 ? 1 : PUF_DRAW;
}

PUF_BLOCK_ENV(.name = "pong", .summary = "Beat a paddle that follows the ball, to 21",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render, .locate = locate,
              .describe_seat = describe_seat, .winner = winner)
