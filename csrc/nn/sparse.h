// Observations as their differences from a usual row. Where those are few, they are listed. Where
// they are up to half, the rows are shifted in place, for the products that skip zeros.
#ifndef PUFFER_NN_SPARSE_H
#define PUFFER_NN_SPARSE_H

#include "inputs.h"

// A listed input costs about as much as this many dense ones.
enum { SPARSE_COST = 4, LEAST_SPARSE_INPUTS = 32 };

// ---- The usual row is a tile's own. Nine of its rows vote, and three more tell how well it fits.

enum { VOTERS = 9, SAMPLES = 3 };
#define LARGEST_USUAL 16  // scaled; differences from more would lose precision

typedef struct {
    const void *rows[VOTERS + SAMPLES];
} Ballot;

// Voters that follow each other lie far apart in the tile.
PUF_INLINE size_t balloted_row(size_t n, size_t rows) {
    return n * 5 % (VOTERS + SAMPLES) * rows / (VOTERS + SAMPLES);
}

PUF_INLINE puf_f32 majority(const puf_f32 of[3], puf_f32 otherwise) {
    return puf_select((of[0] == of[1]) | (of[0] == of[2]), of[0],
                      puf_select(of[1] == of[2], of[1], otherwise));
}

// Each vote gives about how many of a row's elements differ from it. `scaling` is NULL for rows
// that have had theirs.
PUF_INLINE size_t vote_on_floats(const Ballot *ballot, size_t size, const PufScaling *scaling,
                                 float *usual) {
    size_t unusual = 0;
    for (size_t next = 0; next < size; next += PUF_LANES) {
        const size_t i = smaller(next, size - PUF_LANES);
        const puf_f32 offset = scaling ? puf_load(scaling->offset + i) : puf_splat(0);
        const puf_f32 scale = scaling ? puf_load(scaling->scale + i) : puf_splat(1);
        puf_f32 values[VOTERS + SAMPLES], votes[3];
        UNROLLED for (size_t n = 0; n < VOTERS + SAMPLES; n++) values[n] =
            puf_load((const float *)ballot->rows[n] + i);
        UNROLLED for (size_t n = 0; n < 3; n++) votes[n] = majority(values + 3 * n, offset);
        const puf_f32 voted = majority(votes, offset);
        puf_store(usual + i,
                  puf_select(puf_abs((voted - offset) * scale) <= LARGEST_USUAL, voted, offset));
        UNROLLED for (size_t n = VOTERS; n < VOTERS + SAMPLES; n++) {
            unusual += (size_t)__builtin_popcount(puf_mask_bits(values[n] != puf_load(usual + i)));
        }
    }
    return unusual / SAMPLES;
}

PUF_INLINE uint8_t likelier(uint8_t a, uint8_t b, uint8_t c) { return a == b ? a : c; }

static void vote_on_bytes(const Ballot *ballot, size_t size, uint8_t *restrict usual) {
    const uint8_t *r[VOTERS];
    UNROLLED for (size_t n = 0; n < VOTERS; n++) r[n] = ballot->rows[n];
    for (size_t i = 0; i < size; i++) {
        usual[i] =
            likelier(likelier(r[0][i], r[1][i], r[2][i]), likelier(r[3][i], r[4][i], r[5][i]),
                     likelier(r[6][i], r[7][i], r[8][i]));
    }
}

// ---- Listing

typedef struct {
    const void *raw;  // as an observation
    const float *scaled;
} Usual;

