// Observations as their differences from a usual row. Where those are few, they are listed. Where
// they are up to half, the rows are shifted in place, for the products that skip zeros.
#ifndef PUFFER_NN_SPARSE_H
#define PUFFER_NN_SPARSE_H

#include "inputs.h"

// A listed input costs about as much as this many dense ones.
enum { SPARSE_COST = 4, LEAST_SPARSE_INPUTS = 32 };

// Each `list_row` adds a row's entries after the first `count`, and gives the new count. `usual` is
// the usual row, scaled. `bytes` is a constant.
#ifdef REAL_AVX512
// It has no branch for each entry, and may write a vector past the last.
PUF_INLINE size_t list_row(const Inputs *in, const void *obs, bool bytes, const float *usual,
                           const SparseRows *to, size_t count) {
    const PufScaling scaling = in->scaling;
    const float clip = in->net->obs_clip;
    const size_t size = in->inputs;
    uint32_t *inputs = to->inputs;
    float *values = to->values;
    for (size_t first = 0; first < size; first += 64) {
        uint64_t bits = size - first < 64 ? ((uint64_t)1 << (size - first)) - 1 : UINT64_MAX;
        if (bytes) {
            bits =
                _mm512_cmpneq_epi8_mask(_mm512_maskz_loadu_epi8(bits, (const char *)obs + first),
                                        _mm512_maskz_loadu_epi8(bits, scaling.usual_bytes + first));
            if (!bits) continue;
        }
        UNROLLED for (size_t i = first; i < first + 64; i += PUF_LANES, bits >>= PUF_LANES) {
            if (i >= size) break;
            __mmask16 listed = (__mmask16)bits;
            const puf_f32 raw =
                bytes ? puf_to_float((puf_i32)_mm512_cvtepu8_epi32(
                            _mm_maskz_loadu_epi8(listed, (const char *)obs + i)))
                      : (puf_f32)_mm512_maskz_loadu_ps(listed, (const float *)obs + i);
            if (!bytes) {
                listed =
                    _mm512_mask_cmp_ps_mask(listed, raw, puf_load(scaling.usual + i), _CMP_NEQ_UQ);
            }
            const puf_f32 scaled =
                (raw - puf_load(scaling.offset + i)) * puf_load(scaling.scale + i);
            const puf_f32 value = puf_clamp(scaled, -clip, clip) - puf_load(usual + i);
            const puf_i32 input = puf_lane_numbers() + (int)i;
            puf_store(values + count, _mm512_mask_compress_ps(value, listed, value));
            _mm512_storeu_si512(inputs + count,
                                _mm512_mask_compress_epi32((__m512i)input, listed, (__m512i)input));
            count += (size_t)__builtin_popcount(listed);
        }
    }
    return count;
}
#else
// A bit for each of sixteen elements from `first` on that does not hold its usual value.
PUF_INLINE uint64_t unusual_bits(PufScaling scaling, const void *obs, size_t first, bool bytes) {
    uint64_t bits = 0;
#ifdef PUF_X86
    if (bytes) {
        const __m128i raw = _mm_loadu_si128((const void *)((const uint8_t *)obs + first));
        const __m128i usual = _mm_loadu_si128((const void *)(scaling.usual_bytes + first));
        return (uint64_t)(_mm_movemask_epi8(_mm_cmpeq_epi8(raw, usual)) ^ 0xffff);
    }
#endif
    UNROLLED for (size_t i = 0; i < 16; i += PUF_LANES) {
        const puf_f32 raw = bytes ? puf_to_float(puf_load_bytes((const uint8_t *)obs + first + i))
                                  : puf_load((const float *)obs + first + i);
        bits |= (uint64_t)puf_mask_bits(raw != puf_load(scaling.usual + first + i)) << i;
    }
    return bits;
}

PUF_INLINE size_t list_row(const Inputs *in, const void *obs, bool bytes, const float *usual,
                           const SparseRows *to, size_t count) {
    const PufScaling scaling = in->scaling;
    const float clip = in->net->obs_clip;
    const size_t size = in->inputs;
    uint32_t *inputs = to->inputs;
    float *values = to->values;
    for (size_t first = 0; first < size; first += 64) {
        uint64_t bits = 0;
        UNROLLED for (size_t part = 0; part < 64; part += 16) {
            if (first + part >= size) break;
            const size_t at = smaller(first + part, size - 16);  // the last overlaps the one before
            bits |= unusual_bits(scaling, obs, at, bytes) >> (first + part - at) << part;
        }
        for (; bits; bits &= bits - 1, count++) {
            const size_t i = first + (size_t)__builtin_ctzll(bits);
            inputs[count] = (uint32_t)i;
            values[count] = scaled_at(scaling, clip, i, raw_at(obs, i, bytes)) - usual[i];
        }
    }
    return count;
}
#endif

