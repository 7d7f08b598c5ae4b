// Products that skip the zeros of their left operand, of which a ReLU leaves about half. Each
// multiply-add then needs a load, so they cost as much as dense ones where 70% of it is not zero.
#ifndef PUFFER_NN_ZEROS_H
#define PUFFER_NN_ZEROS_H

#include "matmul.h"

#if PUF_LANES == 8
// One row's sums keep the multipliers busy, and a block of `right` fills half of the first cache.
enum { SKIP_VECTORS = 8, SKIP_COLUMNS = SKIP_VECTORS * PUF_LANES, SKIP_DEPTH = 64 };
enum { LEAST_SKIP_DEPTH = 24 };  // fewer terms do not repay the start and the end of a row

// Keeps the compiler from folding a pointer into longer sums, for which it lacks the registers.
#define KEEP_WHOLE(pointer) __asm__("" : "+r"(pointer))

PUF_INLINE __m256i is_nonzero(const float *at) { return (__m256i)(puf_load(at) != 0); }

// A bit for each of `depth` values that is not 0.
PUF_INLINE uint64_t marks_along(const float *values, size_t depth) {
    uint64_t marks = 0;
    size_t k = 0;
    for (; k + 32 <= depth; k += 32) {
        const float *at = values + k;
        const __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(is_nonzero(at), is_nonzero(at + 8)),
                               _mm256_packs_epi32(is_nonzero(at + 16), is_nonzero(at + 24)));
        const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        marks |= (uint64_t)(uint32_t)_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, order))
                 << k;
    }
    for (; k < depth; k += PUF_LANES) {
        marks |= (uint64_t)puf_mask_bits((puf_i32)is_nonzero(values + k)) << k;
    }
    return marks & UINT64_MAX >> (SKIP_DEPTH - depth);
}

// The same down each of PUF_LANES columns.
PUF_INLINE void mark_across(const float *values, size_t stride, size_t depth, uint64_t *marks) {
    puf_u32 low = {0}, high = {0};
    size_t k = depth;
#pragma GCC unroll 4
    for (; k > 32; k--) high += high - (puf_u32)is_nonzero(values + (k - 1) * stride);
#pragma GCC unroll 4
    for (; k > 0; k--) low += low - (puf_u32)is_nonzero(values + (k - 1) * stride);
    for (size_t i = 0; i < PUF_LANES; i++) marks[i] = (uint64_t)high[i] << 32 | low[i];
}

PUF_INLINE void multiply_marked(const Product *p, size_t row, size_t column, uint64_t marks) {
    const float *left = p->left.at + row * p->left.row;
    const float *right = p->right.at + column_at(column, p->right.panel);
    KEEP_WHOLE(left);
    KEEP_WHOLE(right);
    const size_t out_at = row * p->out.row + column_at(column, p->out.panel);
    puf_f32 sums[SKIP_VECTORS] = {{0}};
#define EACH_SUM(statement)                                                \
    UNROLLED for (size_t v = 0; v < SKIP_VECTORS; v++) {                   \
        const size_t at = out_at + column_at(v * PUF_LANES, p->out.panel); \
        (void)at;                                                          \
        statement;                                                         \
    }
    if (p->adds) EACH_SUM(sums[v] = puf_load(p->out.at + at))
    if (!p->adds && p->bias) EACH_SUM(sums[v] = puf_load(p->bias + column + v * PUF_LANES))
    for (; marks; marks &= marks - 1) {
        const size_t k = (unsigned)__builtin_ctzll(marks);
        const puf_f32 factor = puf_splat(left[k * p->left.k]);
        const float *panel = right + k * p->right.k;
        UNROLLED for (size_t v = 0; v < SKIP_VECTORS; v += 2, panel += p->right.panel) {
            if (!v || !__builtin_constant_p(p->right.panel)) KEEP_WHOLE(panel);
            sums[v] = puf_fma(factor, puf_load(panel), sums[v]);
            sums[v + 1] = puf_fma(factor, puf_load(panel + PUF_LANES), sums[v + 1]);
        }
    }
    if (p->relu) EACH_SUM(sums[v] = puf_max(puf_splat(0), sums[v]))
    if (p->mask) EACH_SUM(sums[v] = puf_where(puf_load(p->mask + at) > 0, sums[v]))
    EACH_SUM(puf_store(p->out.at + at, sums[v]))
#undef EACH_SUM
}

// A forward or a backward product. It takes a copy, whose strides are then constants.
__attribute__((noinline)) static void skip_along(Product p) {
    p.left.k = 1, p.right.k = p.out.panel = PUF_PANEL_WIDTH;
    uint64_t marks[PUF_MOST_TILE_ROWS];
    for (size_t row = 0; row < p.rows; row++) {
        marks[row] = marks_along(p.left.at + row * p.left.row, p.depth);
    }
    for (size_t column = 0; column < p.columns; column += SKIP_COLUMNS) {
        for (size_t row = 0; row < p.rows; row++) multiply_marked(&p, row, column, marks[row]);
    }
}

// A gradient's product.
__attribute__((noinline)) static void skip_across(Product p) {
    p.left.row = 1, p.right.panel = p.out.row = PUF_PANEL_WIDTH;
    p.adds = true, p.relu = false, p.mask = NULL;
    uint64_t marks[PUF_MOST_TILE_ROWS];
    for (size_t first = 0; first < p.rows; first += PUF_MOST_TILE_ROWS) {
        const size_t count = smaller(PUF_MOST_TILE_ROWS, p.rows - first);
        for (size_t i = 0; i < count; i += PUF_LANES) {
            mark_across(p.left.at + first + i, p.left.k, p.depth, marks + i);
        }
        for (size_t column = 0; column < p.columns; column += SKIP_COLUMNS) {
            for (size_t i = 0; i < count; i++) multiply_marked(&p, first + i, column, marks[i]);
        }
    }
}

PUF_INLINE bool can_skip(size_t columns) { return columns % SKIP_COLUMNS == 0; }

// For the products of matrix.h. The choice goes by the matrix, so no row's result depends on
// others.
static void multiply_skipping(const Product *whole) {
    if (!can_skip(whole->columns) || whole->depth < LEAST_SKIP_DEPTH) {
        multiply(whole);
        return;
    }
    for (size_t k = 0; k < whole->depth; k += SKIP_DEPTH) {
        Product part = *whole;
        part.depth = smaller(SKIP_DEPTH, whole->depth - k);
        part.left.at += k * part.left.k;
        part.right.at += k * part.right.k;
        part.adds |= k > 0;
        if (k + part.depth < whole->depth) part.relu = false, part.mask = NULL;
        (part.left.k == 1 ? skip_along : skip_across)(part);
    }
}
#else
// Four lanes have no time to spare for the search, and sixteen too few sums to a row.
PUF_INLINE bool can_skip(size_t columns) { return (void)columns, false; }

static void multiply_skipping(const Product *whole) { multiply(whole); }
#endif

#endif
