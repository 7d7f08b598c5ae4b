// bfloat16. Two values that follow each other in a product's depth share one 32-bit word, which is
// stored as a float. So a product of pairs is laid out as a plain one of half the depth.
#ifndef PUFFER_NN_PAIRS_H
#define PUFFER_NN_PAIRS_H

#include "lanes.h"

#ifdef PUF_KERNELS_AVX512
enum { HAS_PAIRS = true };

// sum + both of the factor's halves times those of each lane
PUF_INLINE puf_f32 add_pair_products(float factor, puf_f32 pairs, puf_f32 sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)pairs, (__m512bh)_mm512_set1_ps(factor));
}

// Rounds a's lanes and then b's, to the nearest.
PUF_INLINE puf_f32 pair_neighbours(puf_f32 a, puf_f32 b) {
    return (puf_f32)_mm512_cvtne2ps_pbh(b, a);
}

// Lane i is the pair of a[i] and b[i].
PUF_INLINE puf_f32 pair_lanes(puf_f32 a, puf_f32 b) {
    const puf_i32 order = puf_lane_numbers() * 0x10001 + (PUF_LANES << 16);
    return (puf_f32)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pair_neighbours(a, b));
}
#else
enum { HAS_PAIRS = false };  // so no matrix is rounded, and these are never reached
#define add_pair_products(factor, pairs, sum) (sum)
#define pair_neighbours(a, b) ((void)(b), a)
#define pair_lanes(a, b) ((void)(b), a)
#endif

PUF_INLINE size_t pairs_in(size_t count) { return (count + 1) / 2; }

// For an operand whose depth runs along its rows. It writes whole vectors.
static void pair_columns(Rows to, Rows from, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++) {
        const float *values = row_of(from, row);
        float *pairs = row_of(to, row);
        size_t i = 0;
        for (; i + 2 * PUF_LANES <= width; i += 2 * PUF_LANES, pairs += PUF_LANES) {
            puf_store(pairs,
                      pair_neighbours(puf_load(values + i), puf_load(values + i + PUF_LANES)));
        }
        if (i < width) puf_store(pairs, pair_neighbours(puf_load(values + i), puf_splat(0)));
    }
}

// For one whose depth is its rows. An odd one out is paired with zeros.
static void pair_rows(Rows to, Rows from, size_t rows, size_t width) {
    for (size_t row = 0; row + 1 < rows; row += 2) {
        const float *even = row_of(from, row), *odd = row_of(from, row + 1);
        float *pairs = row_of(to, row / 2);
        for (size_t i = 0; i < width; i += PUF_LANES) {
            puf_store(pairs + i, pair_lanes(puf_load(even + i), puf_load(odd + i)));
        }
    }
    for (size_t i = 0; rows % 2 && i < width; i += PUF_LANES) {
        const puf_f32 last = puf_load(row_of(from, rows - 1) + i);
        puf_store(row_of(to, rows / 2) + i, pair_lanes(last, puf_splat(0)));
    }
}

#endif
