// An input layer: from `width` elements of each raw observation, starting at `first`, to what its
// readers take: dense rows, pictures, ids or things.
#ifndef PUFFER_NN_INPUTS_H
#define PUFFER_NN_INPUTS_H

#include "tile.h"

typedef struct {
    const PufNetwork *net;
    PufScaling scaling;  // these two start at the input's first element
    const char *obs;
    size_t inputs, planes;
    bool bytes;
    float *scratch;  // [2][widest]
} Inputs;

static Inputs inputs_of(const PufNetwork *net, const float *weights, const PufLayer *input,
                        const char *obs, float *scratch) {
    const PufScaling all = puf_scaling(net, weights);
    const size_t at = (size_t)input->first;
    const PufScaling own = {all.offset + at, all.scale + at};
    const bool bytes = input->obs_type == PUF_UINT8;
    return (Inputs){net,   own,    obs + input->offset, (size_t)input->width, (size_t)input->planes,
                    bytes, scratch};
}

PUF_INLINE const void *obs_of(const Inputs *in, const Tile *tile, size_t row) {
    return in->obs + tile->places[row] * in->net->obs_bytes;
}

PUF_INLINE float raw_at(const void *obs, size_t i, bool bytes) {
    return bytes ? ((const uint8_t *)obs)[i] : ((const float *)obs)[i];
}

// A NaN stays a NaN.
PUF_INLINE float scaled_at(PufScaling scaling, float clip, size_t i, float raw) {
    const float scaled = (raw - scaling.offset[i]) * scaling.scale[i];
    const float raised = -clip > scaled ? -clip : scaled;
    return clip < raised ? clip : raised;
}

// `bytes` is a constant.
PUF_INLINE void scale_row(const Inputs *in, const void *obs, bool bytes, float *to) {
    const PufScaling scaling = in->scaling;
    const float clip = in->net->obs_clip;
    const size_t size = in->inputs;
    if (size < PUF_LANES) {
        for (size_t i = 0; i < size; i++) {
            to[i] = scaled_at(scaling, clip, i, raw_at(obs, i, bytes));
        }
        return;
    }
    for (size_t next = 0; next < size; next += PUF_LANES) {
        const size_t i = smaller(next, size - PUF_LANES);  // the last overlaps the one before
        const puf_f32 raw = bytes ? puf_to_float(puf_load_bytes((const uint8_t *)obs + i))
                                  : puf_load((const float *)obs + i);
        const puf_f32 scaled = (raw - puf_load(scaling.offset + i)) * puf_load(scaling.scale + i);
        puf_store(to + i, puf_clamp(scaled, -clip, clip));
    }
}

PUF_INLINE void load_row(const Inputs *in, const Tile *tile, size_t row, float *to) {
    if (in->bytes) {
        scale_row(in, obs_of(in, tile, row), true, to);
    } else {
        scale_row(in, obs_of(in, tile, row), false, to);
    }
}

// The first `size` floats, of fewer than a vector, and zeros. It reads no others.
PUF_INLINE puf_f32 load_first(const float *from, size_t size) {
#ifdef REAL_AVX512
    return _mm512_maskz_loadu_ps((__mmask16)((1u << size) - 1), from);
#elif PUF_LANES == 8
    return _mm256_maskload_ps(from, (__m256i)(puf_lane_numbers() < (int)size));
#else
    puf_f32 lanes = {0};
    UNROLLED for (size_t i = 0; i < PUF_LANES - 1; i++) lanes[i] = i < size ? from[i] : 0;
    return lanes;
#endif
}

// Rows of fewer floats than a vector. Each takes in the rows after it, whose lanes are never read.
static void load_short_rows(const Inputs *in, const Tile *tile, Rows to) {
    const size_t rows = tile->rows, size = in->net->obs_bytes / sizeof(float), inputs = in->inputs;
    size_t last = 0;
    for (size_t row = 0; row < rows; row++)
        last = tile->places[row] > last ? tile->places[row] : last;
    const size_t end = last * size + inputs;  // all before this may be read
    const float *obs = (const float *)(const void *)in->obs, clip = in->net->obs_clip;
    const puf_f32 offsets = load_first(in->scaling.offset, inputs);
    const puf_f32 scales = load_first(in->scaling.scale, inputs);
    for (size_t row = 0; row < rows; row++) {
        const size_t at = tile->places[row] * size;
        const puf_f32 raw =
            at + PUF_LANES <= end ? puf_load(obs + at) : load_first(obs + at, inputs);
        puf_store(row_of(to, row), puf_clamp((raw - offsets) * scales, -clip, clip));
    }
}

static void load_dense(Inputs in, const Tile *tile, Rows to) {
    if (in.inputs < PUF_LANES && !in.bytes) {
        load_short_rows(&in, tile, to);
        return;
    }
    for (size_t row = 0; row < tile->rows; row++) load_row(&in, tile, row, row_of(to, row));
}

// Channels come last. What lies beyond the input's elements is 0.
static void load_pictures(Inputs in, const Tile *tile, const PufLayer *conv, Rows to) {
    const size_t channels = (size_t)conv->channels, pixels = (size_t)(conv->height * conv->width);
    const size_t size = pixels * channels, depth = channels / in.planes;
    for (size_t row = 0; row < tile->rows; row++) {
        float *picture = row_of(to, row), *scaled = in.planes > 1 ? in.scratch : picture;
        load_row(&in, tile, row, scaled);
        memset(scaled + in.inputs, 0, (size - in.inputs) * sizeof *scaled);
        for (size_t c = 0; scaled != picture && c < channels; c++) {
            const float *from = scaled + c / depth * depth * pixels + c % depth;
            for (size_t i = 0; i < pixels; i++) picture[i * channels + c] = from[i * depth];
        }
    }
}

