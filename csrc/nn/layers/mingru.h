// The elementwise part of a MinGRU layer (Feng et al., 2024) with a highway connection:
//   state  += sigmoid(update) * (g(candidate) - state), g(x) = x + 1/2 if x >= 0 else sigmoid(x)
//   output  = input + sigmoid(highway) * (state - input)
#ifndef PUFFER_NN_MINGRU_H
#define PUFFER_NN_MINGRU_H

#include "nn/lanes.h"

// One group's view of a layer. Each array is [size], but `gates`.
typedef struct {
    size_t size;
    const puf_f32 *input;
    puf_f32 *gates;     // [3][size] candidate, update, highway
    puf_f32 *previous;  // the state that the step began with
    puf_i32 active;     // elsewhere the state stays as it is
    puf_i32 continues;  // elsewhere it is cleared after the step
} Cell;

// Replaces the gates by their activations.
static void cell_forward(Cell cell, puf_f32 *state, puf_f32 *output) {
    puf_f32 *candidate = cell.gates, *update = candidate + cell.size, *highway = update + cell.size;
    for (size_t i = 0; i < cell.size; i++) {
        const puf_f32 raw = candidate[i], previous = state[i];
        const puf_f32 target = puf_select(raw >= 0, raw + .5f, puf_sigmoid(raw));
        const puf_f32 rate = puf_where(cell.active, puf_sigmoid(update[i]));
        const puf_f32 blend = puf_sigmoid(highway[i]);
        const puf_f32 next = puf_fma(rate, target - previous, previous);
        candidate[i] = target;
        update[i] = rate;
        highway[i] = blend;
        cell.previous[i] = previous;
        output[i] = puf_fma(blend, next - cell.input[i], cell.input[i]);
        state[i] = puf_where(cell.continues, next);
    }
}

// Replaces the gates by their gradients. `delta` comes in as the output's gradient and leaves as
// the highway's share of the input's; `state_delta` moves one step back in time.
static void cell_backward(Cell cell, puf_f32 *state_delta, puf_f32 *delta) {
    puf_f32 *candidate = cell.gates, *update = candidate + cell.size, *highway = update + cell.size;
    for (size_t i = 0; i < cell.size; i++) {
        const puf_f32 target = candidate[i], rate = update[i], blend = highway[i];
        const puf_f32 gap = target - cell.previous[i], out = delta[i];
        const puf_f32 next = puf_fma(rate, gap, cell.previous[i]);
        const puf_f32 total = puf_fma(out, blend, puf_where(cell.continues, state_delta[i]));
        candidate[i] =
            total * rate * puf_select(target >= .5f, puf_splat(1), target * (1 - target));
        update[i] = total * gap * rate * (1 - rate);
        highway[i] = out * (next - cell.input[i]) * blend * (1 - blend);
        delta[i] = out * (1 - blend);
        state_delta[i] = total * (1 - rate);
    }
}

#endif
