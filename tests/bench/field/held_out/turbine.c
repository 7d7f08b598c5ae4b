// Run a 5 MW wind turbine through five minutes of gusts, by its generator's torque and its blades'
// pitch. The score is the kWh sold, less 0.05 for each degree of pitching. An overspeed shuts it
// down, and costs 100.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DT 0.2f             // s
#define RADIUS 63.0f        // m
#define HALF_RHO_AREA 7637  // kg/m
#define INERTIA 4.4e7f      // kg m^2
#define RATED_POWER 5e6f    // W; the grid takes no more
#define RATED_SPEED 1.27f   // rad/s
#define OVERSPEED 1.55f     // rad/s
#define MAX_TORQUE 4.3e6f   // N m, at the rotor
#define MAX_PITCH 40.0f     // degrees
#define PITCH_RATE 8.0f     // degrees/s

enum { TORQUE, PITCH };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float speed, acceleration, pitch, power;
    float mean_wind, gust, anemometer;  // m/s
} Turbine;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 5;
    spec->action_parts[0] = puf_box("torque", 1, 0, MAX_TORQUE);
    spec->action_parts[1] = puf_box("pitch", 1, 0, MAX_PITCH);
    spec->max_steps = 1500;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

// The usual fit of the power coefficient, which peaks at 0.48 for a tip speed ratio of 8.1.
static float wind_torque(const Turbine *t, float wind) {
    const float ratio = t->speed * RADIUS / wind, pitch = t->pitch;
    const float inverse = 1 / (ratio + .08f * pitch) - .035f / (pitch * pitch * pitch + 1);
    const float share =
        .5176f * (116 * inverse - .4f * pitch - 5) * expf(-21 * inverse) + .0068f * ratio;
    return HALF_RHO_AREA * wind * wind * wind * share / t->speed;
}

static void reset(const Config *config, Turbine *t, PufRng *rng, const PufTask *task) {
    *t = (Turbine){.mean_wind = puf_rng_uniform(rng, 8, 16)};
    t->anemometer = t->mean_wind;
    t->speed = fminf(8 * t->mean_wind / RADIUS, RATED_SPEED);
    t->pitch = fmaxf(0, 3 * (t->mean_wind - 11.5f));
}

static PufOutcome step(const Config *config, Turbine *t, PufRng *rng, PufAction action) {
    const float turned = clamp(action.box[PITCH] - t->pitch, -PITCH_RATE * DT, PITCH_RATE * DT);
    t->pitch += turned;
    t->gust += -.01f * t->gust + t->mean_wind * puf_rng_uniform(rng, -.03f, .03f);
    const float wind = fmaxf(3, t->mean_wind + t->gust);
    t->anemometer += .2f * (wind + puf_rng_uniform(rng, -2, 2) - t->anemometer);

    const float torque = t->speed > .3f ? action.box[TORQUE] : 0;  // it cuts out when slow
    t->acceleration = (wind_torque(t, wind) - torque) / INERTIA;
    t->speed = fmaxf(t->speed + DT * t->acceleration, .1f);
    t->power = fminf(torque * t->speed, RATED_POWER);
    if (t->speed > OVERSPEED) return (PufOutcome){-100, true};
    return (PufOutcome){.reward = t->power * DT / 3.6e6f - .05f * fabsf(turned)};
}

static void observe(const Config *config, const Turbine *t, void *obs) {
    const float seen[5] = {t->speed, t->acceleration, t->pitch, t->power, t->anemometer};
    memcpy(obs, seen, sizeof seen);
}

// The textbook pair: torque as the square of speed up to rated power, and a PI loop on pitch above
// it.
static void expert(const Config *config, const Turbine *t, PufRng *rng, int agent,
                   PufChoice action) {
    const float k = 1.72e6f, kp = 60, ki = 8;
    const float ramp =
        MAX_TORQUE * (1 - 8 * (RATED_SPEED - t->speed));  // up to rated, near rated speed
    const float torque = t->pitch > 1 ? MAX_TORQUE : fmaxf(k * t->speed * t->speed, ramp);
    action.box[TORQUE] = fminf(fminf(torque, RATED_POWER / t->speed), MAX_TORQUE);
    const float change = kp * t->acceleration + ki * (t->speed - RATED_SPEED);
    action.box[PITCH] =
        t->pitch == 0 && t->speed < RATED_SPEED ? 0 : clamp(t->pitch + DT * change, 0, MAX_PITCH);
}

PUF_ENV(Config, Turbine, .name = "turbine", .summary = "Run a wind turbine", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
