// Reducing gradients, and stepping with Adam (Kingma and Ba, 2015).
#ifndef PUFFER_NN_OPTIMIZERS_H
#define PUFFER_NN_OPTIMIZERS_H

#include "lanes.h"

static void add_floats(float *sum, const float *a, const float *b, size_t size) {
    for (size_t i = 0; i < size; i += PUF_LANES) {
        puf_store(sum + i, puf_load(a + i) + puf_load(b + i));
    }
}

static void add_table(const PufTable *table, float *sum, uint8_t *written, const float *other,
                      const uint8_t *others_written) {
    for (size_t row = 0; row < table->rows; row++) {
        if (!others_written[row]) continue;
        const puf_i32 is_kept = puf_splat_int(-written[row]);
        const size_t first = table->first + row * table->width;
        for (size_t i = first; i < first + table->width; i += PUF_LANES) {
            puf_store(sum + i, puf_where(is_kept, puf_load(sum + i)) + puf_load(other + i));
        }
        written[row] = true;
    }
}

static void blend_floats(float *restrict trailing, const float *restrict leading, float share,
                         size_t size) {
    for (size_t i = 0; i < size; i++) trailing[i] += share * (leading[i] - trailing[i]);
}

// Floats are summed a few hundred at a time, and those sums in double.
static double squared_norm(const float *values, size_t size) {
    double total = 0;
    size_t i = 0;
    while (i + PUF_LANES <= size) {
        puf_f32 sum = {0};
        for (int run = 0; run < 32 && i + PUF_LANES <= size; run++, i += PUF_LANES) {
            sum = puf_fma(puf_load(values + i), puf_load(values + i), sum);
        }
        total += puf_sum(sum);
    }
    for (; i < size; i++) total += (double)values[i] * values[i];
    return total;
}

static void adam(const PufTrained *trained, size_t first, size_t end, const PufStep *step) {
    const float beta1 = step->momentum, beta2 = step->beta2, eps = step->eps;
    const float scale = step->gradient_scale;
    const float rate = (float)(step->learning_rate / (1 - pow(beta1, (double)step->step)));
    const float unbias = (float)(1 / sqrt(1 - pow(beta2, (double)step->step)));
    float *restrict weights = trained->weights, *restrict momentum = trained->momentum;
    float *restrict variance = trained->variance;
    const float *restrict summed = trained->gradient;
    for (size_t i = first; i < end; i++) {
        const float gradient = scale * summed[i];
        momentum[i] = beta1 * momentum[i] + (1 - beta1) * gradient;
        variance[i] = beta2 * variance[i] + (1 - beta2) * gradient * gradient;
        weights[i] -= rate * momentum[i] / (sqrtf(variance[i]) * unbias + eps);
    }
}

#endif
