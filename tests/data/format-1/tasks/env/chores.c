// Episodes of 1 to 3 steps. The perf of a task is `even` or `odd` by its seed, or 0 for every task
// during each env's first `slump` steps. A level is a line of text, and its perf is its length /
// 100.
#include <puffer/env.h>

typedef struct {
    float even, odd;
    int32_t slump, size;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(even, 0.5, 0, 1, ""),
    PUF_FLOAT(odd, 0.5, 0, 1, ""),
    PUF_INT(slump, 0, 0, 1e9, ""),
    PUF_PARAM(PUF_PARAM_EXTENT, size, 2, 1, 99, "the longest line"),
    {0},
};

typedef struct {
    int32_t left, lifetime;
    float perf;
} Chore;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = config->size;
    spec->action_sizes[0] = 2;
    return NULL;
}

static void reset(const Config *config, Chore *chore, PufRng *rng, const PufTask *task) {
    chore->left = 1 + puf_rng_below(rng, 3);
    chore->perf = task && task->seed % 2 ? config->odd : config->even;
    if (task && task->level) chore->perf = (float)task->level[task->level_size - 1] / 100;
}

static PufOutcome step(const Config *config, Chore *chore, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    chore->lifetime++;
    return (PufOutcome){(float)*action.discrete, --chore->left == 0};
}

static void observe(const Config *config, const Chore *chore, void *obs) {
    for (int i = 0; i < config->size; i++) ((float *)obs)[i] = i ? chore->perf : (float)chore->left;
}

static void report(const Config *config, const Chore *chore, const PufEpisode *episode,
                   PufReport *report) {
    (void)episode;
    report->score = report->perf = chore->lifetime > config->slump ? chore->perf : 0;
}

static bool read_level(PufLevelReader *reader) {
    for (; reader->text < reader->end && *reader->text == '\n'; reader->text++) reader->line++;
    if (reader->text == reader->end) return false;
    const char *end = memchr(reader->text, '\n', (size_t)(reader->end - reader->text));
    reader->level_line = reader->line;
    reader->level[0] = (uint8_t)(reader->extent = (int32_t)(end - reader->text));
    reader->size = 1;
    if (*reader->text == '!') reader->error = "too loud";
    reader->text = end;
    return !reader->error;
}

PUF_ENV(Config, Chore, .name = "chores", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe, .report = report, .read_level = read_level)
