// An input layer: from `width` elements of each raw observation, starting at `first`, to what its
// readers take: dense rows, pictures or ids.
#ifndef PUFFER_NN_INPUTS_H
#define PUFFER_NN_INPUTS_H

#include "tile.h"

typedef struct {
    const PufNetwork *net;
    PufScaling scaling;  // these two start at the input's first element
    const char *obs;
    size_t inputs;
    float *scratch;  // [widest]
} Inputs;

static Inputs inputs_of(const PufNetwork *net, const float *weights, const PufLayer *input,
                        const char *obs, float *scratch) {
    const PufScaling all = puf_scaling(net, weights);
    const size_t at = (size_t)input->first;
    const PufScaling own = {all.offset + at, all.scale + at, all.usual + at, all.usual_bytes + at};
    obs += at * (net->obs_type == PUF_UINT8 ? 1 : sizeof(float));
    return (Inputs){net, own, obs, (size_t)input->width, scratch};
}

PUF_INLINE const void *obs_of(const Inputs *in, const Tile *tile, size_t row) {
    return in->obs + tile->places[row] * puf_obs_bytes(in->net);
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
    if (in->net->obs_type == PUF_UINT8) {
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
    const size_t rows = tile->rows, size = (size_t)in->net->obs_size, inputs = in->inputs;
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
    if (in.inputs < PUF_LANES && in.net->obs_type == PUF_FLOAT32) {
        load_short_rows(&in, tile, to);
        return;
    }
    for (size_t row = 0; row < tile->rows; row++) load_row(&in, tile, row, row_of(to, row));
}

// Channels come last. What lies beyond the input's elements is 0.
static void load_pictures(Inputs in, const Tile *tile, const PufLayer *conv, Rows to) {
    const size_t channels = (size_t)conv->channels, pixels = (size_t)(conv->height * conv->width);
    const size_t size = pixels * channels;
    for (size_t row = 0; row < tile->rows; row++) {
        float *picture = row_of(to, row), *scaled = in.net->channels_first ? in.scratch : picture;
        load_row(&in, tile, row, scaled);
        memset(scaled + in.inputs, 0, (size - in.inputs) * sizeof *scaled);
        for (size_t c = 0; scaled != picture && c < channels; c++) {
            for (size_t i = 0; i < pixels; i++) picture[i * channels + c] = scaled[c * pixels + i];
        }
    }
}

// Rows of the table, as floats. Ids are never scaled; one out of range becomes the nearest.
static void load_ids(Inputs in, const Tile *tile, const PufLayer *embedding, Rows to) {
    const float first = (float)embedding->first, last = (float)(embedding->matrices[0].inputs - 1);
    for (size_t row = 0; row < tile->rows; row++) {
        const void *obs = obs_of(&in, tile, row);
        const bool bytes = in.net->obs_type == PUF_UINT8;
        for (size_t i = 0; i < in.inputs; i++) {
            const float id = raw_at(obs, i, bytes) - first;
            row_of(to, row)[i] = id > last ? last : id > 0 ? id : 0;
        }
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
