// Run for the coins, and throw stones at the ghosts. Change anything, then run `puffer check`
// again.
#include <puffer/env.h>

enum { SIDE = 320, SLOTS = 8, REACH = 120 };
enum { NOTHING, COIN, GHOST };
enum { MOVE_X, MOVE_Y, AIM, BUTTON };  // the action's dimensions, in the order of its parts

// The parameters: each is a key under [env], and a flag such as --env.ghost-speed=3.
typedef struct {
    float ghost_speed;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(ghost_speed, 2, 0, 10, "pixels a step; the player's is 5"),
    {0},
};

typedef struct {
    float x, y;
    int32_t kind;
} Thing;

// One env's state: plain data, without pointers. Raise state_version below when you change it.
typedef struct {
    float x, y, aim;
    int32_t reloading;
    Thing things[SLOTS];
} Field;

// The observation's parts lie as the members of this struct do.
typedef struct {
    struct {
        float x, y, is_coin, is_ghost;  // a row of zeros is an empty slot
    } things[SLOTS];
    float self[3];
} Seen;

static const PufControl CONTROLS[] = {PUF_CONTROL_IDLE, {"Throw", "Space", 0, 0, 1, 1}};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_parts[0] = puf_set("things", SLOTS, 4);  // their order does not matter
    spec->obs_parts[1] = puf_floats("self", 3);
    spec->action_parts[0] = puf_box("move", 2, -1, 1);
    spec->action_parts[1] = puf_angle("aim");
    spec->action_parts[2] = puf_choice("throw", 2);
    spec->controls = CONTROLS;  // for the choices
    spec->rules =
        "You are white. Run for the coins, and throw stones at the ghosts. A ghost's touch ends "
        "the game.";
    spec->action_names[MOVE_X] = "across", spec->action_names[MOVE_Y] = "down";
    spec->max_steps = 400;
    spec->frame_width = spec->frame_height = SIDE;
    return NULL;  // or why these parameters cannot work
}

static float distance_to(const Field *field, const Thing *thing) {
    const float x = thing->x - field->x, y = thing->y - field->y;
    return sqrtf(x * x + y * y);
}

static void reset(const Config *config, Field *field, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *field = (Field){.x = SIDE / 2, .y = SIDE / 2};
}

// All chance must come from `rng`: that is what makes runs repeat, and resume.
static void maybe_spawn(Field *field, PufRng *rng) {
    Thing *slot = &field->things[puf_rng_below(rng, SLOTS)];
    if (slot->kind || !puf_rng_chance(rng, 0.15f)) return;
    slot->x = puf_rng_uniform(rng, 0, SIDE), slot->y = puf_rng_uniform(rng, 0, SIDE);
    slot->kind = distance_to(field, slot) > REACH && puf_rng_chance(rng, 0.5f) ? GHOST : COIN;
}

// A stone hits every ghost that lies along the aim, within reach. Gives their number.
static int throw_stone(Field *field) {
    const float cosine = cosf(field->aim), sine = sinf(field->aim);
    int hits = 0;
    for (Thing *thing = field->things; thing < field->things + SLOTS; thing++) {
        const float x = thing->x - field->x, y = thing->y - field->y;
        const float along = x * cosine + y * sine, across = y * cosine - x * sine;
        if (thing->kind != GHOST || along < 0 || along > REACH || fabsf(across) > 14) continue;
        thing->kind = NOTHING, hits++;
    }
    field->reloading = 8;
    return hits;
}

// The runtime counts steps, applies the time limit, and resets.
static PufOutcome step(const Config *config, Field *field, PufRng *rng, PufAction action) {
    PufOutcome outcome = {0};
    field->x = fminf(fmaxf(field->x + 5 * action.box[MOVE_X], 0), SIDE);
    field->y = fminf(fmaxf(field->y + 5 * action.box[MOVE_Y], 0), SIDE);
    field->aim = action.box[AIM];
    field->reloading -= field->reloading > 0;
    if (action.discrete[BUTTON] && !field->reloading) outcome.reward += (float)throw_stone(field);
    for (Thing *thing = field->things; thing < field->things + SLOTS; thing++) {
        const float distance = distance_to(field, thing);
        if (thing->kind && distance < 16) {
            outcome.reward += thing->kind == COIN;
            outcome.terminated |= thing->kind == GHOST;
            thing->kind = NOTHING;
        } else if (thing->kind == GHOST) {
            thing->x += config->ghost_speed * (field->x - thing->x) / distance;
            thing->y += config->ghost_speed * (field->y - thing->y) / distance;
        }
    }
    maybe_spawn(field, rng);
    return outcome;
}

// Write every element, every time. Places are easiest to learn as offsets from the player.
static void observe(const Config *config, const Field *field, void *row) {
    (void)config;
    Seen *seen = memset(row, 0, sizeof *seen);
    for (int slot = 0; slot < SLOTS; slot++) {
        const Thing *thing = &field->things[slot];
        if (!thing->kind) continue;
        seen->things[slot].x = thing->x - field->x, seen->things[slot].y = thing->y - field->y;
        seen->things[slot].is_coin = thing->kind == COIN;
        seen->things[slot].is_ghost = thing->kind == GHOST;
    }
    seen->self[0] = field->x, seen->self[1] = field->y, seen->self[2] = (float)field->reloading;
}

// A script to beat. `puffer eval expert` scores it, and --train.imitate=expert learns from it.
// This one walks to the nearest coin, and throws at the nearest ghost.
static void expert(const Config *config, const Field *field, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng, (void)agent;
    float nearest[] = {0, INFINITY, INFINITY};  // of each kind
    for (const Thing *thing = field->things; thing < field->things + SLOTS; thing++) {
        const float distance = distance_to(field, thing) + 1;
        if (distance >= nearest[thing->kind]) continue;
        nearest[thing->kind] = distance;
        const float x = (thing->x - field->x) / distance, y = (thing->y - field->y) / distance;
        if (thing->kind == COIN) action.box[MOVE_X] = x, action.box[MOVE_Y] = y;
        if (thing->kind == GHOST) action.box[AIM] = atan2f(y, x);
    }
    action.discrete[BUTTON] = nearest[GHOST] < REACH;
}

static void render(const Config *config, const Field *field, PufFrame frame) {
    (void)config;
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (const Thing *thing = field->things; thing < field->things + SLOTS; thing++) {
        if (thing->kind == COIN) puf_draw_disc(frame, thing->x, thing->y, 6, PUF_YELLOW);
        if (thing->kind == GHOST) puf_draw_disc(frame, thing->x, thing->y, 10, PUF_PURPLE);
    }
    const float length = field->reloading > 6 ? REACH : 18;
    puf_draw_line(frame, field->x, field->y, field->x + length * cosf(field->aim),
                  field->y + length * sinf(field->aim), 3, PUF_CYAN);
    puf_draw_disc(frame, field->x, field->y, 8, PUF_WHITE);
}

// On the page, it then aims at the pointer, and walks to a press.
static PufPoint locate(const Config *config, const Field *field, int agent) {
    (void)config, (void)agent;
    return (PufPoint){field->x, field->y};
}

PUF_ENV(Config, Field, .name = "NAME", .summary = "Run for the coins, and hit the ghosts",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert, .render = render, .locate = locate)
