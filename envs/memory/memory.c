// See a cue, wait, then name it. Without memory the expected return is 0.
#include <puffer/env.h>

typedef struct {
    int32_t length;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(length, 8, 1, 1000000, "steps in an episode; only the first shows the cue"),
    {0},
};

typedef struct {
    int32_t cue, step;
} Trial;

enum { FIRST_CUE, SECOND_CUE, ELAPSED, OBSERVATIONS };

// Either steps along the corridor, and the last one opens that door.
static const PufControl CONTROLS[] = {{"Orange door", "o ArrowUp", 0, 0, 1, .5f},
                                      {"Blue door", "b ArrowDown", 0, .5f, 1, 1}};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = OBSERVATIONS;
    spec->action_sizes[0] = 2;
    spec->controls = CONTROLS;
    spec->rules =
        "Remember the colour on the left. Every move is a step, and the last must choose the door "
        "of that colour.";
    spec->max_steps = config->length;
    spec->frame_width = 480;
    spec->frame_height = 240;
    spec->frame_rate = 5;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->low = 0;
    info->high = 1;
}

static void reset(const Config *config, Trial *trial, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    *trial = (Trial){.cue = puf_rng_below(rng, 2)};
}

static PufOutcome step(const Config *config, Trial *trial, PufRng *rng, PufAction action) {
    (void)rng;
    if (++trial->step < config->length) return (PufOutcome){0};
    return (PufOutcome){.reward = *action.discrete == trial->cue ? 1 : -1, .terminated = true};
}

static void observe(const Config *config, const Trial *trial, void *row) {
    float *obs = row;
    obs[FIRST_CUE] = trial->step == 0 && trial->cue == 0;
    obs[SECOND_CUE] = trial->step == 0 && trial->cue == 1;
    obs[ELAPSED] = (float)trial->step / (float)config->length;
}

static void report(const Config *config, const Trial *trial, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)trial;
    report->perf = episode->total_reward > 0;
}

// A corridor from the cue, which goes dark once left behind, to two doors.
static void render(const Config *config, const Trial *trial, PufFrame frame) {
    static const PufColor colors[] = {PUF_ORANGE, PUF_CYAN};
    const float start = 130, end = 380, middle = (float)frame.height / 2;
    const float along = fminf((float)trial->step / fmaxf((float)config->length - 1, 1), 1);
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_line(frame, start, middle, end, middle, 44, PUF_PANEL);
    puf_draw_line(frame, end, middle - 60, end, middle + 60, 44, PUF_PANEL);
    for (int door = 0; door < 2; door++) {
        puf_draw_disc(frame, end, middle + (door ? 60 : -60), 15, colors[door]);
    }
    puf_draw_disc(frame, 60, middle, 28, colors[trial->cue]);
    if (trial->step > 0) puf_draw_disc(frame, 60, middle, 26, PUF_BACKGROUND);
    puf_draw_disc(frame, start + (end - start) * along, middle, 12, PUF_WHITE);
}

PUF_ENV(Config, Trial, .name = "memory", .summary = "See a cue, wait, then name it",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe, .report = report, .render = render)