// Each `list_row` adds a row's entries after the first `count`, and gives the new count. `bytes` is
// a constant.
#ifdef REAL_AVX512
// It has no branch for each entry, and may write a vector past the last.
PUF_INLINE size_t list_row(const Inputs *in, const void *obs, bool bytes, Usual usual,
                           const SparseRows *to, size_t count) {
    const PufScaling scaling = in->scaling;
    const float clip = in->net->obs_clip;
    const size_t size = in->inputs;
    uint32_t *inputs = to->inputs;
    float *values = to->values;
    for (size_t first = 0; first < size; first += 64) {
        uint64_t bits = size - first < 64 ? ((uint64_t)1 << (size - first)) - 1 : UINT64_MAX;
        if (bytes) {
            bits = _mm512_cmpneq_epi8_mask(
                _mm512_maskz_loadu_epi8(bits, (const char *)obs + first),
                _mm512_maskz_loadu_epi8(bits, (const char *)usual.raw + first));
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
                listed = _mm512_mask_cmp_ps_mask(
                    listed, raw, puf_load((const float *)usual.raw + i), _CMP_NEQ_UQ);
            }
            const puf_f32 scaled =
                (raw - puf_load(scaling.offset + i)) * puf_load(scaling.scale + i);
            const puf_f32 value = puf_clamp(scaled, -clip, clip) - puf_load(usual.scaled + i);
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
PUF_INLINE uint64_t unusual_bits(const void *usual, const void *obs, size_t first, bool bytes) {
    uint64_t bits = 0;
#ifdef PUF_X86
    if (bytes) {
        const __m128i raw = _mm_loadu_si128((const void *)((const uint8_t *)obs + first));
        const __m128i same = _mm_loadu_si128((const void *)((const uint8_t *)usual + first));
        return (uint64_t)(_mm_movemask_epi8(_mm_cmpeq_epi8(raw, same)) ^ 0xffff);
    }
#endif
    UNROLLED for (size_t i = first; i < first + 16; i += PUF_LANES) {
        const puf_i32 differ =
            bytes ? puf_load_bytes((const uint8_t *)obs + i) !=
                        puf_load_bytes((const uint8_t *)usual + i)
                  : puf_load((const float *)obs + i) != puf_load((const float *)usual + i);
        bits |= (uint64_t)puf_mask_bits(differ) << (i - first);
    }
    return bits;
}

PUF_INLINE size_t list_row(const Inputs *in, const void *obs, bool bytes, Usual usual,
                           const SparseRows *to, size_t count) {
    const PufScaling scaling = in->scaling;
    const float clip = in->net->obs_clip;
    const size_t size = in->inputs;
    uint32_t *inputs = to->inputs;
    float *values = to->values;
    size_t end = count;
    for (size_t first = 0; first < size; first += 64) {
        uint64_t bits = 0;
        UNROLLED for (size_t part = 0; part < 64; part += 16) {
            if (first + part >= size) break;
            const size_t at = smaller(first + part, size - 16);  // the last overlaps the one before
            bits |= unusual_bits(usual.raw, obs, at, bytes) >> (first + part - at) << part;
        }
        // Eight at a time, needed or not, since a branch for each could not be predicted.
        uint32_t *next = inputs + end;
        end += (size_t)__builtin_popcountll(bits);
        do {
            UNROLLED for (size_t n = 0; n < 8; n++, bits &= bits - 1) {
                *next++ = (uint32_t)first + (uint32_t)__builtin_ctzll(bits | (uint64_t)1 << 63);
            }
        } while (bits);
    }
    for (; count < end; count++) {
        const size_t i = inputs[count];
        values[count] = scaled_at(scaling, clip, i, raw_at(obs, i, bytes)) - usual.scaled[i];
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
    float *scaled = in.scratch, *raw = in.scratch + in.net->widest;
    Ballot ballot;
    UNROLLED for (size_t n = 0; n < VOTERS + SAMPLES; n++) {
        ballot.rows[n] = obs_of(&in, tile, balloted_row(n, tile->rows));
    }
    if (in.bytes) {
        vote_on_bytes(&ballot, in.inputs, (uint8_t *)raw);
        scale_row(&in, raw, true, scaled);
    } else {
        if (SPARSE_COST * vote_on_floats(&ballot, in.inputs, &in.scaling, raw) > in.inputs)
            return false;
        scale_row(&in, raw, false, scaled);
    }
    const Usual usual = {raw, scaled};
    place_entries(to, tile->rows, in.inputs);
    size_t count = 0;
    for (size_t row = 0; row < tile->rows; row++) {
        to->starts[row] = (uint32_t)count;
        const void *obs = obs_of(&in, tile, row);
        count = in.bytes ? list_row(&in, obs, true, usual, to, count)
                         : list_row(&in, obs, false, usual, to, count);
        if (SPARSE_COST * count > (row + 2) * in.inputs) return false;
    }
    count = list_usual(scaled, in.inputs, tile->rows, to, count);
    return SPARSE_COST * count <= (tile->rows + 1) * in.inputs;
}

// ---- Shifting

// Gives false, and leaves the rows as they are, if over half of their elements are unusual.
// `usual` is scratch.
static bool shift_rows(Rows values, size_t rows, size_t inputs, float *usual, SparseRows *to) {
    if (rows < VOTERS + SAMPLES) return false;
    Ballot ballot;
    UNROLLED for (size_t n = 0; n < VOTERS + SAMPLES; n++) ballot.rows[n] =
        row_of(values, balloted_row(n, rows));
    if (2 * vote_on_floats(&ballot, inputs, NULL, usual) > inputs) return false;
    for (size_t row = 0; row < rows; row++) {
        float *own = row_of(values, row);
        for (size_t i = 0; i < inputs; i += PUF_LANES) add_to(own + i, -puf_load(usual + i));
    }
    place_entries(to, 0, inputs);
    list_usual(usual, inputs, rows, to, 0);
    return true;
}

#endif
