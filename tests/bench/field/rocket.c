// Land a planar rocket on a pad, in a crosswind, with a throttle and a gimballed engine.
// The score is 100 for a safe landing, or a penalty that grows with the miss, less 0.25 a kg of
// fuel.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DT 0.1f           // s
#define GRAVITY 9.81f     // m/s^2
#define DRY_MASS 1000.0f  // kg
#define THRUST 24000.0f   // N
#define EXHAUST 2500.0f   // m/s
#define GIMBAL 0.15f      // rad, each way
#define ARM 3.0f          // m, from the engine to the centre of mass
#define INERTIA 5000.0f   // kg m^2

enum { THROTTLE, STEER };

typedef struct {
    int32_t unused;
} Config;

typedef struct {
    float x, y, vx, vy;  // from the pad
    float tilt, spin;    // a positive tilt leans towards +x
    float fuel, wind;    // kg; m/s, unseen
} Rocket;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 8;
    spec->action_parts[0] = puf_box("throttle", 1, 0, 1);
    spec->action_parts[1] = puf_box("steer", 1, -1, 1);
    spec->max_steps = 600;
    return NULL;
}

static void reset(const Config *config, Rocket *r, PufRng *rng, const PufTask *task) {
    r->x = puf_rng_uniform(rng, -60, 60), r->y = puf_rng_uniform(rng, 150, 250);
    r->vx = puf_rng_uniform(rng, -8, 8), r->vy = puf_rng_uniform(rng, -25, -10);
    r->tilt = puf_rng_uniform(rng, -.2f, .2f), r->spin = puf_rng_uniform(rng, -.1f, .1f);
    r->fuel = 180, r->wind = puf_rng_uniform(rng, -8, 8);
}

static float touchdown(const Rocket *r) {
    const float speed = hypotf(r->vx, r->vy);
    if (fabsf(r->x) < 10 && speed < 3 && fabsf(r->tilt) < .15f) return 100;
    return -fminf(200, 2 * speed + .5f * fabsf(r->x) + 20 * fabsf(r->tilt));
}

static PufOutcome step(const Config *config, Rocket *r, PufRng *rng, PufAction action) {
    const float burned = fminf(r->fuel, action.box[THROTTLE] * THRUST / EXHAUST * DT);
    const float thrust = burned * EXHAUST / DT, gimbal = GIMBAL * action.box[STEER];
    const float mass = DRY_MASS + r->fuel, air_x = r->vx - r->wind;
    const float drag = 1.5f * hypotf(air_x, r->vy);  // N for each m/s
    r->vx += DT * (thrust * sinf(r->tilt - gimbal) - drag * air_x) / mass;
    r->vy += DT * ((thrust * cosf(r->tilt - gimbal) - drag * r->vy) / mass - GRAVITY);
    r->spin += DT * thrust * sinf(gimbal) * ARM / INERTIA;
    r->x += DT * r->vx, r->y += DT * r->vy, r->tilt += DT * r->spin;
    r->fuel -= burned;
    r->wind += -.002f * r->wind + puf_rng_uniform(rng, -.5f, .5f);

    const float cost = .25f * burned;
    if (r->y <= 0) return (PufOutcome){touchdown(r) - cost, true};
    const bool lost = fabsf(r->x) > 200 || r->y > 400 || fabsf(r->tilt) > 1.5708f;
    return (PufOutcome){lost ? -200 - cost : -cost, lost};
}

static void observe(const Config *config, const Rocket *r, void *obs) {
    const float seen[8] = {r->x,          r->y,          r->vx,   r->vy,
                           sinf(r->tilt), cosf(r->tilt), r->spin, r->fuel};
    memcpy(obs, seen, sizeof seen);
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

// Nested PD loops: lean towards the pad, and sink at a speed that falls with the height.
static void expert(const Config *config, const Rocket *r, PufRng *rng, int agent,
                   PufChoice action) {
    const float sink = .2f, kp = .01f, kd = .055f;
    const float lean = clamp(-kp * r->x - kd * r->vx, -.35f, .35f);
    const float lift = GRAVITY + 1.5f * (-1.5f - sink * r->y - r->vy);
    action.box[THROTTLE] = clamp((DRY_MASS + r->fuel) * lift / THRUST, .2f, 1);
    action.box[STEER] = clamp(4 * (lean - r->tilt) - 3.5f * r->spin, -1, 1);
}

PUF_ENV(Config, Rocket, .name = "rocket", .summary = "Land a rocket", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
