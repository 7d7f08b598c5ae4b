// The two matrix products. Each keeps its sums in registers: 12 of 16, or up to 24 of 32.
#ifndef PUFFER_NN_MATMUL_H
#define PUFFER_NN_MATMUL_H

#include "pairs.h"

// A panel of BLOCK_DEPTH fills half of the first cache.
enum { MOST_BLOCK_ROWS = 8, BLOCK_DEPTH = 256, THIN_DEPTH = 4 };

// A block starts at a multiple of its width, or else at a panel: it never starts within one panel
// and runs into the next.
_Static_assert(PUF_TILE_VECTORS == 2 ||
                   (PUF_TILE_VECTORS == 4 && 4 * PUF_LANES % PUF_PANEL_WIDTH == 0),
               "blocks keep to the panels");

// out(i, j) = bias[j] + the sum over run < runs and k < depth of left(i, run, k) * right(run, k, j)
// Each operand gives the stride of each index. Column j lies j % PUF_PANEL_WIDTH into panel j /
// PUF_PANEL_WIDTH.
typedef struct {
    size_t rows, columns;  // columns: a multiple of PUF_WIDTH_UNIT
    size_t runs, depth;
    bool of_pairs;  // see pairs.h; the depth and the operands' strides then count pairs
    struct {
        const float *at;
        size_t row, run, k;
    } left;
    struct {
        const float *at;
        size_t panel, run, k;
    } right;
    struct {
        float *at;
        size_t row, panel;
    } out;
    const float *bias;  // may be NULL
    bool adds;          // to what `out` holds
    bool relu;
    const float *mask;  // laid out as `out`, which is 0 where this is not positive; may be NULL
} Product;

PUF_INLINE size_t column_at(size_t column, size_t panel_stride) {
    return column / PUF_PANEL_WIDTH * panel_stride + column % PUF_PANEL_WIDTH;
}

// `rows`, `vectors` and `p->of_pairs` are constants.
PUF_INLINE void multiply_block(const Product *p, size_t row, size_t column, size_t rows,
                               size_t vectors) {
    puf_f32 sums[MOST_BLOCK_ROWS][4];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        const puf_f32 bias = p->bias ? puf_load(p->bias + column + v * PUF_LANES) : puf_splat(0);
        UNROLLED for (size_t i = 0; i < rows; i++) sums[i][v] = bias;
    }
    const size_t out_at = row * p->out.row + column_at(column, p->out.panel), out_row = p->out.row;
    float *const out = p->out.at + out_at;
    const size_t left_row = p->left.row, left_k = p->left.k, right_k = p->right.k;
    const size_t right_panel = p->right.panel, out_panel = p->out.panel;
    for (size_t run = 0; run < p->runs; run++) {
        const float *left = p->left.at + row * left_row + run * p->left.run;
        const float *right = p->right.at + column_at(column, p->right.panel) + run * p->right.run;
        for (size_t k = p->depth; k > 0; k--, left += left_k, right += right_k) {
            puf_f32 across[4];
            UNROLLED for (size_t v = 0; v < vectors; v++) {
                across[v] = puf_load(right + column_at(v * PUF_LANES, right_panel));
            }
            UNROLLED for (size_t i = 0; i < rows; i++) {
                const float factor = left[i * left_row];
                UNROLLED for (size_t v = 0; v < vectors; v++) {
                    sums[i][v] = p->of_pairs ? add_pair_products(factor, across[v], sums[i][v])
                                             : puf_fma(puf_splat(factor), across[v], sums[i][v]);
                }
            }
        }
    }
#define EACH_SUM(statement)                                                                      \
    UNROLLED for (size_t n = 0; n < rows * vectors; n++) {                                       \
        puf_f32 *const sum = &sums[n / vectors][n % vectors];                                    \
        const size_t at = n / vectors * out_row + column_at(n % vectors * PUF_LANES, out_panel); \
        (void)at;                                                                                \
        statement;                                                                               \
    }
    if (p->adds) EACH_SUM(*sum += puf_load(out + at))
    if (p->relu) EACH_SUM(*sum = puf_max(puf_splat(0), *sum))  // in this order it passes a NaN on
    if (p->mask) EACH_SUM(*sum = puf_where(puf_load(p->mask + out_at + at) > 0, *sum))
    EACH_SUM(puf_store(out + at, *sum))
