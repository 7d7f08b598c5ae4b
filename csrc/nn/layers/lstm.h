// LSTM, as torch's LSTMCell. matrices[0] takes the inputs to the four gates, for a whole tile at
// once. matrices[1] adds the last output's share, a step at a time. The state is that output, then
// the cell.
#ifndef PUFFER_NN_LAYERS_LSTM_H
#define PUFFER_NN_LAYERS_LSTM_H

#include "nn/activations.h"
#include "nn/matrix.h"

// What a row keeps. The gates become their activations, and then their gradients.
enum {
    LSTM_INPUT,
    LSTM_FORGET,
    LSTM_CANDIDATE,
    LSTM_OUTPUT,
    LSTM_LAST_OUT,
    LSTM_LAST_CELL,
    LSTM_SQUASHED,
    LSTM_PARTS
};

PUF_INLINE bool begins_step(const Tile *tile, size_t row) {
    return row == 0 || row == tile->rows || tile->slots[row] <= tile->slots[row - 1];
}

static void lstm_cell_forward(float *kept, size_t width, float *cell, float *out) {
    for (size_t i = 0; i < width; i += PUF_LANES) {
        float *at = kept + i;
        const puf_f32 input = puf_sigmoid(puf_load(at + LSTM_INPUT * width));
        const puf_f32 forget = puf_sigmoid(puf_load(at + LSTM_FORGET * width));
        const puf_f32 candidate = tanh_of(puf_load(at + LSTM_CANDIDATE * width));
        puf_store(at + LSTM_INPUT * width, input);
        puf_store(at + LSTM_FORGET * width, forget);
        puf_store(at + LSTM_CANDIDATE * width, candidate);
        puf_store(cell + i,
                  puf_fma(forget, puf_load(at + LSTM_LAST_CELL * width), input * candidate));
    }
    // A loop of its own, so that its long chains overlap.
    for (size_t i = 0; i < width; i += PUF_LANES) {
        const puf_f32 output = puf_sigmoid(puf_load(kept + LSTM_OUTPUT * width + i));
        const puf_f32 squashed = tanh_of(puf_load(cell + i));
        puf_store(kept + LSTM_OUTPUT * width + i, output);
        puf_store(kept + LSTM_SQUASHED * width + i, squashed);
        puf_store(out + i, output * squashed);
    }
}

static void lstm_forward(const LayerPass *pass) {
    const PufMatrix *matrices = pass->layer->matrices;
    const size_t width = padded(pass->layer->outputs);
    const Product from_inputs = forward_product(pass, matrices, pass->rows, pass->in, pass->kept);
    multiply(&from_inputs);
    for (size_t first = 0, end = 0; first < pass->rows; first = end) {
        do {
            float *kept = row_of(pass->kept, end);
            load_state(pass, end, 0, pass->tile->fresh[end], kept + LSTM_LAST_OUT * width);
            load_state(pass, end, 1, pass->tile->fresh[end], kept + LSTM_LAST_CELL * width);
        } while (!begins_step(pass->tile, ++end));
        const Rows gates = from_row(pass->kept, first);
        const Rows last = from_column(gates, LSTM_LAST_OUT * width);
        Product from_state = forward_product(pass, &matrices[1], end - first, last, gates);
        from_state.adds = true;
        multiply(&from_state);
        for (size_t row = first; row < end; row++) {
            lstm_cell_forward(row_of(pass->kept, row), width, pass->scratch,
                              row_of(pass->out, row));
            store_state(pass, row, 0, false, row_of(pass->out, row));
            store_state(pass, row, 1, false, pass->scratch);
        }
    }
}

// `later_out` and `cell_delta` come from the next step; `cell_delta` leaves for the one before.
static void lstm_cell_backward(float *kept, size_t width, const float *delta,
                               const float *later_out, float *cell_delta) {
    for (size_t i = 0; i < width; i += PUF_LANES) {
        float *at = kept + i;
        const puf_f32 input = puf_load(at + LSTM_INPUT * width);
        const puf_f32 forget = puf_load(at + LSTM_FORGET * width);
        const puf_f32 candidate = puf_load(at + LSTM_CANDIDATE * width);
        const puf_f32 output = puf_load(at + LSTM_OUTPUT * width);
        const puf_f32 squashed = puf_load(at + LSTM_SQUASHED * width);
        const puf_f32 out = puf_load(delta + i) + puf_load(later_out + i);
        const puf_f32 cell =
            puf_fma(out * output, 1 - squashed * squashed, puf_load(cell_delta + i));
        const puf_f32 last_cell = puf_load(at + LSTM_LAST_CELL * width);
        puf_store(at + LSTM_INPUT * width, cell * candidate * input * (1 - input));
        puf_store(at + LSTM_FORGET * width, cell * last_cell * forget * (1 - forget));
        puf_store(at + LSTM_CANDIDATE * width, cell * input * (1 - candidate * candidate));
        puf_store(at + LSTM_OUTPUT * width, out * squashed * output * (1 - output));
        puf_store(cell_delta + i, cell * forget);
    }
}

static void lstm_backward(const LayerPass *pass) {
    const PufMatrix *matrices = pass->layer->matrices;
    const size_t width = padded(pass->layer->outputs);
    float *later_out = pass->scratch, *cell_delta = pass->scratch + width;
    for (size_t end = pass->rows, first = end; end > 0; end = first) {
        do {
            first--;
            load_state(pass, first, 0, false, later_out);
            load_state(pass, first, 1, false, cell_delta);
            lstm_cell_backward(row_of(pass->kept, first), width, row_of(pass->delta, first),
                               later_out, cell_delta);
            store_state(pass, first, 1, pass->tile->fresh[first], cell_delta);
        } while (!begins_step(pass->tile, first));
        const Product to_state =
            backward_product(pass, &matrices[1], end - first, from_row(pass->kept, first),
                             from_row(pass->delta, first));
        multiply(&to_state);
        for (size_t row = first; row < end; row++) {
            store_state(pass, row, 0, pass->tile->fresh[row], row_of(pass->delta, row));
        }
    }
    add_matrix_gradient(pass, &matrices[0], pass->in, pass->kept);
    add_matrix_gradient(pass, &matrices[1], from_column(pass->kept, LSTM_LAST_OUT * width),
                        pass->kept);
    const Product to_inputs =
        backward_product(pass, matrices, pass->rows, pass->kept, pass->in_delta);
    multiply(&to_inputs);
}

static const LayerKind LSTM_KIND = {lstm_forward, lstm_backward, .kept_widths = LSTM_PARTS,
                                    .multiplies = true};

#endif
