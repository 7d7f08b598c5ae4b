// The three layers of a small grid's encoder. Between them a row is [cells][channels, padded]. They
// take one row at a time, which stays in the first cache. Beyond its edges a grid holds zeros.
#ifndef PUFFER_NN_LAYERS_GRID_H
#define PUFFER_NN_LAYERS_GRID_H

#include "nn/matrix.h"

enum { TAPS = 9 };                      // a cell and its neighbours, line by line
enum { MAPS = 4, USUAL_CHANNELS = 8 };  // as in layers.py and schema.py

typedef struct {
    size_t height, width, cells, channels;
    size_t depth, line;  // floats in a cell, and in a line of cells
} Grid;

PUF_INLINE Grid grid_of(const PufLayer *layer, int channels) {
    const size_t height = (size_t)layer->height, width = (size_t)layer->width;
    const size_t depth = padded(channels);
    return (Grid){height, width, height * width, (size_t)channels, depth, width * depth};
}

// Starts the definition of a pass. It has a second form, in which most strides are constants.
#define GRID_PASS(name)                                                   \
    PUF_INLINE void name##_on(const LayerPass *pass, Grid grid);          \
    static void name(const LayerPass *pass) {                             \
        if (pass->layer->channels == USUAL_CHANNELS) {                    \
            name##_on(pass, grid_of(pass->layer, USUAL_CHANNELS));        \
        } else {                                                          \
            name##_on(pass, grid_of(pass->layer, pass->layer->channels)); \
        }                                                                 \
    }                                                                     \
    PUF_INLINE void name##_on(const LayerPass *pass, Grid grid)

// Where a vector of a matrix's first row lies. Each further row is PUF_PANEL_WIDTH on.
PUF_INLINE size_t vector_at(const PufMatrix *matrix, size_t column) {
    return (size_t)matrix->weights + column_at(column, panel_floats(matrix));
}

// ---- A stamp is a padded 3 x 3 convolution of the observation, by matrices[0], plus each cell's
// own row of matrices[1]. An element that is not 0 adds its channel's weights around its cell.

// The grid within a margin of one cell. The elements lie as the observation has them.
typedef struct {
    float *at;
    size_t line;
    uint32_t *corners, *taps;  // [elements] where a stamp starts, in the canvas and in a panel
} Canvas;

PUF_INLINE Canvas blank_canvas(const LayerPass *pass, Grid grid) {
    const size_t planes = (size_t)pass->source->planes, line = grid.line + 2 * grid.depth;
    const size_t together = (size_t)pass->layer->matrices->inputs / TAPS / planes;
    uint32_t *corner = (void *)pass->scratch, *tap = corner + pass->source->outputs;
    const Canvas canvas = {pass->kept.at, line, corner, tap};
    for (size_t plane = 0; plane < planes; plane++) {
        for (size_t y = 0; y < grid.height; y++) {
            for (size_t x = 0; x < grid.width; x++) {
                for (size_t i = 0; i < together; i++) {
                    *corner++ = (uint32_t)(y * line + x * grid.depth);
                    *tap++ = (uint32_t)(plane * together + i) * TAPS * PUF_PANEL_WIDTH;
                }
            }
        }
    }
    memset(canvas.at, 0, (grid.height + 2) * line * sizeof(float));
    return canvas;
}

// Adds `value` times the taps to the cells or, going backward, times the cells to the taps. What
// lies above a cell is stamped below it, so the taps run backward. `is_backward` is a constant.
PUF_INLINE void stamp(puf_f32 value, float *cells, float *taps, size_t line, size_t depth,
                      bool is_backward) {
    UNROLLED for (size_t y = 0; y < 3; y++, cells += line) {
        puf_f32 sums[3];
        float *to[3];
        UNROLLED for (size_t x = 0; x < 3; x++) {
            float *cell = cells + x * depth, *tap = taps + (TAPS - 1 - 3 * y - x) * PUF_PANEL_WIDTH;
            to[x] = is_backward ? tap : cell;
            sums[x] = puf_fma(value, puf_load(is_backward ? cell : tap), puf_load(to[x]));
        }
        UNROLLED for (size_t x = 0; x < 3; x++) puf_store(to[x], sums[x]);
    }
}

