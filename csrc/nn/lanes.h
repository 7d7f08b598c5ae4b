// The kernels' layout. A group is PUF_LANES rows, held as one vector for each feature, so matrices
// need no padding and all that follows them is elementwise. Arrays are [groups][features].
#ifndef PUFFER_NN_LANES_H
#define PUFFER_NN_LANES_H

#include <puffer/simd.h>

#include "nn.h"

enum {
    STRIP_GROUPS = PUF_STRIP_ROWS / PUF_LANES,  // even, as the matrix kernels need
    TILE_GROUPS = PUF_TILE_ROWS / PUF_LANES,
    TILE_STRIPS = PUF_TILE_ROWS / PUF_STRIP_ROWS,
};

#define UNROLLED _Pragma("GCC unroll 16")

PUF_INLINE int smaller(int a, int b) { return a < b ? a : b; }

// One 32-bit value from each of a group's rows, which are `stride` values apart.
PUF_INLINE puf_f32 load_column(const void *first, size_t stride) {
    if (stride == 1) return puf_load(first);
    float lanes[PUF_LANES];
    for (size_t i = 0; i < PUF_LANES; i++) memcpy(&lanes[i], (const float *)first + i * stride, 4);
    return puf_load(lanes);
}

PUF_INLINE void store_column(void *first, size_t stride, puf_f32 column) {
    if (stride == 1) {
        puf_store(first, column);
        return;
    }
    for (size_t i = 0; i < PUF_LANES; i++) {
        memcpy((float *)first + i * stride, (const float *)&column + i, 4);
    }
}

PUF_INLINE puf_i32 load_byte_column(const uint8_t *first, size_t stride) {
    puf_i32 column = {0};
    UNROLLED for (size_t i = 0; i < PUF_LANES; i++) column[i] = first[i * stride];
    return column;
}

// From rows[PUF_LANES][size] to group[size], and back.
static void load_group(const float *rows, size_t size, puf_f32 *group) {
    size_t i = 0;
    for (; i + 4 <= size; i += 4) puf_load_columns4(rows + i, size, group + i);
    for (; i < size; i++) group[i] = load_column(rows + i, size);
}

static void store_group(float *rows, size_t size, const puf_f32 *group) {
    size_t i = 0;
    for (; i + 4 <= size; i += 4) puf_store_columns4(rows + i, size, group + i);
    for (; i < size; i++) store_column(rows + i, size, group[i]);
}

// Transposes four bytes at a time, as if they were one float.
static void load_byte_group(const uint8_t *rows, size_t size, puf_f32 *group) {
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
        puf_i32 words = {0};
        UNROLLED for (size_t lane = 0; lane < PUF_LANES; lane++) {
            int32_t word;
            memcpy(&word, rows + lane * size + i, sizeof word);
            words[lane] = word;
        }
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            group[i + (size_t)byte] = puf_to_float(words >> 8 * byte & 255);
        }
    }
    for (; i < size; i++) group[i] = puf_to_float(load_byte_column(rows + i, size));
}

#endif
