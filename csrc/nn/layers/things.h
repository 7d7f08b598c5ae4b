// Layers among a set's things. One whose `set` is not 0 has a row for each thing that the tile
// holds, so linear layers, joins and sums serve things too. These three lead there and back, and
// from one set to another. Their passes have the tile's own rows.
#ifndef PUFFER_NN_LAYERS_THINGS_H
#define PUFFER_NN_LAYERS_THINGS_H

#include "nn/layers/set.h"
#include "nn/layers/sum.h"

enum { NEAR_POINTS = 16 };  // as in layers.py, like the next
#define ATTENTION_GAIN 4.f

// Each of the tile's rows has the layer's rows from its start to the next.
PUF_INLINE const uint32_t *starts_of(const LayerPass *pass, const PufLayer *layer) {
    return features_of(pass, &pass->net->layers[layer->set]).things.starts;
}

// ---- Things: the features that a set gave each before it pooled them

static void things_forward(const LayerPass *pass) {
    const SetFeatures set = features_of(pass, pass->source);
    for (size_t thing = 0; thing < set.count; thing++) {
        memcpy(row_of(pass->out, thing), row_of(set.second, thing), set.width * sizeof(float));
    }
}

static void things_backward(const LayerPass *pass) {
    const SetFeatures set = start_readers_delta(pass);
    add_rows(set.readers_delta, pass->delta, set.count, set.width);
}

static const LayerKind THINGS_KIND = {things_forward, things_backward, .groups_things = true};

// ---- Near: a source's row is some points in as many planes, as [2][NEAR_POINTS]. In each plane,
// a thing of the first gets 1 / (1 + d^2) for the nearest thing of the second, or 0 without any.
// It keeps [3][NEAR_POINTS]: the slopes in its own point, and the nearest's number in its row.

static void near_forward(const LayerPass *pass) {
    if (!pass->is_second_source) return;
    const uint32_t *starts = starts_of(pass, pass->layer), *others = starts_of(pass, pass->source);
    for (size_t row = 0; row < pass->rows; row++) {
        for (size_t thing = starts[row]; thing < starts[row + 1]; thing++) {
            UNROLLED for (size_t i = 0; i < NEAR_POINTS; i += PUF_LANES) {
                const float *own = row_of(pass->beside, thing) + i;
                const puf_f32 own_x = puf_load(own), own_y = puf_load(own + NEAR_POINTS);
                puf_f32 least = puf_splat(INFINITY), dx = {0}, dy = {0}, nearest = {0};
                for (size_t other = others[row]; other < others[row + 1]; other++) {
                    const float *point = row_of(pass->in, other) + i;
                    const puf_f32 x = own_x - puf_load(point),
                                  y = own_y - puf_load(point + NEAR_POINTS), square = x * x + y * y;
                    const puf_i32 is_nearer = square < least;
                    least = puf_select(is_nearer, square, least);
                    dx = puf_select(is_nearer, x, dx), dy = puf_select(is_nearer, y, dy);
                    nearest =
                        puf_select(is_nearer, puf_splat((float)(other - others[row])), nearest);
                }
                const puf_f32 near = 1 / (1 + least), slope = -2 * near * near;
                float *kept = row_of(pass->kept, thing) + i;
                puf_store(row_of(pass->out, thing) + i, near);
                puf_store(kept, slope * dx), puf_store(kept + NEAR_POINTS, slope * dy);
                puf_store(kept + 2 * NEAR_POINTS, nearest);
            }
        }
    }
}

static void near_backward(const LayerPass *pass) {
    const uint32_t *starts = starts_of(pass, pass->layer), *others = starts_of(pass, pass->source);
    memset(pass->in_delta.at, 0, others[pass->rows] * pass->in_delta.stride * sizeof(float));
    for (size_t row = 0; row < pass->rows; row++) {
        for (size_t thing = starts[row]; thing < starts[row + 1]; thing++) {
            UNROLLED for (size_t i = 0; i < NEAR_POINTS; i += PUF_LANES) {
                const float *kept = row_of(pass->kept, thing) + i;
                const puf_f32 delta = puf_load(row_of(pass->delta, thing) + i);
                const puf_f32 x = delta * puf_load(kept), y = delta * puf_load(kept + NEAR_POINTS);
                if (!pass->is_second_source) {
                    float *own = row_of(pass->in_delta, thing) + i;
                    puf_store(own, x), puf_store(own + NEAR_POINTS, y);
                    continue;
                }
                const puf_f32 nearest = puf_load(kept + 2 * NEAR_POINTS);
                for (size_t other = others[row]; other < others[row + 1]; other++) {
                    const puf_i32 is_it = nearest == (float)(other - others[row]);
                    float *point = row_of(pass->in_delta, other) + i;
                    add_to(point, puf_where(is_it, -x));
                    add_to(point + NEAR_POINTS, puf_where(is_it, -y));
                }
            }
        }
    }
}

