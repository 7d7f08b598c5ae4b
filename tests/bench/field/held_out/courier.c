// A courier's eight-hour shift: take one of the offers on the board, or wait five minutes for more.
// The score, paid when the shift ends, is the fees less 0.20 a km, the drive home included.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { OFFERS = 10, WAIT = OFFERS, SHIFT = 480, PAUSE = 5, HANDLING = 4 };  // minutes
static const float MINUTES_A_KM = 2, COST_A_KM = .2f, CITY = 8;  // km from the depot to the edge

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float x, y;
} Place;
typedef struct {
    Place from, to;
    float fee, collect_by;  // an empty slot has no fee
} Offer;
typedef struct {
    Offer offers[OFFERS];
    Place van;
    float now, next_offer, takings;
} Shift;
typedef struct {
    struct {
        Place from, to;
        float approach_km, trip_km, fee, minutes_to_collect;
    } offers[OFFERS];
    Place van;
    float minutes_left, takings;
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_set("offers", OFFERS, 8);
    spec->obs_parts[1] = puf_floats("van", 4);
    spec->action_parts[0] = puf_picks("take", "offers", OFFERS, 1, 1);
    spec->max_steps = SHIFT / HANDLING;
    return NULL;
}

static float km(Place a, Place b) { return fabsf(a.x - b.x) + fabsf(a.y - b.y); }
static float route_km(const Shift *s, const Offer *o) {
    return km(s->van, o->from) + km(o->from, o->to);
}
static float minutes(const Shift *s, const Offer *o) {
    return HANDLING + MINUTES_A_KM * route_km(s, o);
}
static Place within(PufRng *rng, float reach) {
    const float x = puf_rng_uniform(rng, -reach, reach);
    return (Place){x, puf_rng_uniform(rng, -reach, reach)};
}

static bool can_take(const Shift *s, const Offer *o) {
    return o->fee && s->now + MINUTES_A_KM * km(s->van, o->from) <= o->collect_by &&
           s->now + minutes(s, o) <= SHIFT;
}

// Most parcels start in the centre. Offers that find the board full go to other couriers.
static void post_offers(Shift *s, PufRng *rng) {
    for (; s->next_offer <= s->now; s->next_offer -= 4 * logf(1 - puf_rng_float(rng))) {
        Offer *o = s->offers;
        while (o < s->offers + OFFERS && o->fee && o->collect_by >= s->next_offer) o++;
        if (o == s->offers + OFFERS) continue;
        o->from = within(rng, puf_rng_chance(rng, .7f) ? 3 : CITY), o->to = within(rng, CITY);
        o->fee = (3 + .9f * km(o->from, o->to)) * puf_rng_uniform(rng, .7f, 1.5f);
        o->collect_by = s->next_offer + puf_rng_uniform(rng, 15, 60);
    }
    for (Offer *o = s->offers; o < s->offers + OFFERS; o++)
        if (o->collect_by < s->now) *o = (Offer){0};
}

static void reset(const Config *config, Shift *s, PufRng *rng, const PufTask *task) {
    *s = (Shift){.next_offer = -30};
    post_offers(s, rng);
}

static PufOutcome step(const Config *config, Shift *s, PufRng *rng, PufAction action) {
    if (*action.discrete == WAIT) {
        s->now += PAUSE;
    } else {
        Offer *o = &s->offers[*action.discrete];
        if (!can_take(s, o)) return (PufOutcome){0};
        s->takings += o->fee - COST_A_KM * route_km(s, o);
        s->now += minutes(s, o), s->van = o->to;
        *o = (Offer){0};
    }
    if (s->now >= SHIFT)
        return (PufOutcome){s->takings - COST_A_KM * km(s->van, (Place){0, 0}), true};
    post_offers(s, rng);
    return (PufOutcome){0};
}

static void mask(const Config *config, const Shift *s, uint8_t *allowed) {
    for (int i = 0; i < OFFERS; i++) allowed[i] = can_take(s, &s->offers[i]);
    allowed[WAIT] = 1;
}

static void observe(const Config *config, const Shift *s, void *obs) {
    Seen *seen = memset(obs, 0, sizeof *seen);
    for (int i = 0; i < OFFERS; i++) {
        const Offer *o = &s->offers[i];
        if (!o->fee) continue;
        seen->offers[i].from = o->from, seen->offers[i].to = o->to, seen->offers[i].fee = o->fee;
        seen->offers[i].approach_km = km(s->van, o->from),
        seen->offers[i].trip_km = km(o->from, o->to);
        seen->offers[i].minutes_to_collect = o->collect_by - s->now;
    }
    seen->van = s->van, seen->minutes_left = SHIFT - s->now, seen->takings = s->takings;
}

// Takes the offer that pays best by the minute, unless none makes 9 an hour.
static void expert(const Config *config, const Shift *s, PufRng *rng, int agent, PufChoice action) {
    float best = 9 / 60.f;
    *action.discrete = WAIT;
    for (int i = 0; i < OFFERS; i++) {
        const Offer *o = &s->offers[i];
        const float rate = (o->fee - COST_A_KM * route_km(s, o)) / minutes(s, o);
        if (can_take(s, o) && rate > best) best = rate, *action.discrete = i;
    }
}

PUF_ENV(Config, Shift, .name = "courier", .summary = "Choose a courier's deliveries",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .mask = mask,
        .expert = expert)
