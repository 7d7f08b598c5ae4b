// The bfloat16 and AMX instructions, as Intel's manual defines them, on AVX2. A build with
// PUF_SIMDE includes this before all else. The instructions flush denormals whatever the float
// mode; these sums rely on the kernels' mode for that.
#ifndef PUFFER_TESTS_EMULATED_H
#define PUFFER_TESTS_EMULATED_H

#ifdef PUF_KERNELS_AVX512
#include <puffer/simd.h>
#include <stdlib.h>

typedef uint32_t EightWords __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint16_t Halves __attribute__((vector_size(64)));

PUF_INLINE __m256 even_values(EightWords pairs) { return (__m256)(pairs << 16); }

PUF_INLINE __m256 odd_values(EightWords pairs) { return (__m256)(pairs & 0xffff0000); }

// ---- AVX-512

// VDPBF16PS adds the odd product and then the even one, and rounds after each.
PUF_INLINE puf_f32 vdpbf16ps(puf_f32 sum, puf_f32 a, puf_f32 b) {
    for (int half = 0; half < 2; half++) {
        const EightWords x = ((EightWords *)&a)[half], y = ((EightWords *)&b)[half];
        EightWords *to = (EightWords *)&sum + half;
        const __m256 odd = _mm256_fmadd_ps(odd_values(x), odd_values(y), (__m256)*to);
        *to = (EightWords)_mm256_fmadd_ps(even_values(x), even_values(y), odd);
    }
    return sum;
}

// To the nearest, and to even on a tie. A denormal becomes zero, and a NaN a quiet one.
PUF_INLINE EightWords rounded(EightWords bits) {
    const EightWords size = bits & 0x7fffffff;
    const EightWords is_tiny = (EightWords)(size < 0x800000),
                     is_nan = (EightWords)(size > 0x7f800000);
    const EightWords nearest = bits + 0x7fff + (bits >> 16 & 1);
    return ((nearest & ~(is_tiny | is_nan)) | (bits & 0x80000000) | ((bits | 0x400000) & is_nan)) >>
           16;
}

// VCVTNE2PS2BF16 fills the low half from its second operand.
static inline puf_f32 vcvtne2ps2bf16(puf_f32 high, puf_f32 low) {
    const puf_f32 both[2] = {low, high};
    Halves result;
    for (int i = 0; i < 4; i++) {
        const EightWords words = rounded(((const EightWords *)both)[i]);
        for (int lane = 0; lane < 8; lane++) result[8 * i + lane] = (uint16_t)words[lane];
    }
    return (puf_f32)result;
}

// It reads no lane that is not in the mask.
static inline puf_f32 masked_load(unsigned mask, const float *from) {
    puf_f32 lanes = {0};
    for (; mask; mask &= mask - 1) lanes[__builtin_ctz(mask)] = from[__builtin_ctz(mask)];
    return lanes;
}

#undef _mm512_dpbf16_ps
#undef _mm512_maskz_loadu_ps
#define __m512bh puf_f32
#define __mmask16 uint16_t
#define _mm512_dpbf16_ps vdpbf16ps
#define _mm512_cvtne2ps_pbh vcvtne2ps2bf16
#define _mm512_maskz_loadu_ps masked_load
#endif

// ---- AMX, with all eight tiles at their full size

#ifdef PUF_KERNELS_AMX
static _Atomic bool tiles_are_allowed;  // for the process, and for those that it forks from now on
static _Thread_local struct {
    uint8_t shapes[64];
    EightWords (*words)[16][2];  // [8] too large for a library's thread-local storage; never freed
    size_t products;
} tiles;

static bool ask_for_tiles(void) {
    tiles_are_allowed = true;
    return true;
}

static void sttilecfg(void *to) { memcpy(to, tiles.shapes, sizeof tiles.shapes); }

// Byte 0 is the palette. From 16 come each tile's bytes in a row, in 16 bits, and from 48 its rows.
static void ldtilecfg(const void *from) {
    memcpy(tiles.shapes, from, sizeof tiles.shapes);
    for (int i = 0; i < 64; i++) {
        const int full = i == 0 ? 1 : i / 16 == 1 && i % 2 == 0 ? 64 : i / 8 == 6 ? 16 : 0;
        if (tiles.shapes[i] != full) __builtin_trap();
    }
    tiles.words = calloc(8, sizeof *tiles.words);
}

// Without permission or shapes, an instruction raises SIGILL.
static EightWords (*tile(int number))[2] {
    if (!tiles_are_allowed || !tiles.shapes[0]) __builtin_trap();
    return tiles.words[number];
}

static void tilezero(int number) { memset(tile(number), 0, sizeof *tiles.words); }

static void tileloadd(int number, const float *from, size_t stride) {
    EightWords(*rows)[2] = tile(number);
    for (size_t i = 0; i < 16; i++) memcpy(rows[i], from + i * stride, sizeof *rows);
}

static void tilestored(int number, float *to, size_t stride) {
    EightWords(*rows)[2] = tile(number);
    for (size_t i = 0; i < 16; i++) memcpy(to + i * stride, rows[i], sizeof *rows);
}

// The even products and the odd ones are each summed from zero. The two sums are then added to
// each other, and that to the tile.
static void tdpbf16ps(int to, int a, int b) {
    if (to == a || to == b || a == b) __builtin_trap();
    EightWords(*sums)[2] = tile(to), (*left)[2] = tile(a), (*right)[2] = tile(b);
    for (int row = 0; row < 16; row++) {
        __m256 even[2] = {{0}}, odd[2] = {{0}};
        for (int k = 0; k < 16; k++) {
            const EightWords x = (EightWords)_mm256_broadcast_ss((const float *)left[row] + k);
#pragma GCC unroll 2
            for (int i = 0; i < 2; i++) {
                even[i] = _mm256_fmadd_ps(even_values(x), even_values(right[k][i]), even[i]);
                odd[i] = _mm256_fmadd_ps(odd_values(x), odd_values(right[k][i]), odd[i]);
            }
        }
#pragma GCC unroll 2
        for (int i = 0; i < 2; i++)
            sums[row][i] = (EightWords)((__m256)sums[row][i] + (even[i] + odd[i]));
    }
    tiles.products++;
}
#endif

#endif