static const LayerKind NEAR_KIND = {near_forward, near_backward, .kept_widths = 3,
                                    .groups_things = true};

// ---- Attend: the first source has things' features, none below 0, and the second a score for
// each. The output is each feature's maximum, and then its mean under the scores' softmax, each
// padded; with no things, both are 0. The scores are overwritten by their shares.

static void softmax_things(Rows scores, size_t first, size_t end) {
    float most = -INFINITY, total = 0;
    for (size_t thing = first; thing < end; thing++) {
        most = *row_of(scores, thing) > most ? *row_of(scores, thing) : most;
    }
    for (size_t thing = first; thing < end; thing++) {
        const puf_f32 below = puf_splat(ATTENTION_GAIN * (*row_of(scores, thing) - most));
        total += *row_of(scores, thing) = puf_exp(puf_max(puf_splat(-80), below))[0];
    }
    for (size_t thing = first; thing < end; thing++) *row_of(scores, thing) /= total;
}

static void attend_forward(const LayerPass *pass) {
    if (!pass->is_second_source) return;
    const uint32_t *starts = starts_of(pass, pass->source);
    const size_t width = (size_t)pass->layer->outputs / 2;
    for (size_t row = 0; row < pass->rows; row++) {
        softmax_things(pass->in, starts[row], starts[row + 1]);
        float *out = row_of(pass->out, row);
        for (size_t i = 0; i < width; i += PUF_LANES) {
            puf_f32 most = {0}, mean = {0};
            for (size_t thing = starts[row]; thing < starts[row + 1]; thing++) {
                const puf_f32 feature = puf_load(row_of(pass->beside, thing) + i);
                most = puf_max(most, feature), mean += *row_of(pass->in, thing) * feature;
            }
            puf_store(out + i, most), puf_store(out + width + i, mean);
        }
    }
}

// A maximum's gradient goes to the first thing that holds it.
static void features_backward(const LayerPass *pass, size_t row, size_t first, size_t end) {
    const size_t width = (size_t)pass->layer->outputs / 2;
    const float *delta = row_of(pass->delta, row);
    for (size_t i = 0; i < width; i += PUF_LANES) {
        const puf_f32 most = puf_load(row_of(pass->out, row) + i);
        const puf_f32 to_mean = puf_load(delta + width + i);
        puf_f32 to_most = puf_load(delta + i);
        for (size_t thing = first; thing < end; thing++) {
            const puf_f32 taken = puf_where(puf_load(row_of(pass->in, thing) + i) == most, to_most);
            const float share = *row_of(pass->beside, thing);
            puf_store(row_of(pass->in_delta, thing) + i, share * to_mean + taken);
            to_most -= taken;
        }
    }
}

// A sharp softmax leaves the mean close to one thing's features, and their difference would lose
// its digits. So the mean of the things' pulls, which is 0 but for that rounding, is taken off.
static void scores_backward(const LayerPass *pass, size_t row, size_t first, size_t end) {
    const size_t width = (size_t)pass->layer->outputs / 2;
    const float *mean = row_of(pass->out, row) + width, *delta = row_of(pass->delta, row) + width;
    float usual = 0;
    for (size_t thing = first; thing < end; thing++) {
        const float *features = row_of(pass->beside, thing);
        puf_f32 sum = {0};
        for (size_t i = 0; i < width; i += PUF_LANES) {
            sum += puf_load(delta + i) * (puf_load(features + i) - puf_load(mean + i));
        }
        float *pull = memset(row_of(pass->in_delta, thing), 0, PUF_WIDTH_UNIT * sizeof(float));
        usual += *row_of(pass->in, thing) * (*pull = puf_sum(sum));
    }
    for (size_t thing = first; thing < end; thing++) {
        float *pull = row_of(pass->in_delta, thing);
        *pull = ATTENTION_GAIN * *row_of(pass->in, thing) * (*pull - usual);
    }
}

static void attend_backward(const LayerPass *pass) {
    const uint32_t *starts = starts_of(pass, pass->source);
    for (size_t row = 0; row < pass->rows; row++) {
        (pass->is_second_source ? scores_backward : features_backward)(pass, row, starts[row],
                                                                       starts[row + 1]);
    }
}

static const LayerKind ATTEND_KIND = {attend_forward, attend_backward, .groups_things = true};

#endif
