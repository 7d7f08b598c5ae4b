// Muon (Jordan et al., 2024): five Newton-Schulz steps push every singular value of the momentum
// toward 1. That does not depend on the order of rows or columns, or on padding with zeros, so it
// takes a matrix as it is stored. Each stage depends on earlier ones alone, so threads can share
// it.
#ifndef PUFFER_NN_MUON_H
#define PUFFER_NN_MUON_H

#include "copies.h"
#include "optimizers.h"

enum { BAND = PUF_PANEL_WIDTH };  // rows that one thread takes together

// The tensor, turned if need be so that it is at least as tall as it is wide.
typedef struct {
    const PufTensor *tensor;
    bool is_turned, is_rounded;
    size_t height, width, columns;  // columns: the width, padded
    Rows x, next;                   // [height] an iteration's input and output
    Rows gram, factor;              // [width] both symmetric
    // What the products read. Unless it is rounded, these are the same rows again.
    Rows x_across, x_along, gram_across, factor_across;
    double *squares;  // of each band of the first x
    size_t bytes;
} Tall;

static Rows carve_rows(PufArena *arena, size_t rows, size_t width) {
    return (Rows){puf_carve(arena, rows * stride_for(width) * sizeof(float)), stride_for(width)};
}

static Tall tall_form(const PufTensor *tensor, int iteration) {
    Tall tall = {.tensor = tensor,
                 .is_turned = tensor->rows < tensor->columns,
                 .is_rounded = HAS_PAIRS && tensor->is_rounded};
    tall.height = (size_t)(tall.is_turned ? tensor->columns : tensor->rows);
    tall.width = (size_t)(tall.is_turned ? tensor->rows : tensor->columns);
    const size_t height = puf_round_up(tall.height, BAND), side = puf_round_up(tall.width, BAND);
    tall.columns = padded((int)tall.width);
    PufArena arena = {.base = tensor->workspace};
    tall.squares = puf_carve(&arena, height / BAND * sizeof(double));
    tall.gram = tall.gram_across = carve_rows(&arena, side, side);
    tall.factor = tall.factor_across = carve_rows(&arena, side, side);
    tall.x = tall.next = carve_rows(&arena, height, side);
    if (tall.is_rounded) {
        tall.x_across = carve_rows(&arena, height / 2, side);
        tall.x_along = carve_rows(&arena, height, side / 2);
        tall.gram_across = carve_rows(&arena, side / 2, side);
        tall.factor_across = carve_rows(&arena, side / 2, side);
    } else {
        *(iteration % 2 ? &tall.x : &tall.next) = carve_rows(&arena, height, side);
        tall.x_across = tall.x_along = tall.x;
    }
    tall.bytes = arena.used;
    return tall;
}

static size_t muon_workspace_bytes(const PufTensor *tensor) { return tall_form(tensor, 0).bytes; }

// ---- Between the tensor and x

// The stored rows and columns that some rows of x come from.
typedef struct {
    Span rows, columns;
} Stored;

static Stored stored_part(const Tall *tall, Span rows) {
    const Span whole = {0, tall->width};
    return tall->is_turned ? (Stored){whole, rows} : (Stored){rows, whole};
}

PUF_INLINE size_t stored_at(const PufTensor *tensor, size_t row, size_t column) {
    return (size_t)tensor->first + row * (size_t)tensor->row_stride +
           column_at(column, (size_t)tensor->panel_stride);
}

static void gather_momentum(const PufTrained *trained, const PufStep *step, Tall tall, Span rows) {
    const float scale = step->gradient_scale, beta = step->momentum;
    const Stored part = stored_part(&tall, rows);
    for (size_t j = part.columns.first; j < part.columns.end; j += PUF_LANES) {
        for (size_t i = part.rows.first; i < part.rows.end; i++) {
            const size_t at = stored_at(tall.tensor, i, j);
            const puf_f32 gradient = scale * puf_load(trained->gradient + at);
            const puf_f32 momentum = beta * puf_load(trained->momentum + at) + gradient;
            const puf_f32 ahead = gradient + beta * momentum;
            puf_store(trained->momentum + at, momentum);
            if (tall.is_turned) store_column(row_of(tall.x, j) + i, tall.x.stride, ahead);
            if (!tall.is_turned) puf_store(row_of(tall.x, i) + j, ahead);
        }
    }
    for (size_t row = rows.first; row < rows.end; row += BAND) {
        tall.squares[row / BAND] = squared_norm(row_of(tall.x, row), BAND * tall.x.stride);
    }
}

static void move_weights(float *weights, float rate, Tall tall, Span rows) {
    const Stored part = stored_part(&tall, rows);
    for (size_t j = part.columns.first; j < part.columns.end; j += PUF_LANES) {
        for (size_t i = part.rows.first; i < part.rows.end; i++) {
            const puf_f32 direction = tall.is_turned
                                          ? load_column(row_of(tall.next, j) + i, tall.next.stride)
                                          : puf_load(row_of(tall.next, i) + j);
            add_to(weights + stored_at(tall.tensor, i, j), -rate * direction);
        }
    }
}

static void round_x(const Tall *tall, Span rows) {
    if (!tall->is_rounded) return;
    const Rows x = from_row(tall->x, rows.first);
    pair_rows(from_row(tall->x_across, rows.first / 2), x, rows.end - rows.first, tall->columns);
    pair_columns(from_row(tall->x_along, rows.first), x, rows.end - rows.first, tall->columns);
}

