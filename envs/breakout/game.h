// Breakout's settings and state. Lengths are pixels, y grows downward, and a position is a top-left
// corner.
#ifndef BREAKOUT_GAME_H
#define BREAKOUT_GAME_H

#include <puffer/env.h>

enum {
    FRAME_RATE = 60,
    WALL_TOP = 50,
    MAX_COLUMNS = 32,  // a row of bricks is one word
    SPARE_BALLS = 5,
};

typedef struct {
    int32_t frameskip, width, height;
    int32_t paddle_width, paddle_height, ball_width, ball_height;
    int32_t brick_width, brick_height, brick_rows, brick_cols;
    float paddle_speed, initial_ball_speed, max_ball_speed;  // px/s
    bool continuous;

    // Derived. The limits are on the ball's position, so they allow for its size.
    float paddle_y, serve_y;
    float right_limit;   // the ball touches the right side
    float paddle_limit;  // it is level with the paddle's top
    float lost_limit;    // it is lost
    float columns_per_pixel, rows_per_pixel;
    uint32_t full_row;
    int32_t wall_score, best_score;  // a game is two walls
} Config;

// A block of games, one in each column.
typedef struct {
    float paddle_x[PUF_BLOCK_ENVS], paddle_width[PUF_BLOCK_ENVS];
    float x[PUF_BLOCK_ENVS], y[PUF_BLOCK_ENVS];    // of the ball
    float vx[PUF_BLOCK_ENVS], vy[PUF_BLOCK_ENVS];  // px/frame
    float speed[PUF_BLOCK_ENVS];                   // px/s, from the next paddle bounce on
    int32_t served[PUF_BLOCK_ENVS];                // 0 or 1
    int32_t hits[PUF_BLOCK_ENVS];                  // on the paddle, since the last speed-up
    int32_t score[PUF_BLOCK_ENVS], spare_balls[PUF_BLOCK_ENVS];
    uint32_t bricks[][PUF_BLOCK_ENVS];  // [brick_rows] bit c is set while column c stands
} Games;

static inline int row_points(int row) { return row < 2 ? 7 : row < 4 ? 4 : 1; }

// Unlike fminf and fmaxf, these are one instruction.
static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }
static inline float clamp(float x, float low, float high) { return lesser(greater(x, low), high); }

#endif