#undef EACH_SUM
}

PUF_INLINE void multiply_columns(const Product *p, size_t column, size_t vectors) {
    size_t row = 0, left = p->rows;
    for (; PUF_TILE_VECTORS == 4 && vectors < 4 && left >= 8; row += 8, left -= 8) {
        multiply_block(p, row, column, 8, vectors);
    }
    // Few rows leave the multipliers waiting, so eight are done as four and four.
    for (; left >= 6 && left != 7 && left != 8; row += 6, left -= 6) {
        multiply_block(p, row, column, 6, vectors);
    }
    for (; left >= 4 && left != 5; row += 4, left -= 4) multiply_block(p, row, column, 4, vectors);
    if (left == 5) multiply_block(p, row, column, 5, vectors);
    if (left == 3) multiply_block(p, row, column, 3, vectors);
    if (left == 2) multiply_block(p, row, column, 2, vectors);
    if (left == 1) multiply_block(p, row, column, 1, vectors);
}

// It takes a copy, so that the stores cannot change it. `of_pairs` is a constant.
PUF_INLINE void multiply_shallow_as(Product p, bool of_pairs) {
    p.of_pairs = of_pairs;
    size_t column = 0;
    if (PUF_TILE_VECTORS == 4) {
        for (; column + 4 * PUF_LANES <= p.columns; column += 4 * PUF_LANES) {
            multiply_columns(&p, column, 4);
        }
    }
    if (PUF_LANES == PUF_PANEL_WIDTH && column + 3 * PUF_LANES == p.columns) {
        multiply_columns(&p, column, 3);
        return;
    }
    for (; PUF_TILE_VECTORS < 4 && p.rows <= 3 && column + 4 * PUF_LANES <= p.columns;
         column += 4 * PUF_LANES) {
        if (p.rows == 3) multiply_block(&p, 0, column, 3, 4);
        if (p.rows == 2) multiply_block(&p, 0, column, 2, 4);
        if (p.rows == 1) multiply_block(&p, 0, column, 1, 4);
    }
    for (; column + 2 * PUF_LANES <= p.columns; column += 2 * PUF_LANES) {
        multiply_columns(&p, column, 2);
    }
    if (column < p.columns) multiply_columns(&p, column, 1);
}

#if defined(PUF_KERNELS_NEON) && !defined(__clang__)
// GCC would load all six factors first, and then have too few registers for the sums.
__attribute__((optimize("no-schedule-insns")))
#endif
__attribute__((noinline)) static void multiply_floats(const Product *p) {
    multiply_shallow_as(*p, false);
}

#ifdef PUF_KERNELS_AMX
static void multiply_pairs(const Product *p);  // in amx.h
#else
__attribute__((noinline)) static void multiply_pairs(const Product *p) {
    multiply_shallow_as(*p, true);
}
#endif

PUF_INLINE void multiply_shallow(const Product *p) {
    (HAS_PAIRS && p->of_pairs ? multiply_pairs : multiply_floats)(p);
}

// `depth` and `relu` are constants.
PUF_INLINE void multiply_thin_as(Product p, size_t depth, bool relu) {
    p.runs = 1, p.depth = depth, p.of_pairs = p.adds = false, p.relu = relu;
    p.bias = relu ? p.bias : NULL, p.mask = relu ? NULL : p.mask;
    for (size_t column = 0; column < p.columns; column += 2 * PUF_LANES) {
        for (size_t row = 0; row < p.rows; row += 4) multiply_block(&p, row, column, 4, 2);
    }
}

// A few observations into a ReLU, or a few outputs back through one. A block is over in a few
// cycles, which testing its options would double. Gives false for any other product.
static bool multiply_thin(const Product *p) {
    const bool forward = p->relu && !p->mask, backward = p->mask && !p->relu && !p->bias;
    const bool whole_blocks = p->rows % 4 == 0 && p->columns % (2 * PUF_LANES) == 0;
    if (!(forward || backward) || !whole_blocks) return false;
    if (p->runs > 1 || p->adds || p->of_pairs) return false;
    UNROLLED for (size_t depth = 1; depth <= THIN_DEPTH; depth++) {
        if (p->depth == depth && forward) multiply_thin_as(*p, depth, true);
        if (p->depth == depth && backward) multiply_thin_as(*p, depth, false);
    }
    return true;
}

