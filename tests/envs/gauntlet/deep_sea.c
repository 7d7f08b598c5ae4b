// Deep Sea (Osband et al., 2020). Each step sinks one row, and moves left or right; which action
// goes right differs from cell to cell. Right costs a little, and only the far corner pays. So
// chance finds it once in 2^size episodes.
#include <puffer/env.h>

typedef struct {
    int32_t size;
} Config;

typedef struct {
    int32_t row, column;
} State;

static const PufParam PARAMS[] = {PUF_INT(size, 20, 2, 100, "rows, and columns"), {0}};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = spec->obs_shape[1] = config->size;
    spec->action_sizes[0] = 2;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->low = 0, info->high = 1;
}

static void reset(const Config *config, State *state, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *state = (State){0};
}

static PufOutcome step(const Config *config, State *state, PufRng *rng, PufAction action) {
    (void)rng;
    const int cell = state->row * config->size + state->column;
    const bool right = action.discrete[0] == (int)(puf_mix64((uint64_t)cell + 1) & 1);
    const bool is_there = right && state->column == config->size - 1;
    if (right ? !is_there : state->column > 0) state->column += right ? 1 : -1;
    const float cost = right ? .01f / (float)config->size : 0;
    return (PufOutcome){is_there - cost, ++state->row == config->size};
}

static void observe(const Config *config, const State *state, void *obs) {
    float *grid = memset(obs, 0, (size_t)(config->size * config->size) * sizeof(float));
    if (state->row < config->size) grid[state->row * config->size + state->column] = 1;
}

PUF_ENV(Config, State, .name = "deep_sea", .params = PARAMS, .describe = describe,
        .describe_obs = describe_obs, .reset = reset, .step = step, .observe = observe)