// Rows of the table, as floats. Ids are never scaled; one out of range becomes the nearest.
static void load_ids(Inputs in, const Tile *tile, const PufLayer *embedding, Rows to) {
    const float first = (float)embedding->first, last = (float)(embedding->matrices[0].inputs - 1);
    for (size_t row = 0; row < tile->rows; row++) {
        const void *obs = obs_of(&in, tile, row);
        for (size_t i = 0; i < in.inputs; i++) {
            const float id = raw_at(obs, i, in.bytes) - first;
            row_of(to, row)[i] = id > last ? last : id > 0 ? id : 0;
        }
    }
}

// A tile's things, with no gaps for empty slots. Those of a row run from its start to the next's.
typedef struct {
    uint32_t *starts;
    uint32_t *slots;  // of each, if a pick needs them
    Rows rows;
} Things;

PUF_INLINE Things things_in(float *input, size_t rows, const PufLayer *set) {
    float *slots = input + puf_round_up(rows + 1, 16);
    float *things = slots + puf_round_up(rows * (size_t)set->slots, 16);
    return (Things){(void *)input, (void *)slots, {things, padded(set->matrices->inputs)}};
}

// Up to a vector of a thing's fields, and zeros.
PUF_INLINE puf_f32 load_fields(const void *values, size_t first, size_t count, bool bytes) {
    if (!bytes) {
        const float *from = (const float *)values + first;
        return count < PUF_LANES ? load_first(from, count) : puf_load(from);
    }
    puf_f32 lanes = {0};
    for (size_t i = 0; i < smaller(count, PUF_LANES); i++)
        lanes[i] = raw_at(values, first + i, true);
    return lanes;
}

// A bit for each of up to 64 slots that holds a thing. `is_small`, a constant: a vector holds all
// of a thing's fields, and they are floats.
PUF_INLINE uint64_t held_slots(const Inputs *in, const void *obs, size_t first, size_t fields,
                               bool is_small) {
    const unsigned own_lanes = (1u << smaller(fields, PUF_LANES)) - 1;
    uint64_t slots = 0, slot = 1;
    for (; is_small && slot && first + PUF_LANES <= in->inputs; first += fields, slot <<= 1) {
        const unsigned held = puf_mask_bits(puf_load((const float *)obs + first) != 0) & own_lanes;
        slots |= slot & -(uint64_t)(held != 0);
    }
    for (; slot && first < in->inputs; first += fields, slot <<= 1) {
        unsigned held = 0;
        for (size_t i = 0; i < fields; i += PUF_LANES) {
            held |= puf_mask_bits(load_fields(obs, first + i, fields - i, in->bytes) != 0);
        }
        slots |= slot & -(uint64_t)(held != 0);
    }
    return slots;
}

static void list_slots(uint64_t held, uint32_t first, uint32_t *slots) {
    for (; held; held &= held - 1) *slots++ = first + (uint32_t)__builtin_ctzll(held);
}

PUF_INLINE void load_things_as(Inputs in, const Tile *tile, Things things, size_t fields,
                               bool is_small) {
    const float clip = in.net->obs_clip;
    float *offsets = in.scratch, *scales = in.scratch + in.net->widest;
    for (size_t i = 0; i < fields; i += PUF_LANES) {
        puf_store(offsets + i, load_fields(in.scaling.offset, i, fields - i, false));
        puf_store(scales + i, load_fields(in.scaling.scale, i, fields - i, false));
    }
    uint32_t count = 0;
    for (size_t row = 0; row < tile->rows; row++) {
        const void *obs = obs_of(&in, tile, row);
        things.starts[row] = count;
        for (size_t start = 0; start < in.inputs; start += 64 * fields) {
            uint64_t slots = held_slots(&in, obs, start, fields, is_small);
            if (things.slots) list_slots(slots, (uint32_t)(start / fields), things.slots + count);
            for (; slots; slots &= slots - 1, count++) {
                const size_t first = start + (size_t)__builtin_ctzll(slots) * fields;
                for (size_t i = 0; i < (is_small ? 1 : fields); i += PUF_LANES) {
                    const puf_f32 raw =
                        load_fields(obs, first + i, fields - i, !is_small && in.bytes);
                    const puf_f32 scaled = (raw - puf_load(offsets + i)) * puf_load(scales + i);
                    puf_store(row_of(things.rows, count) + i, puf_clamp(scaled, -clip, clip));
                }
            }
        }
    }
    things.starts[tile->rows] = count;
}

// All take the first slot's scaling. The slots in use are found first, since a store whose
// place depends on the last load would hold back the loads after it.
static void load_things(Inputs in, const Tile *tile, const PufLayer *set, bool is_picked,
                        float *to) {
    Things things = things_in(to, tile->rows, set);
    if (!is_picked) things.slots = NULL;
    const size_t fields = (size_t)set->matrices->inputs;
    if (fields <= PUF_LANES && !in.bytes) {
        load_things_as(in, tile, things, fields, true);
    } else {
        load_things_as(in, tile, things, fields, false);
    }
}

// Writes the gradient at the raw elements, into rows that are laid out as the observations.
static void store_gradient(Inputs in, const Tile *tile, Rows scaled, Rows delta, float *to) {
    for (size_t row = 0; row < tile->rows; row++) {
        float *own = to + tile->places[row] * (size_t)in.net->obs_size;
        for (size_t i = 0; i < in.inputs; i++) {
            const bool is_clipped = fabsf(row_of(scaled, row)[i]) >= in.net->obs_clip;
            own[i] = is_clipped ? 0 : row_of(delta, row)[i] * in.scaling.scale[i];
        }
    }
}

#endif
