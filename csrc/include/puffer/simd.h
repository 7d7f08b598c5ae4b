// Vectors of PUF_LANES values. Code written with these compiles for SSE2, NEON and AVX2+FMA.
// Arithmetic and comparisons use C's operators; a comparison gives a mask (-1 or 0 in each lane).
#ifndef PUFFER_SIMD_H
#define PUFFER_SIMD_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Only the policy's kernels define PUF_KERNELS_AVX512 or PUF_KERNELS_NEON. An env has 4 or 8 lanes.
#ifdef PUF_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon/fma.h>
#include <simde/x86/avx512.h>
#elif defined(PUF_KERNELS_AVX512)
#include <immintrin.h>
#elif defined(PUF_KERNELS_NEON)
#include <arm_neon.h>
#endif

#ifdef PUF_KERNELS_AVX512
#define PUF_LANES 16
#define PUF_X86(name) _mm512_##name
#elif defined(PUF_KERNELS_NEON)
#define PUF_LANES 4
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define PUF_LANES 8
#define PUF_X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
#define PUF_LANES 4
#define PUF_X86(name) _mm_##name
#else
#define PUF_LANES 4
#endif

#define PUF_INLINE static inline __attribute__((always_inline))

typedef float puf_f32 __attribute__((vector_size(4 * PUF_LANES)));
typedef int32_t puf_i32 __attribute__((vector_size(4 * PUF_LANES)));
typedef uint32_t puf_u32 __attribute__((vector_size(4 * PUF_LANES)));

// ---- Memory. No pointer needs to be aligned.

PUF_INLINE puf_f32 puf_splat(float x) { return x - (puf_f32){0}; }

PUF_INLINE puf_i32 puf_splat_int(int32_t x) { return x + (puf_i32){0}; }

PUF_INLINE puf_i32 puf_lane_numbers(void) {
#if PUF_LANES == 16
    return (puf_i32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif PUF_LANES == 8
    return (puf_i32){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (puf_i32){0, 1, 2, 3};
#endif
}

PUF_INLINE puf_f32 puf_load(const float *from) {
    puf_f32 v;
    memcpy(&v, from, sizeof v);
    return v;
}

PUF_INLINE puf_i32 puf_load_int(const int32_t *from) {
    puf_i32 v;
    memcpy(&v, from, sizeof v);
    return v;
}

PUF_INLINE puf_i32 puf_load_bytes(const uint8_t *from) {
#if PUF_LANES == 16
#ifdef PUF_SIMDE  // which lacks the instruction
    puf_i32 v;
    for (int lane = 0; lane < PUF_LANES; lane++) v[lane] = from[lane];
    return v;
#else
    return (puf_i32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(const void *)from));
#endif
#elif PUF_LANES == 8
    return (puf_i32)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(const void *)from));
#else
    return (puf_i32){from[0], from[1], from[2], from[3]};
#endif
}

// Bytes that are 0 or 1, as a mask.
PUF_INLINE puf_i32 puf_load_flags(const uint8_t *from) { return -puf_load_bytes(from); }

PUF_INLINE void puf_store(float *to, puf_f32 v) { memcpy(to, &v, sizeof v); }

PUF_INLINE void puf_store_int(int32_t *to, puf_i32 v) { memcpy(to, &v, sizeof v); }

// A mask, as bytes that are 0 or 1.
PUF_INLINE void puf_store_flags(uint8_t *to, puf_i32 mask) {
#if PUF_LANES == 8
    const __m256i ones = (__m256i)-mask;
    const __m128i half =
        _mm_packs_epi32(_mm256_castsi256_si128(ones), _mm256_extracti128_si256(ones, 1));
    _mm_storel_epi64((__m128i *)(void *)to, _mm_packs_epi16(half, half));
#else
    for (int lane = 0; lane < PUF_LANES; lane++) to[lane] = (uint8_t)-mask[lane];
#endif
}

// ---- Masks

// Bit i is set where lane i of the mask is.
PUF_INLINE unsigned puf_mask_bits(puf_i32 mask) {
#if PUF_LANES == 16
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(PUF_X86)
    return (unsigned)PUF_X86(movemask_ps)((puf_f32)mask);
#else
    return (unsigned)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
#endif
}

