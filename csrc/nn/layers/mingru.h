// MinGRU (Feng et al., 2024) with a highway connection. matrices[0] gives the three gates:
//   state  += sigmoid(update) * (g(candidate) - state), g(x) = x + 1/2 if x >= 0 else sigmoid(x)
//   output  = input + sigmoid(highway) * (state - input)
#ifndef PUFFER_NN_LAYERS_MINGRU_H
#define PUFFER_NN_LAYERS_MINGRU_H

#include "nn/matrix.h"

// What a row keeps: the gates, then their activations, then their gradients.
typedef struct {
    float *candidate, *update, *highway;
    float *previous;  // the state that the step began with
} MinGruRow;

PUF_INLINE MinGruRow mingru_row(const LayerPass *pass, size_t row, size_t width) {
    float *kept = row_of(pass->kept, row);
    return (MinGruRow){kept, kept + width, kept + 2 * width, kept + 3 * width};
}

static void mingru_forward(const LayerPass *pass) {
    const size_t width = padded(pass->layer->outputs);
    const Product gates =
        forward_product(pass, pass->layer->matrices, pass->rows, pass->in, pass->kept);
    multiply(&gates);
    for (size_t row = 0; row < pass->rows; row++) {
        const MinGruRow cell = mingru_row(pass, row, width);
        const float *in = row_of(pass->in, row);
        float *out = row_of(pass->out, row), *state = pass->scratch;
        load_state(pass, row, 0, pass->tile->fresh[row], cell.previous);
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 raw = puf_load(cell.candidate + i);
            const puf_f32 previous = puf_load(cell.previous + i);
            const puf_f32 target = puf_select(raw >= 0, raw + .5f, puf_sigmoid(raw));
            const puf_f32 rate = puf_sigmoid(puf_load(cell.update + i));
            const puf_f32 blend = puf_sigmoid(puf_load(cell.highway + i));
            const puf_f32 next = puf_fma(rate, target - previous, previous);
            const puf_f32 input = puf_load(in + i);
            puf_store(cell.candidate + i, target);
            puf_store(cell.update + i, rate);
            puf_store(cell.highway + i, blend);
            puf_store(state + i, next);
            puf_store(out + i, puf_fma(blend, next - input, input));
        }
        clear_padding(out, pass->layer->outputs);
        store_state(pass, row, 0, false, state);
    }
}

static void mingru_backward(const LayerPass *pass) {
    const size_t width = padded(pass->layer->outputs);
    for (size_t row = pass->rows; row-- > 0;) {
        const MinGruRow cell = mingru_row(pass, row, width);
        const float *in = row_of(pass->in, row), *delta = row_of(pass->delta, row);
        float *in_delta = row_of(pass->in_delta, row), *state_delta = pass->scratch;
        load_state(pass, row, 0, false, state_delta);
        for (size_t i = 0; i < width; i += PUF_LANES) {
            const puf_f32 target = puf_load(cell.candidate + i), rate = puf_load(cell.update + i);
            const puf_f32 blend = puf_load(cell.highway + i);
            const puf_f32 previous = puf_load(cell.previous + i);
            const puf_f32 gap = target - previous, out = puf_load(delta + i);
            const puf_f32 next = puf_fma(rate, gap, previous);
            const puf_f32 total = puf_fma(out, blend, puf_load(state_delta + i));
            const puf_f32 slope = puf_select(target >= .5f, puf_splat(1), target * (1 - target));
            puf_store(cell.candidate + i, total * rate * slope);
            puf_store(cell.update + i, total * gap * rate * (1 - rate));
            puf_store(cell.highway + i, out * (next - puf_load(in + i)) * blend * (1 - blend));
            puf_store(in_delta + i, out * (1 - blend));
            puf_store(state_delta + i, total * (1 - rate));
        }
        store_state(pass, row, 0, pass->tile->fresh[row], state_delta);
    }
    add_matrix_gradient(pass, pass->layer->matrices, pass->in, pass->kept);
    Product through_gates =
        backward_product(pass, pass->layer->matrices, pass->rows, pass->kept, pass->in_delta);
    through_gates.adds = true;
    multiply(&through_gates);
}

static const LayerKind MINGRU_KIND = {mingru_forward, mingru_backward, .kept_widths = 4,
                                      .multiplies = true};

#endif
