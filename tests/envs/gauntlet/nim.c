// Masked: take from one of three heaps, against a perfect player. Whoever takes the last wins.
#include <puffer/env.h>

enum { HEAPS = 3, MOST = 5 };

typedef struct {
    char unused;
} Config;

typedef struct {
    int32_t heaps[HEAPS];
} State;

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = spec->action_sizes[0] = HEAPS * MOST;
    spec->max_steps = HEAPS * MOST;
    return NULL;
}

static int imbalance(const State *state) {
    return state->heaps[0] ^ state->heaps[1] ^ state->heaps[2];
}

static bool is_empty(const State *state) {
    return !(state->heaps[0] | state->heaps[1] | state->heaps[2]);
}

// The first player can always win.
static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    do {
        for (int i = 0; i < HEAPS; i++) state->heaps[i] = 1 + puf_rng_below(rng, MOST);
    } while (!imbalance(state));
}

// An action is a heap, and how many to leave in it.
static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)config;
    int32_t *heap = &state->heaps[action.discrete[0] / MOST];
    if (action.discrete[0] % MOST >= *heap) return (PufOutcome){0};
    *heap = action.discrete[0] % MOST;
    if (is_empty(state)) return (PufOutcome){1, true};
    const int odd = imbalance(state);
    do {
        heap = &state->heaps[puf_rng_below(rng, HEAPS)];
    } while (odd ? (*heap ^ odd) > *heap : !*heap);
    *heap = odd ? *heap ^ odd : puf_rng_below(rng, *heap);
    return (PufOutcome){0, is_empty(state)};
}

static void mask(const Config *config, const State *state, uint8_t *allowed) {
    (void)config;
    for (int i = 0; i < HEAPS * MOST; i++) allowed[i] = i % MOST < state->heaps[i / MOST];
}

static void observe(const Config *config, const State *state, void *obs) {
    (void)config;
    for (int i = 0; i < HEAPS * MOST; i++)
        ((float *)obs)[i] = i % MOST + 1 == state->heaps[i / MOST];
}

PUF_ENV(Config, State, .name = "nim", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .mask = mask)
