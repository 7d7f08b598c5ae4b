// What an agent sees: a few gauges, then a flag for each brick.
#ifndef BREAKOUT_OBSERVE_H
#define BREAKOUT_OBSERVE_H

#include <puffer/simd.h>

#include "game.h"

enum { PADDLE_X, PADDLE_Y, BALL_X, BALL_Y, BALL_VX, BALL_VY, SERVED, SCORE, SPARES, SIZE, GAUGES };

#define VELOCITY_UNIT 512.f  // px/frame
#define SERVED_UNIT 5.f

// Unscaled, the velocities are about 0.01 and the many brick flags drown everything else.
static void describe_obs(const void *config, int index, PufObsInfo *info) {
    const float fastest = ((const Config *)config)->max_ball_speed / FRAME_RATE / VELOCITY_UNIT;
    *info = (PufObsInfo){.low = 0, .high = 1, .scale = index < GAUGES ? 1 : .1f};
    if (index == PADDLE_X || index == BALL_X || index == BALL_Y) {
        *info = (PufObsInfo){.low = 0, .high = 1, .offset = .5f, .scale = 4};
    } else if (index == BALL_VX || index == BALL_VY) {
        *info = (PufObsInfo){.low = -fastest, .high = fastest, .scale = 100};
    } else if (index == SERVED) {
        info->high = 1 / SERVED_UNIT;
    } else if (index == SIZE) {
        info->low = .5f;
    }
}

// For the vector of games that starts at `env`.
PUF_INLINE void read_gauges(const Config *config, const Games *games, int env,
                            puf_f32 gauges[GAUGES]) {
    const float width = (float)config->width, height = (float)config->height;
    gauges[PADDLE_X] = puf_load(games->paddle_x + env) / width;
    gauges[PADDLE_Y] = puf_splat(config->paddle_y / height);
    gauges[BALL_X] = puf_load(games->x + env) / width;
    gauges[BALL_Y] = puf_load(games->y + env) / height;
    gauges[BALL_VX] = puf_load(games->vx + env) / VELOCITY_UNIT;
    gauges[BALL_VY] = puf_load(games->vy + env) / VELOCITY_UNIT;
    gauges[SERVED] = puf_to_float(puf_load_int(games->served + env)) * (1 / SERVED_UNIT);
    gauges[SCORE] = puf_to_float(puf_load_int(games->score + env)) / (float)config->best_score;
    gauges[SPARES] = puf_to_float(puf_load_int(games->spare_balls + env)) / (float)SPARE_BALLS;
    gauges[SIZE] = puf_load(games->paddle_width + env) / (float)config->paddle_width;
}

// flags: [brick_rows][brick_cols], 1 where the brick is gone. A row's last vector ends with the
// row, and so may overlap the one before it.
PUF_INLINE void write_flags(const Config *config, const Games *games, int env, float *flags) {
    const int columns = config->brick_cols;
    if (columns < PUF_LANES) {
        for (int row = 0; row < config->brick_rows; row++) {
            for (int i = 0; i < columns; i++) *flags++ = (float)(~games->bricks[row][env] >> i & 1);
        }
        return;
    }
    const puf_u32 first_bits = 1u << (puf_u32)puf_lane_numbers();
    const puf_u32 last_bits = first_bits << (columns - PUF_LANES);
    for (int row = 0; row < config->brick_rows; row++, flags += columns) {
        const puf_u32 standing = games->bricks[row][env] + (puf_u32){0};
#pragma GCC unroll 8
        for (int i = 0; i < MAX_COLUMNS - PUF_LANES; i += PUF_LANES) {
            if (i + PUF_LANES >= columns) break;
            puf_store(flags + i, puf_where((standing & first_bits << i) == 0, puf_splat(1)));
        }
        puf_store(flags + columns - PUF_LANES,
                  puf_where((standing & last_bits) == 0, puf_splat(1)));
    }
}

static void observe(const PufBlock *block, int env) {
    float *obs = puf_row_obs(block, env);
    puf_f32 gauges[GAUGES];
    read_gauges(block->config, block->state, env - env % PUF_LANES, gauges);
    for (int i = 0; i < GAUGES; i++) obs[i] = gauges[i][env % PUF_LANES];
    write_flags(block->config, block->state, env, obs + GAUGES);
}

PUF_INLINE void observe_all(const Config *config, const PufBlock *block) {
    const size_t stride = (size_t)block->obs_bytes / sizeof(float);
    for (int first = 0; first < block->envs; first += PUF_LANES) {
        float *obs = puf_row_obs(block, first);
        puf_f32 gauges[GAUGES];
        read_gauges(config, block->state, first, gauges);
        puf_store_columns4(obs, stride, gauges);
        puf_store_columns4(obs + 4, stride, gauges + 4);
        puf_store_columns4(obs + GAUGES - 4, stride, gauges + GAUGES - 4);
        for (int env = first; env < first + PUF_LANES && env < block->envs; env++, obs += stride) {
            write_flags(config, block->state, env, obs + GAUGES);
        }
    }
}

#endif
