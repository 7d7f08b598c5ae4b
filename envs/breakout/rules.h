// One frame of one game's ball: the serve, the sweep for a contact, and what follows from it.
#ifndef BREAKOUT_RULES_H
#define BREAKOUT_RULES_H

#include "game.h"

#define PI 3.14159265f
#define SERVE_ANGLE (PI / 3.25f)  // from straight down
#define SPEED_UP 64.f             // px/s
// Widens a search for bricks by more than any rounding error on the largest field.
#define SLACK 0.01f

enum { HITS_PER_SPEED_UP = 4, FAST_ROWS = 3 };

// ---- The sweep

typedef enum { X, Y } Axis;
typedef enum { NOTHING, BRICK, SIDE, CEILING, PADDLE } Obstacle;

typedef struct {
    float position[2], velocity[2], size[2];  // by Axis
} Ball;

typedef struct {
    Obstacle obstacle;
    Axis axis;        // the ball is stopped along this axis,
    float limit;      // at this position,
    float from, to;   // if it overlaps this span of the other axis
    int row, column;  // of a brick
} Face;

typedef struct {
    Face face;
    float time;  // 0 to 1, through the frame
    float overlap;
} Contact;

// Keeps the earlier contact, or on a tie the larger overlap. The caller offers only faces that look
// toward the ball. Crossing is judged by the sum that moves the ball, so none is jumped by
// rounding.
static inline void meet(const Ball *ball, Face face, Contact *first) {
    const Axis along = face.axis, across = along == X ? Y : X;
    const float start = ball->position[along], velocity = ball->velocity[along];
    const float end = start + velocity;
    if (face.limit < lesser(start, end) || face.limit > greater(start, end)) return;
    if (velocity == 0) return;

    const float time = lesser((face.limit - start) / velocity, 1);
    const float edge = ball->position[across] + ball->velocity[across] * time;
    const float overlap = lesser(edge + ball->size[across], face.to) - greater(edge, face.from);
    if (overlap <= 0) return;
    if (time < first->time || (time == first->time && overlap > first->overlap)) {
        *first = (Contact){face, time, overlap};
    }
}

static inline void meet_brick(const Config *config, const Ball *ball, int row, int column,
                              Contact *first) {
    const float left = (float)(column * config->brick_width);
    const float top = (float)(WALL_TOP + row * config->brick_height);
    const float right = left + (float)config->brick_width;
    const float bottom = top + (float)config->brick_height;
    const float x = ball->velocity[X] > 0 ? left - ball->size[X] : right;
    const float y = ball->velocity[Y] > 0 ? top - ball->size[Y] : bottom;
    meet(ball, (Face){BRICK, X, x, top, bottom, row, column}, first);
    meet(ball, (Face){BRICK, Y, y, left, right, row, column}, first);
}

typedef struct {
    int begin, end;
} Range;

// Which of `count` cells, laid from `origin` along an axis, the ball may touch in this frame.
static inline Range swept_cells(const Ball *ball, Axis axis, float origin, float cells_per_pixel,
                                int count) {
    const float start = ball->position[axis] - origin, end = start + ball->velocity[axis];
    const float low = (lesser(start, end) - SLACK) * cells_per_pixel;
    const float high = (greater(start, end) + ball->size[axis] + SLACK) * cells_per_pixel;
    return (Range){(int)clamp(low, 0, (float)count), (int)clamp(high + 1, 0, (float)count)};
}

static inline void meet_bricks(const Config *config, const Games *games, int env, const Ball *ball,
                               Contact *first) {
    const Range rows = swept_cells(ball, Y, WALL_TOP, config->rows_per_pixel, config->brick_rows);
    if (rows.begin == rows.end) return;
    const Range columns = swept_cells(ball, X, 0, config->columns_per_pixel, config->brick_cols);
    const uint32_t swept = (uint32_t)((1ull << columns.end) - (1ull << columns.begin));
    for (int row = rows.begin; row < rows.end; row++) {
        for (uint32_t rest = games->bricks[row][env] & swept; rest; rest &= rest - 1) {
            meet_brick(config, ball, row, __builtin_ctz(rest), first);
        }
    }
}

