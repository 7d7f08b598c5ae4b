// Hold an exothermic stirred tank at its setpoints for 20 minutes, by the coolant in its jacket.
// The score is minus the kelvin-minutes of error, and a little for working the valve. A runaway
// costs 500.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DT 0.05f          // minutes
#define DILUTION 1.0f     // feed over volume, 1/min
#define RATE 7.2e10f      // 1/min
#define ACTIVATION 8750   // K
#define HEAT 209.0f       // K for each mol/L that reacts
#define COOLING 2.09f     // 1/min
#define JACKET_LAG 0.08f  // minutes
#define COLDEST 260.0f    // K
#define HOTTEST 340.0f    // K
#define TRIP 400.0f       // K

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float concentration, temperature, jacket;
    float feed_concentration, feed_temperature;  // unseen
    float setpoint, command, reading, trend, error_sum;
    int32_t steps;
} Tank;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 7;
    spec->action_parts[0] = puf_box("coolant_kelvin", 1, COLDEST, HOTTEST);
    spec->max_steps = 400;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

static void reset(const Config *config, Tank *t, PufRng *rng, const PufTask *task) {
    *t = (Tank){.concentration = .85f,
                .jacket = 300,
                .command = 300,
                .feed_concentration = 1,
                .feed_temperature = 350};
    t->reading = t->temperature = puf_rng_uniform(rng, 320, 328);
    t->setpoint = puf_rng_uniform(rng, 325, 345);
}

static void react(Tank *t, float minutes) {
    const float reacting = RATE * expf(-ACTIVATION / t->temperature) * t->concentration;
    t->concentration +=
        minutes * (DILUTION * (t->feed_concentration - t->concentration) - reacting);
    t->temperature += minutes * (DILUTION * (t->feed_temperature - t->temperature) +
                                 HEAT * reacting + COOLING * (t->jacket - t->temperature));
    t->jacket += minutes * (t->command - t->jacket) / JACKET_LAG;
}

static PufOutcome step(const Config *config, Tank *t, PufRng *rng, PufAction action) {
    const float travel = fabsf(action.box[0] - t->command), last_reading = t->reading;
    t->command = action.box[0];
    for (int i = 0; i < 5 && t->temperature < TRIP; i++) react(t, DT / 5);
    t->reading = t->temperature + puf_rng_uniform(rng, -.1f, .1f);
    t->trend = (t->reading - last_reading) / DT;
    t->error_sum = clamp(t->error_sum + DT * (t->setpoint - t->reading), -3, 3);
    if (t->temperature >= TRIP) return (PufOutcome){-500, true};

    const float cost = DT * fabsf(t->setpoint - t->temperature) + .005f * travel;
    t->feed_concentration += .02f * (1 - t->feed_concentration) + puf_rng_uniform(rng, -.01f, .01f);
    t->feed_temperature += .02f * (350 - t->feed_temperature) + puf_rng_uniform(rng, -1.5f, 1.5f);
    if (++t->steps % 80 == 0)
        t->setpoint = clamp(t->setpoint + puf_rng_uniform(rng, -15, 15), 320, 360);
    return (PufOutcome){.reward = -cost};
}

static void observe(const Config *config, const Tank *t, void *obs) {
    const float seen[7] = {t->reading,       t->setpoint, t->trend,  t->error_sum,
                           t->concentration, t->jacket,   t->command};
    memcpy(obs, seen, sizeof seen);
}

// PID, with the derivative taken on the reading.
static void expert(const Config *config, const Tank *t, PufRng *rng, int agent, PufChoice action) {
    const float bias = 300, kp = 6, ki = 3, kd = 1;
    action.box[0] =
        clamp(bias + kp * (t->setpoint - t->reading) + ki * t->error_sum - kd * t->trend, COLDEST,
              HOTTEST);
}

PUF_ENV(Config, Tank, .name = "reactor", .summary = "Control a reactor's temperature",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .expert = expert)
