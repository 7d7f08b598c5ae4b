// What all the kernels share. Layers work on rows, with the lanes across a row's features, so any
// number of rows fills them. Action heads work on groups: PUF_LANES rows, a vector for each output.
#ifndef PUFFER_NN_LANES_H
#define PUFFER_NN_LANES_H

#include <puffer/simd.h>

#include "nn.h"
#include "system/system.h"

// A row of features is padded with zeros to a multiple of this.
enum { PUF_WIDTH_UNIT = PUF_LANES > 8 ? PUF_LANES : 8 };

_Static_assert(PUF_LANES == PUF_KERNEL_LANES, "the flags give the lanes that the table says");
_Static_assert(PUF_WIDTH_UNIT % PUF_LANES == 0 && PUF_PANEL_WIDTH % PUF_WIDTH_UNIT == 0,
               "rows and panels are whole vectors");

// SIMDe lacks some of the instructions, so its kernels take the portable way round them.
#if defined(PUF_KERNELS_AVX512) && !defined(PUF_SIMDE)
#define REAL_AVX512
#endif

#define UNROLLED _Pragma("GCC unroll 32")

PUF_INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

PUF_INLINE size_t padded(int size) { return puf_round_up((size_t)size, PUF_WIDTH_UNIT); }

// Rows a power of two apart would compete for a few sets of the cache.
PUF_INLINE size_t stride_for(size_t width) {
    const size_t whole_lines = puf_round_up(width, 16);
    return whole_lines % 64 == 0 && whole_lines > 64 ? whole_lines + 16 : whole_lines;
}

typedef struct {
    size_t first, end;
} Span;

// A share of `count` things, cut at multiples of `unit`. Shares that meet give spans that meet.
PUF_INLINE Span span_of(PufShare share, size_t count, size_t unit) {
    const double units = (double)(puf_round_up(count, unit) / unit);
    return (Span){smaller((size_t)(share.from * units + 0.5) * unit, count),
                  smaller((size_t)(share.to * units + 0.5) * unit, count)};
}

typedef struct {
    float *at;
    size_t stride;
} Rows;

PUF_INLINE float *row_of(Rows rows, size_t row) { return rows.at + row * rows.stride; }

PUF_INLINE Rows from_row(Rows rows, size_t row) { return (Rows){row_of(rows, row), rows.stride}; }

PUF_INLINE Rows from_column(Rows rows, size_t column) {
    return (Rows){rows.at + column, rows.stride};
}

PUF_INLINE void clear_padding(float *row, int size) {
    for (size_t i = (size_t)size; i % PUF_WIDTH_UNIT; i++) row[i] = 0;
}

PUF_INLINE void add_to(float *to, puf_f32 term) { puf_store(to, puf_load(to) + term); }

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

// From rows[PUF_LANES][size] to group[size].
static void load_group(const float *rows, size_t size, puf_f32 *group) {
    size_t i = 0;
    for (; i + 4 <= size; i += 4) puf_load_columns4(rows + i, size, group + i);
    for (; i < size; i++) group[i] = load_column(rows + i, size);
}

#endif