static void multiply(const Product *whole) {
    if (whole->depth <= THIN_DEPTH && multiply_thin(whole)) return;
    if (whole->depth <= BLOCK_DEPTH + BLOCK_DEPTH / 2) {
        multiply_shallow(whole);
        return;
    }
    for (size_t k = 0; k < whole->depth; k += BLOCK_DEPTH) {
        Product part = *whole;
        part.depth = smaller(BLOCK_DEPTH, whole->depth - k);
        part.left.at += k * part.left.k;
        part.right.at += k * part.right.k;
        if (k > 0) part.bias = NULL, part.adds = true;
        if (k + part.depth < whole->depth) part.relu = false, part.mask = NULL;
        multiply_shallow(&part);
    }
}

typedef float Four __attribute__((vector_size(16)));

PUF_INLINE void store_four(float *to, Four values) { memcpy(to, &values, sizeof values); }

// The sum of each one's lanes.
PUF_INLINE Four lane_sums(const puf_f32 vectors[4]) {
    const puf_f32 a = vectors[0], b = vectors[1], c = vectors[2], d = vectors[3];
    const puf_f32 ab = PUF_SHUFFLE4(a, b, 0, 1, 4, 5) + PUF_SHUFFLE4(a, b, 2, 3, 6, 7);
    const puf_f32 cd = PUF_SHUFFLE4(c, d, 0, 1, 4, 5) + PUF_SHUFFLE4(c, d, 2, 3, 6, 7);
    const puf_f32 all = PUF_SHUFFLE4(ab, cd, 0, 2, 4, 6) + PUF_SHUFFLE4(ab, cd, 1, 3, 5, 7);
    Four runs[PUF_LANES / 4];
    memcpy(runs, &all, sizeof runs);
    UNROLLED for (size_t i = 1; i < PUF_LANES / 4; i++) runs[0] += runs[i];
    return runs[0];
}

// For a product with too few columns to fill a vector: out[j][i] = bias[j] + in[i] . weights[j],
// for j < count, a constant of at most 3. Rows are taken four at a time.
PUF_INLINE void dot_rows(Rows in, size_t rows, size_t width, const float *weights,
                         const float *bias, size_t count, Rows out) {
    for (size_t row = 0; row < rows; row += 4) {
        puf_f32 sums[3][4];
        UNROLLED for (size_t n = 0; n < 4 * count; n++) sums[n / 4][n % 4] = puf_splat(0);
        for (size_t k = 0; k < width; k += PUF_LANES) {
            UNROLLED for (size_t i = 0; i < 4; i++) {
                const puf_f32 features = puf_load(row_of(in, row + i) + k);
                UNROLLED for (size_t j = 0; j < count; j++) {
                    sums[j][i] = puf_fma(puf_load(weights + j * width + k), features, sums[j][i]);
                }
            }
        }
        UNROLLED for (size_t j = 0; j < count; j++) {
            store_four(row_of(out, j) + row, lane_sums(sums[j]) + bias[j]);
        }
    }
}

// `vectors` is a constant.
PUF_INLINE void add_some_column_sums(float *to, Rows values, size_t rows, size_t vectors) {
    puf_f32 sums[4] = {{0}};
    for (size_t row = 0; row < rows; row++) {
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            sums[v] += puf_load(row_of(values, row) + v * PUF_LANES);
        }
    }
    UNROLLED for (size_t v = 0; v < vectors; v++) add_to(to + v * PUF_LANES, sums[v]);
}

// to[j] += the sum of column j
static void add_column_sums(float *to, Rows values, size_t rows, size_t columns) {
    size_t j = 0;
    for (; j + 4 * PUF_LANES <= columns; j += 4 * PUF_LANES) {
        add_some_column_sums(to + j, from_column(values, j), rows, 4);
    }
    for (; j < columns; j += PUF_LANES) {
        add_some_column_sums(to + j, from_column(values, j), rows, 1);
    }
}

#endif