// ---- An iteration

// The first iteration acts as if x had been divided by its norm, which saves a stage.
static float inverse_norm(const Tall *tall) {
    double total = 0;
    for (size_t row = 0; row < tall->height; row += BAND) total += tall->squares[row / BAND];
    return 1 / ((float)sqrt(total) + 1e-7f);
}

PUF_INLINE Rows corner_of(Rows square, size_t at) { return from_column(from_row(square, at), at); }

// A band of from's transpose x from, rightward from the diagonal. Gives its rows.
static size_t square_band(const Tall *tall, size_t band, Rows from, size_t depth, Rows out) {
    const size_t rows = smaller(BAND, tall->width - band);
    multiply(&(Product){
        .rows = rows,
        .columns = tall->columns - band,
        .runs = 1,
        .depth = tall->is_rounded ? pairs_in(depth) : depth,
        .of_pairs = tall->is_rounded,
        .left = {.at = from.at + band, .row = 1, .k = from.stride},
        .right = {.at = from.at + band, .panel = PUF_PANEL_WIDTH, .k = from.stride},
        .out = {.at = corner_of(out, band).at, .row = out.stride, .panel = PUF_PANEL_WIDTH},
    });
    return rows;
}

// Mirrors the band below the diagonal, and rounds both parts.
static void finish_band(const Tall *tall, size_t band, Rows square, Rows across) {
    const Rows corner = corner_of(square, band), below = from_row(corner, BAND);
    const size_t rest = tall->columns - band - smaller(BAND, tall->columns - band);
    for (size_t row = 0; rest && row < BAND; row += PUF_LANES) {
        transpose_block(from_column(below, row), row_of(corner, row) + BAND, corner.stride, rest);
    }
    if (!tall->is_rounded) return;
    across = from_column(from_row(across, band / 2), band);
    pair_rows(across, corner, BAND, BAND + rest);
    pair_rows(from_row(across, BAND / 2), below, rest, BAND);
}

static void find_gram(const Tall *tall, size_t band, float scale) {
    const size_t rows = square_band(tall, band, tall->x_across, tall->height, tall->gram);
    for (size_t i = band; scale != 1 && i < band + rows; i++) {
        for (size_t j = band; j < tall->columns; j++) row_of(tall->gram, i)[j] *= scale * scale;
    }
    finish_band(tall, band, tall->gram, tall->gram_across);
}

static void find_factor(const Tall *tall, size_t band, float scale) {
    const size_t rows = square_band(tall, band, tall->gram_across, tall->width, tall->factor);
    for (size_t i = band; i < band + rows; i++) {
        float *factor = row_of(tall->factor, i);
        for (size_t j = band; j < tall->columns; j += PUF_LANES) {
            const puf_f32 unit =
                puf_where(puf_lane_numbers() + (int)j == (int)i, puf_splat(3.4445f));
            const puf_f32 gram = puf_load(row_of(tall->gram, i) + j);
            puf_store(factor + j, scale * (2.0315f * puf_load(factor + j) - 4.7750f * gram + unit));
        }
    }
    finish_band(tall, band, tall->factor, tall->factor_across);
}

static void apply_factor(const Tall *tall, Span rows) {
    const Rows left = tall->x_along, right = tall->factor_across, out = tall->next;
    multiply(&(Product){
        .rows = rows.end - rows.first,
        .columns = tall->columns,
        .runs = 1,
        .depth = tall->is_rounded ? pairs_in(tall->width) : tall->width,
        .of_pairs = tall->is_rounded,
        .left = {.at = row_of(left, rows.first), .row = left.stride, .k = 1},
        .right = {.at = right.at, .panel = PUF_PANEL_WIDTH, .k = right.stride},
        .out = {.at = row_of(out, rows.first), .row = out.stride, .panel = PUF_PANEL_WIDTH},
    });
}

// Stage 0 gathers. Each iteration then has three: the Gram matrix, the factor, and x times that.
static void muon(const PufTrained *trained, const PufTensor *tensor, const PufStep *step, int stage,
                 PufShare share) {
    const int iteration = (stage - 1) / 3;
    const Tall tall = tall_form(tensor, iteration);
    if (stage % 3) {
        // Bands grow shorter, so this cuts the triangle evenly.
        const PufShare of_rows = {1 - sqrt(1 - share.from), 1 - sqrt(1 - share.to)};
        const Span bands = span_of(of_rows, tall.width, BAND);
        const float scale = iteration ? 1 : inverse_norm(&tall);
        for (size_t band = bands.first; band < bands.end; band += BAND) {
            (stage % 3 == 1 ? find_gram : find_factor)(&tall, band, scale);
        }
        return;
    }
    const Span rows = span_of(share, tall.height, BAND);
    if (rows.first == rows.end) return;
    if (stage == 0) gather_momentum(trained, step, tall, rows);
    if (stage > 0) apply_factor(&tall, rows);
    if (stage < PUF_MUON_STAGES - 1) round_x(&tall, rows);
    if (stage == PUF_MUON_STAGES - 1) {
        move_weights(trained->weights, step->learning_rate * tensor->gain, tall, rows);
    }
}

#endif
