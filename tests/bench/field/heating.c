// A heat pump warms a house through its floor slab, in changing weather and on a three-rate tariff.
// The score is minus a week's cost in euros: the bill, and 0.50 for each degree-hour of discomfort.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define HOURS 0.25f       // in a step
#define MAX_HEAT 9.0f     // kW
#define AIR_MASS 2.5f     // kWh/K, with the furniture
#define SLAB_MASS 8.0f    // kWh/K
#define SLAB_TO_AIR 0.9f  // kW/K
#define AIR_TO_OUT 0.2f   // kW/K
#define SETPOINT 20.7f    // Celsius

typedef struct {
    int32_t unused;
} Config;

typedef struct {
    float air, slab;        // Celsius
    float season, front;    // the week's mean outdoors, and the weather's departure from it
    float clearness, hour;  // of the sky, from 0 to 1; of the day
    float shortfall;        // the thermostat's running sum of degree-hours under the setpoint
} House;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 9;
    spec->action_parts[0] = puf_box("heat_kw", 1, 0, MAX_HEAT);
    spec->max_steps = 7 * 24 * 4;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }
static float daily(const House *h, float peak) { return cosf((h->hour - peak) * 6.2831853f / 24); }
static float outdoors(const House *h) {
    return h->season + h->front + (2 + 3 * h->clearness) * daily(h, 15);
}
static float sun_kw(const House *h) { return 4 * h->clearness * fmaxf(0, daily(h, 12) - .3f); }
static float coldest_allowed(const House *h) { return h->hour >= 6 && h->hour < 23 ? 20 : 17; }
static float tariff(const House *h) {  // euros per kWh
    return h->hour < 6 ? .12f : h->hour >= 16 && h->hour < 20 ? .45f : .28f;
}

static void reset(const Config *config, House *h, PufRng *rng, const PufTask *task) {
    h->season = puf_rng_uniform(rng, -3, 9), h->front = puf_rng_uniform(rng, -2, 2);
    h->air = puf_rng_uniform(rng, 19.5f, 21.5f);
    h->slab = h->air + puf_rng_uniform(rng, 2, 4);
    h->clearness = puf_rng_float(rng);
    h->hour = 0, h->shortfall = 0;
}

static PufOutcome step(const Config *config, House *h, PufRng *rng, PufAction action) {
    const float heat = action.box[0], outside = outdoors(h);
    const float water = h->slab + 5 + 1.2f * heat;  // harder running needs hotter water
    const float cop = .4f * (water + 273) / fmaxf(water - outside, 15);
    const float bill = tariff(h) * heat / cop * HOURS;

    const float from_slab = SLAB_TO_AIR * (h->slab - h->air),
                lost = AIR_TO_OUT * (h->air - outside);
    const float gains = sun_kw(h) + puf_rng_uniform(rng, 0, .6f);
    h->slab += HOURS * (heat - from_slab) / SLAB_MASS;
    h->air += HOURS * (from_slab + gains - lost) / AIR_MASS;
    h->shortfall = clamp(h->shortfall + HOURS * (SETPOINT - h->air), -30, 30);

    h->front += -.005f * h->front + puf_rng_uniform(rng, -.5f, .5f);
    h->clearness = clamp(h->clearness + puf_rng_uniform(rng, -.08f, .08f), 0, 1);
    h->hour = fmodf(h->hour + HOURS, 24);
    const float discomfort = fmaxf(0, coldest_allowed(h) - h->air) + fmaxf(0, h->air - 23.5f);
    return (PufOutcome){.reward = -bill - .5f * discomfort * HOURS};
}

static void observe(const Config *config, const House *h, void *obs) {
    const float seen[9] = {h->air,       h->slab,     outdoors(h),
                           sun_kw(h),    tariff(h),   coldest_allowed(h),
                           h->shortfall, daily(h, 0), daily(h, 6)};
    memcpy(obs, seen, sizeof seen);
}

// A PI thermostat, which knows nothing of the tariff.
static void expert(const Config *config, const House *h, PufRng *rng, int agent, PufChoice action) {
    const float base = 2.5f, kp = 3, ki = .1f;
    action.box[0] = clamp(base + kp * (SETPOINT - h->air) + ki * h->shortfall, 0, MAX_HEAT);
}

PUF_ENV(Config, House, .name = "heating", .summary = "Heat a house cheaply", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
