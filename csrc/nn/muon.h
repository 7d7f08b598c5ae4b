// Muon (Jordan et al., 2024) on one block of a matrix: Newton-Schulz steps push every singular
// value of its momentum toward 1. That does not depend on the order of rows or columns, or on
// padding with zeros, so it takes the block as it is stored. See Cut in puffer/policy/layers.py.
#ifndef PUFFER_NN_MUON_H
#define PUFFER_NN_MUON_H

#include "matmul.h"

// Each step is x (a + b x'x + c (x'x)^2). As in puffer/learning/optimizers.py, which says why.
enum { NEWTON_STEPS = 3 };
static const struct {
    float a, b, c;
} NEWTON[NEWTON_STEPS] = {
    {7.5738f, -20.8915f, 14.7576f}, {3.6967f, -2.8645f, 0.5847f}, {2.4432f, -1.7555f, 0.3876f}};

// The block, turned if need be so that it is at least as tall as it is wide.
typedef struct {
    const PufMuonBlock *block;
    bool is_turned;
    size_t height, width;                  // the width is padded
    float *x, *moved;                      // [height][width]
    float *gram, *factor, *total, *spare;  // [width][width], all symmetric
    uint32_t *rows;                        // [height] of the block, once some are dropped
    size_t bytes;
} Tall;

static Tall tall_form(const PufMuonBlock *block, void *workspace) {
    Tall tall = {.block = block, .is_turned = block->rows < block->columns};
    tall.height = (size_t)(tall.is_turned ? block->columns : block->rows);
    tall.width = padded(tall.is_turned ? block->rows : block->columns);
    PufArena arena = {.base = workspace};
    const size_t row_bytes = tall.width * sizeof(float);
    tall.x = puf_carve(&arena, tall.height * row_bytes);
    tall.moved = puf_carve(&arena, tall.height * row_bytes);
    tall.gram = puf_carve(&arena, tall.width * row_bytes);
    tall.factor = puf_carve(&arena, tall.width * row_bytes);
    tall.total = puf_carve(&arena, tall.width * row_bytes);
    tall.spare = puf_carve(&arena, tall.width * row_bytes);
    tall.rows = puf_carve(&arena, tall.height * sizeof *tall.rows);
    tall.bytes = arena.used;
    return tall;
}

static size_t muon_workspace_bytes(const PufMuonBlock *block) {
    return tall_form(block, NULL).bytes;
}

// ---- Between the weights and x

PUF_INLINE size_t stored_at(const PufMuonBlock *block, size_t column) {
    return (size_t)block->first +
           column_at((size_t)block->first_column + column, (size_t)block->panel_stride);
}

static void gather_momentum(PufTrained trained, const PufStep *step, Tall tall) {
    const float scale = step->gradient_scale, beta = step->momentum;
    const PufMuonBlock block = *tall.block;
    if (tall.is_turned) memset(tall.x, 0, tall.height * tall.width * sizeof(float));
    for (size_t j = 0; j < (size_t)block.columns; j += PUF_LANES) {
        size_t at = stored_at(&block, j);
        for (size_t i = 0; i < (size_t)block.rows; i++, at += (size_t)block.row_stride) {
            const puf_f32 gradient = scale * puf_load(trained.gradient + at);
            const puf_f32 momentum = beta * puf_load(trained.momentum + at) + gradient;
            const puf_f32 ahead = gradient + beta * momentum;
            puf_store(trained.momentum + at, momentum);
            if (tall.is_turned) store_column(tall.x + j * tall.width + i, tall.width, ahead);
            if (!tall.is_turned) puf_store(tall.x + i * tall.width + j, ahead);
        }
    }
}

// `has_gaps` is a constant.
PUF_INLINE void move_weights(float *weights, float rate, Tall tall, bool has_gaps) {
    const PufMuonBlock block = *tall.block;
    const size_t rows = tall.is_turned ? (size_t)block.rows : tall.height;
    for (size_t j = 0; j < (size_t)block.columns; j += PUF_LANES) {
        float *column = weights + stored_at(&block, j);
        for (size_t i = 0; i < rows; i++) {
            const puf_f32 direction = tall.is_turned
                                          ? load_column(tall.moved + j * tall.width + i, tall.width)
                                          : puf_load(tall.moved + i * tall.width + j);
            const size_t row = has_gaps ? tall.rows[i] : i;
            add_to(column + row * (size_t)block.row_stride, -rate * direction);
        }
    }
}

// ---- The steps

enum { TABLE_ROWS = 256 };  // fewer do not repay a look for rows to drop