// `weights` is their gradient, going backward.
PUF_INLINE void stamp_row(const LayerPass *pass, Grid grid, Canvas canvas, size_t row,
                          float *weights, bool is_backward) {
    const float *values = row_of(pass->in, row);
    const PufMatrix matrix = pass->layer->matrices[0];
    const size_t elements = (size_t)pass->source->width;
    for (size_t first = 0; first < elements; first += 64) {
        const size_t count = smaller(64, elements - first);
        uint64_t held = 0;
        for (size_t i = 0; i < count; i += PUF_LANES) {
            held |= (uint64_t)puf_mask_bits(puf_load(values + first + i) != 0) << i;
        }
        for (held &= UINT64_MAX >> (64 - count); held; held &= held - 1) {
            const size_t i = first + (size_t)__builtin_ctzll(held);
            float *cells = canvas.at + canvas.corners[i], *taps = weights + canvas.taps[i];
            for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
                stamp(puf_splat(values[i]), cells + c, taps + vector_at(&matrix, c), canvas.line,
                      grid.depth, is_backward);
            }
        }
    }
}

GRID_PASS(stamp_forward) {
    const Canvas canvas = blank_canvas(pass, grid);
    const PufMatrix *matrices = pass->layer->matrices;
    const puf_f32 least = puf_splat(pass->layer->activation == PUF_RELU ? 0 : -INFINITY);
    for (size_t row = 0; row < pass->rows; row++) {
        stamp_row(pass, grid, canvas, row, (float *)pass->weights, false);
        for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
            const puf_f32 bias = puf_load(pass->weights + matrices->bias + c);
            const float *place = pass->weights + vector_at(matrices + 1, c);
            float *out = row_of(pass->out, row) + c;
            for (size_t y = 0; y < grid.height; y++, out += grid.line) {
                float *sums = canvas.at + (y + 1) * canvas.line + grid.depth + c;
                for (size_t at = 0; at < grid.line; at += grid.depth, place += PUF_PANEL_WIDTH) {
                    const puf_f32 sum = puf_load(sums + at) + (bias + puf_load(place));
                    puf_store(out + at, puf_max(least, sum)), puf_store(sums + at, puf_splat(0));
                }
            }
        }
    }
}

GRID_PASS(stamp_backward) {
    const Canvas canvas = blank_canvas(pass, grid);
    const PufMatrix *matrices = pass->layer->matrices;
    for (size_t row = 0; row < pass->rows; row++) {
        for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
            float *place = pass->gradient + vector_at(matrices + 1, c);
            const float *deltas = row_of(pass->delta, row) + c;
            puf_f32 total = {0};
            for (size_t y = 0; y < grid.height; y++, deltas += grid.line) {
                float *to = canvas.at + (y + 1) * canvas.line + grid.depth + c;
                for (size_t at = 0; at < grid.line; at += grid.depth, place += PUF_PANEL_WIDTH) {
                    const puf_f32 delta = puf_load(deltas + at);
                    puf_store(to + at, delta), add_to(place, delta), total += delta;
                }
            }
            add_to(pass->gradient + matrices->bias + c, total);
        }
        stamp_row(pass, grid, canvas, row, pass->gradient, true);
    }
}

// ---- A separable block gives in + filtered(in) x matrices[0] + bias. Each channel has a 3 x 3
// filter of its own, which is a column of matrices[1]. The scratch starts with a line of zeros.

// The line above `y`, that line, and the one below.
PUF_INLINE void lines_around(const LayerPass *pass, Grid grid, const float *row, size_t y,
                             const float *lines[3]) {
    lines[1] = row + y * grid.line;
    lines[0] = y ? lines[1] - grid.line : pass->scratch;
    lines[2] = y + 1 < grid.height ? lines[1] + grid.line : pass->scratch;
}

// Adds one of the filter's three columns.
PUF_INLINE puf_f32 add_taps(const puf_f32 *taps, const puf_f32 column[3], puf_f32 sum) {
    UNROLLED for (size_t i = 0; i < 3; i++) sum = puf_fma(taps[3 * i], column[i], sum);
    return sum;
}

PUF_INLINE void store_masked(float *to, const float *mask, size_t at, puf_f32 value) {
    puf_store(to + at, mask ? puf_where(puf_load(mask + at) > 0, value) : value);
}