static inline Contact first_contact(const Config *config, const Games *games, int env) {
    const Ball ball = {{games->x[env], games->y[env]},
                       {games->vx[env], games->vy[env]},
                       {(float)config->ball_width, (float)config->ball_height}};
    Contact first = {.face.obstacle = NOTHING, .time = INFINITY};
    meet_bricks(config, games, env, &ball, &first);

    const float side = ball.velocity[X] > 0 ? config->right_limit : 0;
    meet(&ball, (Face){SIDE, X, side, .from = -INFINITY, .to = INFINITY}, &first);
    if (ball.velocity[Y] > 0) {
        const float left = games->paddle_x[env], right = left + games->paddle_width[env];
        meet(&ball, (Face){PADDLE, Y, config->paddle_limit, .from = left, .to = right}, &first);
    } else {
        meet(&ball, (Face){CEILING, Y, 0, .from = -INFINITY, .to = INFINITY}, &first);
    }
    return first;
}

// ---- What happens

static inline void build_wall(const Config *config, Games *games, int env) {
    for (int row = 0; row < config->brick_rows; row++) games->bricks[row][env] = config->full_row;
}

static inline void start_round(const Config *config, Games *games, int env) {
    games->paddle_width[env] = (float)config->paddle_width;
    games->paddle_x[env] = (float)(config->width - config->paddle_width) / 2;
    games->x[env] = config->right_limit / 2;
    games->y[env] = config->serve_y;
    games->vx[env] = games->vy[env] = 0;
    games->speed[env] = config->initial_ball_speed;
    games->served[env] = games->hits[env] = 0;
}

static inline void serve(Games *games, int env, PufRng *rng) {
    const float pace = games->speed[env] / FRAME_RATE;
    games->vx[env] = (puf_rng_chance(rng, .5f) ? -pace : pace) * sinf(SERVE_ANGLE);
    games->vy[env] = pace * cosf(SERVE_ANGLE);
    games->served[env] = 1;
}

// The clamps undo rounding in a corner, which could leave the ball just outside the field.
static inline void rebound(const Config *config, Games *games, int env, const Contact *contact) {
    if (contact->face.axis == X) {
        games->x[env] = contact->face.limit;
        games->y[env] = greater(games->y[env] + games->vy[env] * contact->time, 0);
        games->vx[env] = -games->vx[env];
    } else {
        const float x = games->x[env] + games->vx[env] * contact->time;
        games->x[env] = clamp(x, 0, config->right_limit);
        games->y[env] = contact->face.limit;
        games->vy[env] = -games->vy[env];
    }
}

static inline void break_brick(const Config *config, Games *games, int env, int row, int column) {
    games->bricks[row][env] &= ~(1u << column);
    games->score[env] += row_points(row);
    if (row < FAST_ROWS) games->speed[env] = config->max_ball_speed;
}

static inline void hit_paddle(const Config *config, Games *games, int env) {
    const float centre = games->x[env] + (float)config->ball_width / 2;
    const float place = (centre - games->paddle_x[env]) / games->paddle_width[env];
    const float angle = (place - .5f) * (PI / 2), pace = games->speed[env] / FRAME_RATE;
    games->vx[env] = pace * sinf(angle);
    games->vy[env] = -pace * cosf(angle);
    if (++games->hits[env] == HITS_PER_SPEED_UP) {
        games->hits[env] = 0;
        games->speed[env] = lesser(games->speed[env] + SPEED_UP, config->max_ball_speed);
    }
    if (games->score[env] == config->wall_score) build_wall(config, games, env);
}

static inline void move_ball(const Config *config, Games *games, int env) {
    const Contact contact = first_contact(config, games, env);
    const Face face = contact.face;
    if (face.obstacle == NOTHING) {
        games->x[env] += games->vx[env];
        games->y[env] += games->vy[env];
    } else if (face.obstacle == PADDLE) {
        hit_paddle(config, games, env);
    } else {
        rebound(config, games, env, &contact);
        if (face.obstacle == BRICK) break_brick(config, games, env, face.row, face.column);
        if (face.obstacle == CEILING) games->paddle_width[env] = (float)config->paddle_width / 2;
    }
}

// The paddle has already moved. Gives true if the game ended.
static inline bool play_ball(const Config *config, Games *games, int env, PufRng *rng) {
    if (!games->served[env]) serve(games, env, rng);
    move_ball(config, games, env);
    if (games->y[env] < config->lost_limit) return games->score[env] == config->best_score;
    start_round(config, games, env);
    if (games->spare_balls[env] == 0) return true;
    games->spare_balls[env]--;
    return false;
}

#endif
