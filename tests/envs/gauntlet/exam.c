// Questions, each shown as its answer's bits. An episode scores the share that are answered
// rightly. With `delayed` that is all paid at the end; with many `choices` it tests a wide action
// space.
#include <puffer/env.h>

typedef struct {
    int32_t questions, choices;
    bool delayed;
} Config;

typedef struct {
    int32_t asked, right, answer;
} State;

enum { BITS = 10 };

static const PufParam PARAMS[] = {PUF_INT(questions, 4, 1, 1000, "in an episode"),
                                  PUF_INT(choices, 4, 2, 1 << BITS, "for each"),
                                  PUF_BOOL(delayed, false, "marks come at the end"),
                                  {0}};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = BITS + 2;
    spec->action_sizes[0] = config->choices;
    return NULL;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)task;
    *state = (State){.answer = puf_rng_below(rng, config->choices)};
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    const bool right = action.discrete[0] == state->answer,
               last = ++state->asked == config->questions;
    state->right += right;
    state->answer = puf_rng_below(rng, config->choices);
    const int marks = config->delayed ? last * state->right : right;
    return (PufOutcome){(float)marks / (float)config->questions, last};
}

// It never shows how the earlier answers went.
static void observe(const Config *config, const State *state, void *row) {
    float *obs = row;
    for (int bit = 0; bit < BITS; bit++) obs[bit] = (float)(state->answer >> bit & 1);
    obs[BITS] = (float)state->asked;
    obs[BITS + 1] = (float)config->questions;
}

PUF_ENV(Config, State, .name = "exam", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe)