static size_t drop_rows(Tall tall, float *squares) {
    size_t kept = 0;
    for (size_t i = 0; i < tall.height; i++) tall.rows[kept] = (uint32_t)i, kept += squares[i] != 0;
    for (size_t i = 0; i < kept; i++) {
        squares[i] = squares[tall.rows[i]];
        memmove(tall.x + i * tall.width, tall.x + tall.rows[i] * tall.width,
                tall.width * sizeof(float));
    }
    return kept;
}

// Brings the rows that are above the block's `floor` to about one length. If many are 0, as those
// of choices that are never legal, it drops them, since they would not move. Gives how many are
// left.
static size_t level_rows(Tall tall) {
    float *const scales = tall.moved;
    float total = 0;
    for (size_t i = 0; i < tall.height; i++) {
        const float *row = tall.x + i * tall.width;
        puf_f32 sum = {0};
        for (size_t j = 0; j < tall.width; j += PUF_LANES) {
            sum = puf_fma(puf_load(row + j), puf_load(row + j), sum);
        }
        total += scales[i] = puf_sum(sum);
    }
    size_t zeros = 0;
    for (size_t i = 0; tall.height >= TABLE_ROWS && i < tall.height; i++) zeros += scales[i] == 0;
    if (!tall.is_turned && 4 * zeros > tall.height) tall.height = drop_rows(tall, scales);
    const float floor = tall.block->floor * total + 1e-30f;
    for (size_t i = 0; i < tall.height; i++) scales[i] = sqrtf(floor / (scales[i] + floor));
    for (size_t i = 0; i < tall.height; i++) {
        float *row = tall.x + i * tall.width;
        const float scale = scales[i];
        for (size_t j = 0; j < tall.width; j += PUF_LANES)
            puf_store(row + j, scale * puf_load(row + j));
    }
    return tall.height;
}

// out = left x right, for a right that is square.
static void times_square(float *out, const float *left, const float *right, size_t rows,
                         size_t width) {
    multiply(&(Product){.rows = rows,
                        .columns = width,
                        .runs = 1,
                        .depth = width,
                        .left = {.at = left, .row = width, .k = 1},
                        .right = {.at = right, .panel = PUF_PANEL_WIDTH, .k = width},
                        .out = {.at = out, .row = width, .panel = PUF_PANEL_WIDTH}});
}

// Leaves the Gram matrix of x over its norm, and gives 1 over that norm.
static float find_gram(Tall tall) {
    const size_t width = tall.width;
    multiply(&(Product){.rows = width,
                        .columns = width,
                        .runs = 1,
                        .depth = tall.height,
                        .left = {.at = tall.x, .row = 1, .k = width},
                        .right = {.at = tall.x, .panel = PUF_PANEL_WIDTH, .k = width},
                        .out = {.at = tall.gram, .row = width, .panel = PUF_PANEL_WIDTH}});
    float trace = 0;
    for (size_t i = 0; i < width; i++) trace += tall.gram[i * width + i];
    const float scale = 1 / (sqrtf(trace) + 1e-7f);
    for (size_t i = 0; i < width * width; i += PUF_LANES) {
        puf_store(tall.gram + i, scale * scale * puf_load(tall.gram + i));
    }
    return scale;
}

static void find_factor(float *factor, const float *gram, size_t width, int step) {
    times_square(factor, gram, gram, width, width);
    for (size_t i = 0; i < width * width; i += PUF_LANES) {
        puf_store(factor + i,
                  NEWTON[step].c * puf_load(factor + i) + NEWTON[step].b * puf_load(gram + i));
    }
    for (size_t i = 0; i < width; i++) factor[i * width + i] += NEWTON[step].a;
}

// The steps act on the small Gram matrix alone, and x is multiplied once by all their factors.
static void muon(const PufTrained *trained, const PufMuonBlock *block, const PufStep *step,
                 void *workspace) {
    Tall tall = tall_form(block, workspace);
    const size_t width = tall.width;
    gather_momentum(*trained, step, tall);
    if (block->floor > 0) tall.height = level_rows(tall);
    const float scale = find_gram(tall), *last = tall.total;
    find_factor(tall.total, tall.gram, width, 0);
    for (int i = 1; i < NEWTON_STEPS; i++, last = tall.factor) {
        times_square(tall.spare, tall.gram, last, width, width);
        times_square(tall.gram, last, tall.spare, width, width);
        find_factor(tall.factor, tall.gram, width, i);
        float *const earlier = tall.total;
        times_square(tall.total = tall.spare, earlier, tall.factor, width, width);
        tall.spare = earlier;
    }
    times_square(tall.moved, tall.x, tall.total, tall.height, width);
    const float rate = step->learning_rate * block->gain * scale;
    if (!tall.is_turned && tall.height < (size_t)block->rows) {
        move_weights(trained->weights, rate, tall, true);
    } else {
        move_weights(trained->weights, rate, tall, false);
    }
}

#endif
