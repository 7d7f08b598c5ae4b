// Bytes of odd sizes around floats and a set, and masked choices around a box and an angle. It
// shows the action that it last took.
#include <puffer/env.h>

enum { SLOTS = 5, FIELDS = 3 };
enum { GEAR, PUSH, AIM, TOOL, DIMS };

typedef struct {
    bool shuffled, only_aims;
    int32_t fault;
} Config;

static const PufParam PARAMS[] = {
    PUF_BOOL(shuffled, false, "the things come backwards, and in other slots"),
    PUF_BOOL(only_aims, false, "the action is an angle, beside a choice of one"),
    PUF_INT(fault, 0, 0, 99, "a way in which its spec contradicts itself"),
    {0},
};

typedef struct {
    uint8_t lights[3];  // the step, the number of things, and the tool that is allowed
    float taken[DIMS], things[SLOTS][FIELDS];
    uint8_t tail[2];
} Medley;

static void contradict(PufSpec *spec, int fault) {
    PufObsPart *seen = spec->obs_parts;
    PufActionPart *moves = spec->action_parts;
    if (fault == 1) spec->obs_shape[0] = 4;
    if (fault == 2) spec->obs_type = PUF_UINT8;
    if (fault == 3) seen[5] = puf_floats("late", 1);
    if (fault == 4) seen[1].name = NULL;
    if (fault == 5) seen[1] = puf_floats("taken", 0);
    if (fault == 6) seen[1] = puf_picture("taken", 2, 0, 2);
    if (fault == 7) seen[1] = puf_floats("taken", 1 << 24);
    if (fault == 8) seen[1].is_set = true;
    if (fault == 9) seen[1].type = (PufObsType)7;
    if (fault == 10) seen[1].name = "lights";
    if (fault == 11) seen[1].name = "last action";
    if (fault == 13) spec->action_sizes[0] = 3;
    if (fault == 14) moves[5] = puf_choice("late", 2);
    if (fault == 15) moves[PUSH].size = 0;
    if (fault == 16) moves[PUSH].size = 62;
    if (fault == 17) moves[PUSH].low = 7;
    if (fault == 18) moves[AIM].high = INFINITY;
    if (fault == 19) moves[GEAR].size = 0;
    if (fault == 20) moves[GEAR].type = (PufActionType)7;
    if (fault == 21) moves[GEAR].name = "tool";
    if (fault == 22) moves[GEAR] = puf_angle("gear"), moves[TOOL] = puf_angle("tool");
    if (fault >= 23) memset(moves, 0, sizeof spec->action_parts), spec->action_sizes[0] = 3;
    if (fault == 23) spec->action_type = PUF_ANGLE;
    if (fault == 24) spec->action_sizes[1] = 3;
    if (fault >= 25) spec->action_dims = 2;
    if (fault == 25) spec->action_high[1] = 5;
    if (fault == 26) spec->action_type = PUF_BOX;
}

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_bytes("lights", 3);
    spec->obs_parts[1] = puf_floats("taken", DIMS);
    spec->obs_parts[2] = puf_set("things", SLOTS, FIELDS);
    spec->obs_parts[3] = puf_bytes("tail", 2);
    spec->max_steps = 7;
    if (config->only_aims) {
        spec->action_parts[0] = puf_angle("aim");
        spec->action_parts[1] = puf_choice("nothing", 1);
        return NULL;
    }
    spec->action_parts[GEAR] = puf_choice("gear", 3);
    spec->action_parts[PUSH] = puf_box("push", 1, 2, 6);
    spec->action_parts[AIM] = puf_angle("aim");
    spec->action_parts[TOOL] = puf_choice("tool", 4);
    contradict(spec, config->fault);
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    if (config->fault == 12 && index == 3 + DIMS + FIELDS) info->scale = 2;
}

static void deal(Medley *game, PufRng *rng) {
    game->lights[1] = (uint8_t)puf_rng_below(rng, SLOTS + 1);
    game->lights[2] = (uint8_t)puf_rng_below(rng, 4);
    game->tail[0] = (uint8_t)(200 + game->lights[0]), game->tail[1] = 255;
    memset(game->things, 0, sizeof game->things);
    for (int slot = 0; slot < game->lights[1]; slot++) {
        for (int i = 0; i < FIELDS; i++) game->things[slot][i] = puf_rng_uniform(rng, 10, 12);
    }
}

static void reset(const Config *config, Medley *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    memset(game, 0, sizeof *game);
    deal(game, rng);
}

static PufOutcome step(const Config *config, Medley *game, PufRng *rng, PufAction action) {
    for (int dim = 0; dim < DIMS && !config->only_aims; dim++) {
        game->taken[dim] =
            dim == GEAR || dim == TOOL ? (float)action.discrete[dim] : action.box[dim];
    }
    game->lights[0]++;
    deal(game, rng);
    return (PufOutcome){cosf(game->taken[AIM] - 3), puf_rng_chance(rng, .1f)};
}

static void observe(const Config *config, const Medley *game, void *obs) {
    Medley *seen = memcpy(obs, game, sizeof *game);
    for (int slot = 0; slot < SLOTS && config->shuffled; slot++) {
        memcpy(seen->things[(SLOTS + 1 - slot) % SLOTS], game->things[slot], sizeof *seen->things);
    }
}

// Gear 1 is never allowed.
static void mask(const Config *config, const Medley *game, uint8_t *allowed) {
    allowed[0] = 1;
    if (config->only_aims) return;
    allowed[1] = 0, allowed[2] = 1;
    for (int tool = 0; tool < 4; tool++) allowed[3 + tool] = tool == game->lights[2];
}

// Its angle is two turns too large.
static void expert(const Config *config, const Medley *game, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng, (void)agent;
    action.discrete[GEAR] = 2, action.discrete[TOOL] = game->lights[2];
    action.box[PUSH] = 5, action.box[AIM] = -1 + 4 * 3.14159265f;
}

PUF_ENV(Config, Medley, .name = "medley", .params = PARAMS, .describe = describe,
        .describe_obs = describe_obs, .reset = reset, .step = step, .observe = observe,
        .mask = mask, .expert = expert)