// Going forward, to = filtered(from) and skipped = from. Going backward the filters are turned half
// round, to = filtered(from) + skipped but 0 where any mask is not positive, and the bias takes its
// gradient from `skipped`. `is_backward` is a constant.
PUF_INLINE void filter_row(const LayerPass *pass, Grid grid, const float *from, float *to,
                           float *skipped, const float *mask, bool is_backward) {
    const PufMatrix *matrices = pass->layer->matrices;
    for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
        const float *filter = pass->weights + vector_at(matrices + 1, c), *lines[3];
        puf_f32 taps[TAPS], total = {0};
        UNROLLED for (size_t i = 0; i < TAPS; i++) {
            taps[is_backward ? TAPS - 1 - i : i] = puf_load(filter + i * PUF_PANEL_WIDTH);
        }
        for (size_t y = 0, cell = c; y < grid.height; y++) {
            lines_around(pass, grid, from, y, lines);
            puf_f32 before = {0}, here = {0};  // the sums so far, of the cell before and of this
            for (size_t at = c; at < grid.line; at += grid.depth, cell += grid.depth) {
                puf_f32 column[3];
                UNROLLED for (size_t i = 0; i < 3; i++) column[i] = puf_load(lines[i] + at);
                before = add_taps(taps + 2, column, before);
                if (at > c) store_masked(to, mask, cell - grid.depth, before);
                const puf_f32 start = is_backward ? puf_load(skipped + cell) : puf_splat(0);
                if (!is_backward) puf_store(skipped + cell, column[1]);
                before = here + add_taps(taps + 1, column, start), total += start;
                here = add_taps(taps, column, puf_splat(0));
            }
            store_masked(to, mask, cell - grid.depth, before);
        }
        if (is_backward) add_to(pass->gradient + matrices->bias + c, total);
    }
}

PUF_INLINE void add_filter_gradient(const LayerPass *pass, Grid grid, const float *in,
                                    const float *delta) {
    for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
        puf_f32 sums[TAPS] = {{0}};
        for (size_t y = 0; y < grid.height; y++) {
            const float *lines[3], *own = delta + y * grid.line;
            lines_around(pass, grid, in, y, lines);
            puf_f32 near[3] = {{0}, puf_load(own + c)};  // the next cell's, this one's, the last's
            for (size_t at = c; at < grid.line; at += grid.depth) {
                const size_t next = at + grid.depth;
                near[0] = next < grid.line ? puf_load(own + next) : puf_splat(0);
                UNROLLED for (size_t i = 0; i < TAPS; i++) {
                    sums[i] = puf_fma(puf_load(lines[i / 3] + at), near[i % 3], sums[i]);
                }
                near[2] = near[1], near[1] = near[0];
            }
        }
        float *filter = pass->gradient + vector_at(pass->layer->matrices + 1, c);
        UNROLLED for (size_t i = 0; i < TAPS; i++) add_to(filter + i * PUF_PANEL_WIDTH, sums[i]);
    }
}

// In blocks of one vector, which `multiply` would take too few rows at a time.
PUF_INLINE void multiply_narrow(Product p, Grid grid, size_t rows, size_t depth) {
    p.of_pairs = false, p.depth = depth;
    for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
        size_t row = 0;
        for (; row + MOST_BLOCK_ROWS <= rows; row += MOST_BLOCK_ROWS) {
            multiply_block(&p, row, c, MOST_BLOCK_ROWS, 1);
        }
        for (; row < rows; row++) multiply_block(&p, row, c, 1, 1);
    }
}

GRID_PASS(separable_forward) {
    memset(pass->scratch, 0, grid.line * sizeof(float));
    for (size_t row = 0; row < pass->rows; row++) {
        const Rows filtered = {row_of(pass->kept, row), grid.depth};
        const Rows out = {row_of(pass->out, row), grid.depth};
        filter_row(pass, grid, row_of(pass->in, row), filtered.at, out.at, NULL, false);
        Product product = forward_product(pass, pass->layer->matrices, grid.cells, filtered, out);
        product.adds = true, product.relu = pass->layer->activation == PUF_RELU;
        multiply_narrow(product, grid, grid.cells, grid.channels);
    }
}