PUF_INLINE bool puf_any(puf_i32 mask) { return puf_mask_bits(mask) != 0; }

PUF_INLINE puf_f32 puf_select(puf_i32 mask, puf_f32 yes, puf_f32 no) {
#if PUF_LANES == 8
    return _mm256_blendv_ps(no, yes, (puf_f32)mask);
#else
    return (puf_f32)((mask & (puf_i32)yes) | (~mask & (puf_i32)no));
#endif
}

PUF_INLINE puf_i32 puf_select_int(puf_i32 mask, puf_i32 yes, puf_i32 no) {
    return (puf_i32)puf_select(mask, (puf_f32)yes, (puf_f32)no);
}

// x where the mask is set, else 0.
PUF_INLINE puf_f32 puf_where(puf_i32 mask, puf_f32 x) { return (puf_f32)(mask & (puf_i32)x); }

// ---- Arithmetic

PUF_INLINE puf_f32 puf_to_float(puf_i32 x) { return __builtin_convertvector(x, puf_f32); }

// Rounds toward zero.
PUF_INLINE puf_i32 puf_to_int(puf_f32 x) { return __builtin_convertvector(x, puf_i32); }

// a * b + c, with one rounding on AVX2. The build never fuses the operators by itself.
PUF_INLINE puf_f32 puf_fma(puf_f32 a, puf_f32 b, puf_f32 c) {
#if PUF_LANES >= 8
    return PUF_X86(fmadd_ps)(a, b, c);
#elif defined(PUF_KERNELS_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

// Min and max give b where either is NaN.
PUF_INLINE puf_f32 puf_min(puf_f32 a, puf_f32 b) {
#ifdef PUF_X86
    return PUF_X86(min_ps)(a, b);
#else
    return puf_select(a < b, a, b);
#endif
}

PUF_INLINE puf_f32 puf_max(puf_f32 a, puf_f32 b) {
#ifdef PUF_X86
    return PUF_X86(max_ps)(a, b);
#else
    return puf_select(a > b, a, b);
#endif
}

// A NaN stays a NaN.
PUF_INLINE puf_f32 puf_clamp(puf_f32 x, float low, float high) {
    return puf_min(puf_splat(high), puf_max(puf_splat(low), x));
}

PUF_INLINE puf_f32 puf_abs(puf_f32 x) { return (puf_f32)((puf_i32)x & INT32_MAX); }

PUF_INLINE puf_f32 puf_sqrt(puf_f32 x) {
#ifdef PUF_X86
    return PUF_X86(sqrt_ps)(x);
#else
    return (puf_f32){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

PUF_INLINE float puf_sum(puf_f32 x) {
#if PUF_LANES == 16 && !defined(PUF_SIMDE)
    return _mm512_reduce_add_ps(x);
#else
    float sum = x[0];
    for (int lane = 1; lane < PUF_LANES; lane++) sum += x[lane];
    return sum;
#endif
}

// Adding this leaves the nearest integer in the low bits of a float below 2^22.
#define PUF_ROUNDER 0x1.8p23f

// To the nearest integer, for |x| < 2^22.
PUF_INLINE puf_f32 puf_round(puf_f32 x) { return (x + PUF_ROUNDER) - PUF_ROUNDER; }

// Horner's rule; the coefficients run from the highest power down.
PUF_INLINE puf_f32 puf_polynomial(puf_f32 x, const float *coefficients, int count) {
    puf_f32 y = puf_splat(coefficients[0]);
#pragma GCC unroll 8
    for (int i = 1; i < count; i++) y = puf_fma(y, x, puf_splat(coefficients[i]));
    return y;
}

// ---- Elementary functions, each within a few units in the last place.

// Saturates outside [-87, 88], so it gives neither a denormal nor infinity.
PUF_INLINE puf_f32 puf_exp(puf_f32 x) {
    static const float series[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1, 1};
    x = puf_clamp(x, -87, 88);
    const puf_f32 shifted = puf_fma(x, puf_splat(1.44269504f), puf_splat(PUF_ROUNDER));
    const puf_f32 twos = shifted - PUF_ROUNDER;
    x = puf_fma(twos, puf_splat(-0.693359375f), x);  // ln 2 in two parts, the first exact
    x = puf_fma(twos, puf_splat(2.12194440e-4f), x);
    return puf_polynomial(x, series, 8) * (puf_f32)(((puf_u32)shifted + 127) << 23);
}

// For positive, normal x.
PUF_INLINE puf_f32 puf_log(puf_f32 x) {
    static const float series[] = {2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2};  // of 2 atanh(s) / s
    const puf_u32 above = (puf_u32)x - 0x3f3504f3;                          // the bits of sqrt(1/2)
    const puf_f32 mantissa = (puf_f32)((above & 0x7fffff) + 0x3f3504f3);
    const puf_f32 s = (mantissa - 1) / (mantissa + 1);
    return puf_fma(puf_to_float((puf_i32)above >> 23), puf_splat(0.693147181f),
                   s * puf_polynomial(s * s, series, 5));
}

PUF_INLINE puf_f32 puf_sigmoid(puf_f32 x) { return 1 / (1 + puf_exp(-x)); }

// For |x| up to a few thousand.
PUF_INLINE void puf_sincos(puf_f32 x, puf_f32 *sine, puf_f32 *cosine) {
    static const float odd[] = {1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1};
    static const float even[] = {1.f / 40320, -1.f / 720, 1.f / 24, -.5f, 1};
    const puf_f32 shifted = puf_fma(x, puf_splat(0.636619772f), puf_splat(PUF_ROUNDER));
    const puf_f32 quarters = shifted - PUF_ROUNDER;
    x = puf_fma(quarters, puf_splat(-1.5703125f), x);  // pi / 2 in two parts, the first exact
    x = puf_fma(quarters, puf_splat(-4.83826795e-4f), x);
    const puf_f32 s = x * puf_polynomial(x * x, odd, 5), c = puf_polynomial(x * x, even, 5);
    const puf_u32 quadrant = (puf_u32)shifted;
    const puf_i32 swap = (quadrant & 1) != 0;
    *sine = (puf_f32)((puf_u32)puf_select(swap, c, s) ^ (quadrant & 2) << 30);
    *cosine = (puf_f32)((puf_u32)puf_select(swap, s, c) ^ ((quadrant + 1) & 2) << 30);
}

// ---- Between rows and lanes

// In each run of four lanes, picks from a's four (0 to 3) and b's (4 to 7).
#define PUF_SHUFFLE4(a, b, ...) __builtin_shufflevector(a, b, PUF_IN_EACH_RUN_(__VA_ARGS__))
#define PUF_PICK_(run, i) (4 * run + i % 4 + i / 4 * PUF_LANES)
#define PUF_IN_RUN_(run, i, j, k, l) \
    PUF_PICK_(run, i), PUF_PICK_(run, j), PUF_PICK_(run, k), PUF_PICK_(run, l)
#if PUF_LANES == 16
#define PUF_IN_EACH_RUN_(...)                                                              \
    PUF_IN_RUN_(0, __VA_ARGS__), PUF_IN_RUN_(1, __VA_ARGS__), PUF_IN_RUN_(2, __VA_ARGS__), \
        PUF_IN_RUN_(3, __VA_ARGS__)
#elif PUF_LANES == 8
#define PUF_IN_EACH_RUN_(...) PUF_IN_RUN_(0, __VA_ARGS__), PUF_IN_RUN_(1, __VA_ARGS__)
#else
#define PUF_IN_EACH_RUN_(...) PUF_IN_RUN_(0, __VA_ARGS__)
#endif
#if !defined(__clang__) && __GNUC__ < 12
#define __builtin_shufflevector(a, b, ...) __builtin_shuffle(a, b, (puf_i32){__VA_ARGS__})
#endif

// Transposes the 4 x 4 square in each run of four lanes.
PUF_INLINE void puf_transpose4(puf_f32 v[4]) {
    const puf_f32 low01 = PUF_SHUFFLE4(v[0], v[1], 0, 4, 1, 5);
    const puf_f32 low23 = PUF_SHUFFLE4(v[2], v[3], 0, 4, 1, 5);
    const puf_f32 high01 = PUF_SHUFFLE4(v[0], v[1], 2, 6, 3, 7);
    const puf_f32 high23 = PUF_SHUFFLE4(v[2], v[3], 2, 6, 3, 7);
    v[0] = PUF_SHUFFLE4(low01, low23, 0, 1, 4, 5);
    v[1] = PUF_SHUFFLE4(low01, low23, 2, 3, 6, 7);
    v[2] = PUF_SHUFFLE4(high01, high23, 0, 1, 4, 5);
    v[3] = PUF_SHUFFLE4(high01, high23, 2, 3, 6, 7);
}

// Lane i of columns[j] = rows[i * stride + j], for j < 4.
PUF_INLINE void puf_load_columns4(const float *rows, size_t stride, puf_f32 columns[4]) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
#if PUF_LANES == 16
        columns[i] = _mm512_castps128_ps512(_mm_loadu_ps(rows + i * stride));
        columns[i] = _mm512_insertf32x4(columns[i], _mm_loadu_ps(rows + (i + 4) * stride), 1);
        columns[i] = _mm512_insertf32x4(columns[i], _mm_loadu_ps(rows + (i + 8) * stride), 2);
        columns[i] = _mm512_insertf32x4(columns[i], _mm_loadu_ps(rows + (i + 12) * stride), 3);
#elif PUF_LANES == 8
        columns[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(rows + i * stride)),
                                          _mm_loadu_ps(rows + (i + 4) * stride), 1);
#else
        columns[i] = puf_load(rows + i * stride);
#endif
    }
    puf_transpose4(columns);
}

