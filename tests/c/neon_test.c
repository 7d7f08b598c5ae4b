// Built for aarch64 and run there, or under qemu. The NEON kernels must give the baseline's
// gradient, and the same Muon step; through SIMDe, both sets also meet the float64 oracle.
#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "descent/terms.h"
#include "nn/kernels.h"
#include "system/system.h"

// Multiples of 8, so that nothing is padded; and not of 16, so that products have narrow edges.
enum { OBS = 24, WIDTH = 72, ACTIONS = 5, HORIZON = 3, ROWS = 48, STEPS = HORIZON * ROWS };
enum { FLOATS = 1 << 15, STRIPS = STEPS / PUF_STRIP_ROWS, BIASES = 14000, PARAMETERS = 14400 };

static float *random_floats(size_t count, float scale) {
    float *values = puf_allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = scale * (float)(2 * drand48() - 1);
    return values;
}

static PufLayer layer(int source, PufLayerKind kind, PufActivation activation, int inputs,
                      int outputs, int64_t weights, int64_t bias) {
    return (PufLayer){
        .kind = kind,
        .activation = activation,
        .sources = {source, -1},
        .serves = PUF_ACTOR | PUF_CRITIC,
        .has_gradient = kind != PUF_INPUT,
        .outputs = outputs,
        .width = outputs,
        .matrices = {{.inputs = inputs, .outputs = outputs, .weights = weights, .bias = bias}}};
}

// Gives the weights after a step, followed by the gradient.
static float *learn(const PufKernels *kernels) {
    srand48(1);
    PufLayer layers[] = {
        layer(-1, PUF_INPUT, PUF_IDENTITY, 0, OBS, -1, -1),
        layer(0, PUF_LINEAR, PUF_RELU, OBS, WIDTH, 0, BIASES),
        layer(1, PUF_LINEAR, PUF_TANH, WIDTH, WIDTH, 2048, BIASES + 80),
        layer(2, PUF_OUTPUT, PUF_IDENTITY, WIDTH, ACTIONS + 1, 8192, BIASES + 160)};
    PufNetwork net = {
        .obs_size = OBS,
        .obs_bytes = OBS * sizeof(float),
        .obs_clip = 10,
        .outputs = ACTIONS + 1,
        .actor = {.dims = 1, .sizes = {ACTIONS}, .outputs = ACTIONS, .logits = ACTIONS},
        .layers = layers,
        .layer_count = 4,
        .parameters = PARAMETERS};
    kernels->lay_out(&net);
    float *weights = random_floats(2 * FLOATS, 0.3f), *gradient = weights + FLOATS;
    float *transposed = random_floats(net.transposed_floats, 0);
    memset(gradient, 0, FLOATS * sizeof *gradient);
    for (int i = 0; i < OBS; i++) weights[PARAMETERS + OBS + i] = 1;  // the observations' scale
    kernels->update_copies(&net, weights, transposed, (PufShare){0, 1});

    uint8_t active[STEPS + ROWS];
    int32_t actions[STEPS], pieces[STRIPS];
    float log_probs[STEPS];
    for (int i = 0; i < STEPS + ROWS; i++) active[i] = i % 11 != 0;
    for (int i = 0; i < STEPS; i++) actions[i] = i % ACTIONS, log_probs[i] = -1.6f;
    for (int i = 0; i < STRIPS; i++) pieces[i] = i;
    const PufSource source = {.steps = HORIZON,
                              .rows = ROWS,
                              .observations = HORIZON + 1,
                              .obs = (char *)random_floats((STEPS + ROWS) * OBS, 1),
                              .active = active};
    const float *values = random_floats(STEPS + ROWS, 1), *advantages = random_floats(STEPS, 1);
    const PufLoss ppo = {.kind = kernels->find_loss("ppo"),
                         .first_sum = 1,
                         .heads = {{0, ACTIONS}, {ACTIONS, 1}},
                         .arrays = {actions, log_probs, values, advantages},
                         .numbers = {0, 1, 0.2f, INFINITY, 0.5f, 0.01f}};
    const PufTerm term = {.source = source, .losses = {ppo}, .loss_count = 1};
    kernels->gradient(&(PufShard){&net, weights, transposed, &term, pieces, STRIPS, 0, true, false,
                                  gradient, NULL},
                      puf_allocate(kernels->workspace_bytes(&net, HORIZON)));

    const PufMuonBlock block = {
        0, OBS, 0, PUF_PANEL_WIDTH, PUF_PANEL_WIDTH, OBS * PUF_PANEL_WIDTH, 1, 0.03f / OBS};
    const PufTrained trained = {weights, random_floats(FLOATS, 0), NULL, gradient};
    kernels->muon(&trained, &block, &(PufStep){1, 0.9f, 0, 0, 1, 1},
                  puf_allocate(kernels->muon_workspace_bytes(&block)));
    return weights;
}

extern const PufKernels puf_kernels_baseline, puf_kernels_neon;

int main(void) {
    puf_enter_float_mode();
    const float *expected = learn(&puf_kernels_baseline), *found = learn(&puf_kernels_neon);
    int rounded_otherwise = 0;
    for (int i = 0; i < 2 * FLOATS; i++) {
        assert(fabsf(found[i] - expected[i]) <= 1e-4f * (1 + fabsf(expected[i])));
        rounded_otherwise += found[i] != expected[i];
    }
    assert(rounded_otherwise > 1000);  // so the multiply-adds are fused
    puts("neon_test passed");
}
