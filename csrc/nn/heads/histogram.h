// A value as the mean of a softmax over bins, learned by cross-entropy with a Gaussian around its
// target (Farebrother et al., 2024). The bins lie as a sinh, so that one set serves any size.
// puffer/algorithms/sac/histogram.py has the same constants.
#ifndef PUFFER_NN_HEADS_HISTOGRAM_H
#define PUFFER_NN_HEADS_HISTOGRAM_H

#include "nn/lanes.h"

#define MIDDLE_BIN ((PUF_BINS - 1) / 2.f)
#define BIN_UNIT 8.f     // a bin's value is this times the sinh of its place from the middle,
#define BIN_GROWTH 6.f   // over this
#define TARGET_STD .75f  // in bins
#define LEAST_BIN_LOG (-40.f)

static void list_bin_values(float values[PUF_BINS]) {
    for (int first = 0; first < PUF_BINS; first += PUF_LANES) {
        const puf_f32 place = puf_to_float(puf_lane_numbers() + first) - MIDDLE_BIN;
        const puf_f32 rising = puf_exp(place / BIN_GROWTH);
        puf_store(values + first, BIN_UNIT / 2 * (rising - 1 / rising));
    }
}

// Turns logits into chances.
PUF_INLINE void normalize_bins(puf_f32 bins[PUF_BINS]) {
    puf_f32 largest = bins[0], total = {0};
    for (int i = 1; i < PUF_BINS; i++) largest = puf_max(largest, bins[i]);
    for (int i = 0; i < PUF_BINS; i++)
        total += bins[i] = puf_exp(puf_max(puf_splat(LEAST_BIN_LOG), bins[i] - largest));
    const puf_f32 share = 1 / total;
    for (int i = 0; i < PUF_BINS; i++) bins[i] *= share;
}

// Of logits that lie `stride` apart. Gives the mean.
static puf_f32 load_histogram(const float *logits, size_t stride, const float values[PUF_BINS],
                              puf_f32 chances[PUF_BINS]) {
    for (size_t i = 0; i < PUF_BINS; i++) chances[i] = puf_load(logits + i * stride);
    normalize_bins(chances);
    puf_f32 mean = {0};
    for (int i = 0; i < PUF_BINS; i++) mean += chances[i] * values[i];
    return mean;
}

// The sinh stretches a Gaussian's mean by one factor everywhere, so their mean is the target.
static void spread_target(puf_f32 target, puf_f32 chances[PUF_BINS]) {
    const float shrink = -TARGET_STD * TARGET_STD / (2 * BIN_GROWTH * BIN_GROWTH);
    const puf_f32 size =
        puf_min(puf_splat(1e6f), puf_abs(target) * puf_exp(puf_splat(shrink)) / BIN_UNIT);
    const puf_f32 away =
        puf_min(puf_splat(MIDDLE_BIN), BIN_GROWTH * puf_log(size + puf_sqrt(size * size + 1)));
    const puf_f32 centre = MIDDLE_BIN + puf_select(target < 0, -away, away);
    for (int i = 0; i < PUF_BINS; i++)
        chances[i] = (centre - (float)i) * (centre - (float)i) * (-.5f / (TARGET_STD * TARGET_STD));
    normalize_bins(chances);
}

// As PufKernels has it.
static void expect_bins(float *logits, size_t stride, size_t rows, float *means) {
    float values[PUF_BINS];
    list_bin_values(values);
    for (size_t row = 0; row < rows; row += PUF_LANES) {
        puf_f32 chances[PUF_BINS];
        const puf_f32 mean = load_histogram(logits + row, stride, values, chances);
        for (size_t i = 0; i < PUF_BINS; i++)
            puf_store(logits + i * stride + row, chances[i] * (values[i] - mean));
        puf_store(means + row, mean);
    }
}

#endif
