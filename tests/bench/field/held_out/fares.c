// Set a flight's fare on each of the 60 days before it leaves. Holidaymakers book early and look at
// the rival's fare; business travellers book late and pay more. The score is the revenue in euros.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { SEATS = 150, DAYS = 60, LOWEST = 40, HIGHEST = 600 };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float popularity;   // of this flight, against the usual; unseen
    float fare, rival;  // yesterday's, and the rival's today
    int32_t days_left, seats_left, sold_yesterday, searches;
} Flight;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 6;
    spec->action_parts[0] = puf_box("fare", 1, LOWEST, HIGHEST);
    spec->max_steps = DAYS;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

static int poisson(PufRng *rng, float mean) {
    const float limit = expf(-mean);
    int count = 0;
    for (float product = puf_rng_float(rng); product > limit; product *= puf_rng_float(rng))
        count++;
    return count;
}

static void reset(const Config *config, Flight *f, PufRng *rng, const PufTask *task) {
    *f = (Flight){.days_left = DAYS, .seats_left = SEATS, .fare = 120};
    f->popularity = puf_rng_uniform(rng, .6f, 1.6f), f->rival = puf_rng_uniform(rng, 80, 160);
}

// Each shopper buys with a chance that falls off about the fare that they expected.
static int shop(Flight *f, PufRng *rng, float shoppers, float expected) {
    const float chance = 1 / (1 + expf(4 * (f->fare / expected - 1)));
    int sold = 0;
    for (int n = poisson(rng, f->popularity * shoppers); n > 0; n--)
        f->searches++, sold += puf_rng_chance(rng, chance);
    return sold;
}

static PufOutcome step(const Config *config, Flight *f, PufRng *rng, PufAction action) {
    f->fare = action.box[0];
    int sold = shop(f, rng, 2 + 4.f * f->days_left / DAYS, 55 + .5f * f->rival);
    sold += shop(f, rng, 8 * expf(-f->days_left / 10.f), 260 + .3f * f->rival);
    f->sold_yesterday = sold < f->seats_left ? sold : f->seats_left;
    f->seats_left -= f->sold_yesterday, f->days_left--;
    f->rival = clamp(f->rival + .03f * (f->fare - f->rival) + puf_rng_uniform(rng, -8, 9), LOWEST,
                     HIGHEST);
    return (PufOutcome){f->fare * f->sold_yesterday, !f->days_left || !f->seats_left};
}

static void observe(const Config *config, const Flight *f, void *obs) {
    const float seen[6] = {f->days_left, f->seats_left,     f->fare,
                           f->rival,     f->sold_yesterday, f->searches};
    memcpy(obs, seen, sizeof seen);
}

// An advance-purchase ladder, marked up or down as sales run ahead of the booking curve or behind
// it.
static void expert(const Config *config, const Flight *f, PufRng *rng, int agent,
                   PufChoice action) {
    const float ladder = f->days_left > 21   ? 130
                         : f->days_left > 14 ? 170
                         : f->days_left > 7  ? 240
                                             : 280;
    const float planned = SEATS * powf((float)f->days_left / DAYS, .7f);  // seats left
    const float markup = clamp(sqrtf((planned + 5) / (f->seats_left + 5)), .8f, 1.6f);
    action.box[0] = ladder * markup;
}

PUF_ENV(Config, Flight, .name = "fares", .summary = "Price a flight's seats", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