static size_t most_entries(size_t rows, size_t inputs) {
    return (rows / SPARSE_COST + 3) * inputs + PUF_LANES;
}

static size_t sparse_floats(size_t rows, size_t inputs) {
    return sizeof(SparseRows) / sizeof(float) + 2 * most_entries(rows, inputs);
}

static void place_entries(SparseRows *sparse, size_t rows, size_t inputs) {
    sparse->inputs = (uint32_t *)(sparse + 1);
    sparse->values = (float *)(sparse->inputs + most_entries(rows, inputs));
}

// Lists it as the row after the last, which ends at `count`. Gives the new count.
static size_t list_usual(const float *usual, size_t inputs, size_t rows, SparseRows *to,
                         size_t count) {
    to->starts[rows] = (uint32_t)count;
    for (size_t first = 0; first < inputs; first += PUF_LANES) {
        unsigned bits = puf_mask_bits(puf_load(usual + first) != 0);
        for (bits &= (1u << smaller(PUF_LANES, inputs - first)) - 1; bits; bits &= bits - 1) {
            const size_t i = first + (size_t)__builtin_ctz(bits);
            to->inputs[count] = (uint32_t)i, to->values[count++] = usual[i];
        }
    }
    return to->starts[rows + 1] = (uint32_t)count;
}

// Gives false as soon as the rows prove too dense to repay it.
static bool load_sparse(Inputs in, const Tile *tile, SparseRows *to) {
    float *usual = in.scratch;
    scale_row(&in, in.scaling.usual, false, usual);
    place_entries(to, tile->rows, in.inputs);
    size_t count = 0;
    for (size_t row = 0; row < tile->rows; row++) {
        to->starts[row] = (uint32_t)count;
        const void *obs = obs_of(&in, tile, row);
        count = in.bytes ? list_row(&in, obs, true, usual, to, count)
                         : list_row(&in, obs, false, usual, to, count);
        if (SPARSE_COST * count > (row + 2) * in.inputs) return false;
    }
    count = list_usual(usual, in.inputs, tile->rows, to, count);
    return SPARSE_COST * count <= (tile->rows + 1) * in.inputs;
}

// What two of the three hold, or else 0.
PUF_INLINE puf_f32 majority(puf_f32 a, puf_f32 b, puf_f32 c) {
    return puf_select((a == b) | (a == c), a, puf_where(b == c, b));
}

// The usual row is the tile's own, by a vote among nine of its rows. Gives false, and leaves the
// rows as they are, if over half of some others' elements differ from it. `usual` is scratch.
static bool shift_rows(Rows values, size_t rows, size_t inputs, float *usual, SparseRows *to) {
    if (rows < PUF_STRIP_ROWS) return false;
    const size_t apart = rows / PUF_STRIP_ROWS * values.stride;
    size_t unusual = 0;
    for (size_t i = 0; i < inputs; i += PUF_LANES) {
        const float *at = values.at + i;
        puf_f32 votes[3];
        UNROLLED for (size_t n = 0; n < 3; n++, at += apart) {
            votes[n] = majority(puf_load(at), puf_load(at + 6 * apart), puf_load(at + 12 * apart));
        }
        const puf_f32 voted = majority(votes[0], votes[1], votes[2]);
        puf_store(usual + i, voted);
        const puf_i32 is_real = puf_lane_numbers() < (int)(inputs - i);
        UNROLLED for (size_t n = 0; n < 3; n++, at += 6 * apart) {
            unusual += (size_t)__builtin_popcount(puf_mask_bits(is_real & (puf_load(at) != voted)));
        }
    }
    if (2 * unusual > 3 * inputs) return false;
    for (size_t row = 0; row < rows; row++) {
        float *own = row_of(values, row);
        for (size_t i = 0; i < inputs; i += PUF_LANES) add_to(own + i, -puf_load(usual + i));
    }
    place_entries(to, 0, inputs);
    list_usual(usual, inputs, rows, to, 0);
    return true;
}

#endif
