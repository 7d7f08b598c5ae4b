// A gantry crane carries a swinging container over a stack, and holds it still above a lorry.
// The score is 100 for that, -100 for hitting anything, 1 for each metre gained, and -1 a second.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DT 0.1f           // s
#define GRAVITY 9.81f     // m/s^2
#define TROLLEY 20000.0f  // kg
#define DRIVE 40000.0f    // N, each way
#define HOIST 1.5f        // m/s, each way
#define BEAM 22.0f        // m above the ground
#define RAIL 50.0f        // m long
#define STACK_AT 22.0f    // m along it
#define STACK_HALF 4.0f   // m, with the container's own half width
#define DROP 2.5f         // m: the height at which the lorry takes over

enum { FORCE, LOWER };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float x, speed, rope;
    float sway, swing;  // rad, towards +x; rad/s
    float mass, stack, lorry;
} Crane;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 9;
    spec->action_parts[0] = puf_box("drive_newtons", 1, -DRIVE, DRIVE);
    spec->action_parts[1] = puf_box("lower", 1, -HOIST, HOIST);
    spec->max_steps = 900;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }
static float load_x(const Crane *c) { return c->x + c->rope * sinf(c->sway); }
static float load_y(const Crane *c) { return BEAM - c->rope * cosf(c->sway); }
static float miss(const Crane *c) { return hypotf(load_x(c) - c->lorry, load_y(c) - DROP); }

static void reset(const Config *config, Crane *c, PufRng *rng, const PufTask *task) {
    *c = (Crane){.x = puf_rng_uniform(rng, 4, 10), .rope = BEAM - 3};
    c->sway = puf_rng_uniform(rng, -.03f, .03f), c->mass = puf_rng_uniform(rng, 5000, 30000);
    c->stack = 2.6f * (1 + puf_rng_below(rng, 3)), c->lorry = puf_rng_uniform(rng, 34, 44);
}

static PufOutcome step(const Config *config, Crane *c, PufRng *rng, PufAction action) {
    const float before = miss(c), sine = sinf(c->sway), cosine = cosf(c->sway);
    const float rope = clamp(c->rope + DT * action.box[LOWER], 4, BEAM),
                paid = (rope - c->rope) / DT;
    const float pull = c->mass * sine * (GRAVITY * cosine + rope * c->swing * c->swing);
    const float push =
        (action.box[FORCE] - 4000 * c->speed + pull) / (TROLLEY + c->mass * sine * sine);
    const float gust = puf_rng_uniform(rng, -1500, 1500) / c->mass;
    c->swing += DT * ((gust - push) * cosine - GRAVITY * sine - 2 * paid * c->swing) / rope;
    c->speed += DT * push;
    c->x += DT * c->speed, c->sway += DT * c->swing, c->rope = rope;

    const float reward = before - miss(c) - DT;
    const float under = fabsf(load_x(c) - STACK_AT) < STACK_HALF ? c->stack : 0;
    if (load_y(c) <= under || c->x < 0 || c->x > RAIL || fabsf(c->sway) > 1)
        return (PufOutcome){reward - 100, true};
    const bool is_placed = miss(c) < .5f && fabsf(c->speed) < .3f && fabsf(rope * c->swing) < .3f;
    return (PufOutcome){reward + 100 * is_placed, is_placed};
}

static void observe(const Config *config, const Crane *c, void *obs) {
    const float seen[9] = {c->x,     c->speed, c->rope,  c->sway,
                           c->swing, c->mass,  c->stack, c->lorry - load_x(c),
                           load_y(c)};
    memcpy(obs, seen, sizeof seen);
}

// A speed loop on the trolley, with the sway fed back to damp it. It hoists clear of the stack, and
// holds its speed down until it has.
static void expert(const Config *config, const Crane *c, PufRng *rng, int agent, PufChoice action) {
    const float kp = .25f, cruise = 3, k_sway = 8, k_speed = 1.5f;
    const float to_stack = STACK_AT - STACK_HALF - load_x(c), to_climb = c->stack + .5f - load_y(c);
    const bool is_past = load_x(c) > STACK_AT + STACK_HALF;
    float speed = clamp(kp * (c->lorry - c->x), -cruise, cruise);
    if (!is_past && to_climb > 0) speed = fminf(speed, fmaxf(to_stack, 0) / (to_climb / HOIST + 1));
    const float force = TROLLEY * k_speed * (speed + k_sway * c->sway - c->speed) + 4000 * c->speed;
    action.box[FORCE] = clamp(force, -DRIVE, DRIVE);
    action.box[LOWER] = clamp(2 * (load_y(c) - (is_past ? DROP : c->stack + 1)), -HOIST, HOIST);
}

PUF_ENV(Config, Crane, .name = "crane", .summary = "Move a container without sway",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .expert = expert)