GRID_PASS(separable_backward) {
    const PufMatrix *matrix = pass->layer->matrices;
    const Rows at_filtered = {pass->scratch + grid.line, grid.depth};  // the gradient there
    memset(pass->scratch, 0, grid.line * sizeof(float));
    for (size_t row = 0; row < pass->rows; row++) {
        const Rows filtered = {row_of(pass->kept, row), grid.depth};
        const Rows delta = {row_of(pass->delta, row), grid.depth};
        const float *in = row_of(pass->in, row);
        multiply_narrow(gradient_product(pass, matrix, filtered, delta), grid, grid.channels,
                        grid.cells);
        multiply_narrow(backward_product(pass, matrix, grid.cells, delta, at_filtered), grid,
                        grid.cells, grid.channels);
        add_filter_gradient(pass, grid, in, at_filtered.at);
        filter_row(pass, grid, at_filtered.at, row_of(pass->in_delta, row), delta.at,
                   pass->after_relu ? in : NULL, true);
    }
}

// ---- A survey gives each channel's maximum over the cells, and then MAPS weighted sums of each.
// A sum's weights are a column of matrices[0].

GRID_PASS(survey_forward) {
    for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
        const float *maps[MAPS];
        UNROLLED for (size_t m = 0; m < MAPS; m++) {
            maps[m] = pass->weights + vector_at(pass->layer->matrices, m * grid.depth + c);
        }
        for (size_t row = 0; row < pass->rows; row++) {
            const float *in = row_of(pass->in, row) + c;
            puf_f32 most = puf_load(in), sums[MAPS] = {{0}};
            for (size_t cell = 0; cell < grid.cells; cell++) {
                const puf_f32 value = puf_load(in + cell * grid.depth);
                most = puf_max(most, value);
                UNROLLED for (size_t m = 0; m < MAPS; m++) {
                    sums[m] = puf_fma(value, puf_load(maps[m] + cell * PUF_PANEL_WIDTH), sums[m]);
                }
            }
            float *out = row_of(pass->out, row) + c;
            puf_store(out, most);
            UNROLLED for (size_t m = 0; m < MAPS; m++) puf_store(out += grid.depth, sums[m]);
        }
    }
}

// A maximum's gradient goes to the first cell that holds it.
GRID_PASS(survey_backward) {
    const float *weights = pass->weights, least = pass->after_relu ? 0 : -INFINITY;
    float *gradient = pass->gradient;
    for (size_t c = 0; c < grid.depth; c += PUF_LANES) {
        for (size_t row = 0; row < pass->rows; row++) {
            const float *in = row_of(pass->in, row) + c, *delta = row_of(pass->delta, row) + c;
            float *to = row_of(pass->in_delta, row) + c;
            const puf_f32 most = puf_load(row_of(pass->out, row) + c);
            puf_f32 to_most = puf_load(delta), deltas[MAPS];
            size_t maps[MAPS];
            UNROLLED for (size_t m = 0; m < MAPS; m++) {
                deltas[m] = puf_load(delta += grid.depth);
                maps[m] = vector_at(pass->layer->matrices, m * grid.depth + c);
            }
            for (size_t cell = 0; cell < grid.cells; cell++) {
                const puf_f32 value = puf_load(in + cell * grid.depth);
                puf_f32 sum = puf_where(value == most, to_most);
                to_most = puf_where(value != most, to_most);
                UNROLLED for (size_t m = 0; m < MAPS; m++) {
                    const size_t at = maps[m] + cell * PUF_PANEL_WIDTH;
                    sum = puf_fma(deltas[m], puf_load(weights + at), sum);
                    puf_store(gradient + at, puf_fma(deltas[m], value, puf_load(gradient + at)));
                }
                puf_store(to + cell * grid.depth, puf_where(value > least, sum));
            }
        }
    }
}

// A stamp's canvas lies in `kept`, of which a tile has more rows than the nine that it may need.
static const LayerKind STAMP_KIND = {stamp_forward, stamp_backward, .kept_widths = 1,
                                     .applies_relu = true};
static const LayerKind SEPARABLE_KIND = {separable_forward,     separable_backward,
                                         .kept_widths = 1,      .applies_relu = true,
                                         .reverses_relu = true, .multiplies = true};
static const LayerKind SURVEY_KIND = {survey_forward, survey_backward, .reverses_relu = true};

#endif