// rows[i * stride + j] = lane i of columns[j], for j < 4.
PUF_INLINE void puf_store_columns4(float *rows, size_t stride, const puf_f32 columns[4]) {
    puf_f32 v[4] = {columns[0], columns[1], columns[2], columns[3]};
    puf_transpose4(v);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
#if PUF_LANES == 8
        _mm_storeu_ps(rows + i * stride, _mm256_castps256_ps128(v[i]));
        _mm_storeu_ps(rows + (i + 4) * stride, _mm256_extractf128_ps(v[i], 1));
#else
        for (size_t run = 0; run < PUF_LANES; run += 4) {
            memcpy(rows + (i + run) * stride, (const float *)&v[i] + run, 4 * sizeof(float));
        }
#endif
    }
}

// rows[i * count + j] = lane i of columns[j], for j < count, which should be a constant.
PUF_INLINE void puf_store_columns(float *rows, const puf_f32 *columns, size_t count) {
    if (count >= 4) {
#pragma GCC unroll 8
        for (size_t j = 0; j + 4 < count; j += 4) puf_store_columns4(rows + j, count, columns + j);
        puf_store_columns4(rows + count - 4, count, columns + count - 4);
        return;
    }
    if (count == 2 && PUF_LANES <= 8) {
        puf_f32 halves[2];
#if PUF_LANES == 8
        halves[0] = __builtin_shufflevector(columns[0], columns[1], 0, 8, 1, 9, 2, 10, 3, 11);
        halves[1] = __builtin_shufflevector(columns[0], columns[1], 4, 12, 5, 13, 6, 14, 7, 15);
#else
        halves[0] = PUF_SHUFFLE4(columns[0], columns[1], 0, 4, 1, 5);
        halves[1] = PUF_SHUFFLE4(columns[0], columns[1], 2, 6, 3, 7);
#endif
        puf_store(rows, halves[0]);
        puf_store(rows + PUF_LANES, halves[1]);
        return;
    }
    const puf_f32 padded[4] = {columns[0], columns[1 % count], columns[2 % count], columns[0]};
    float wide[PUF_LANES][4];
    puf_store_columns4(wide[0], 4, padded);
#pragma GCC unroll 8
    for (size_t i = 0; i < PUF_LANES; i++) memcpy(rows + i * count, wide[i], count * sizeof(float));
}

#endif
