// Lots in any of the slots, or on the cells of a floor. One step pays for picking the dearest, or
// the cheapest if the sign says so. A choice and a box lie around the pick, and count for nothing.
#include <puffer/env.h>

enum { MOST_SLOTS = 80, LINES = 3, COLUMNS = 4, GEARS = 2 };
enum { GEAR, LOT, PUSH };

typedef struct {
    int32_t slots, each, others, fault;
    bool declared, on_floor, masks, scarce, shuffled;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(slots, 6, 2, MOST_SLOTS, ""),
    PUF_INT(each, 1, -1, 99999, "choices for each lot, of which the last counts"),
    PUF_INT(others, 0, -1, 9, ""),
    PUF_INT(fault, 0, 0, 7, "a way in which its pick is wrong"),
    PUF_BOOL(declared, true, ""),
    PUF_BOOL(on_floor, false, "the lots are the cells of a grid"),
    PUF_BOOL(masks, false, "a third of the pick's entries are masked"),
    PUF_BOOL(scarce, false, "with masks, all but one in 11 are"),
    PUF_BOOL(shuffled, false, "the slots come backwards"),
    {0},
};

typedef struct {
    float sign, prices[MOST_SLOTS];  // 0: no lot
    uint32_t phase;                  // of the mask
} Auction;

static int entries(const Config *config) { return config->slots * config->each + config->others; }

static const char *describe(Config *config, PufSpec *spec) {
    if (config->on_floor) config->slots = LINES * COLUMNS;
    const PufObsPart floor = {"lots", PUF_FLOAT32, {LINES, COLUMNS, 2, 0}, false};
    spec->obs_parts[0] = puf_floats("sign", 1);
    spec->obs_parts[1] = config->on_floor ? floor : puf_set("lots", config->slots, 2);
    const char *names[] = {"lots", "lost", NULL, "sign", "lots", "lots", "lots", "lots"};
    if (config->fault == 4) spec->obs_parts[1] = puf_picture("lots", 2, 6, 7);
    if (config->fault == 7) spec->obs_parts[1] = puf_set("lots", config->slots + 1, 2);
    if (config->fault == 5) spec->team_specs[0] = puf_team("blind", "sign", NULL);
    spec->action_parts[GEAR] = puf_choice("gear", GEARS);
    spec->action_parts[LOT] =
        config->declared
            ? puf_picks("lot", names[config->fault], config->slots, config->each, config->others)
            : puf_choice("lot", entries(config));
    if (config->fault == 6) spec->action_parts[LOT] = puf_pick("lot", "lots");
    spec->action_parts[PUSH] = puf_box("push", 1, -1, 1);
    spec->max_steps = 5;
    return NULL;
}

static void reset(const Config *config, Auction *auction, PufRng *rng, const PufTask *task) {
    (void)task;
    const float share = puf_rng_float(rng);
    auction->sign = puf_rng_below(rng, 2) ? 1 : -1;
    auction->phase = (uint32_t)puf_rng_below(rng, 3);
    for (int lot = 0; lot < config->slots; lot++) {
        auction->prices[lot] = puf_rng_float(rng) < 2 * share ? puf_rng_uniform(rng, 1, 2) : 0;
    }
}

static int slot_of(const Config *config, int lot) {
    return config->shuffled ? config->slots - 1 - lot : lot;
}

static int best_choice(const Config *config, const Auction *auction) {
    int best = 0;
    for (int lot = 0; lot < config->slots; lot++) {
        const float price = auction->prices[lot], known = auction->prices[best];
        if (price && (!known || auction->sign * (price - known) > 0)) best = lot;
    }
    return (slot_of(config, best) + 1) * config->each - 1;
}

static PufOutcome step(const Config *config, Auction *auction, PufRng *rng, PufAction action) {
    const bool is_best = action.discrete[LOT] == best_choice(config, auction);
    reset(config, auction, rng, NULL);
    return (PufOutcome){.reward = is_best / 5.f};
}

static void observe(const Config *config, const Auction *auction, void *obs) {
    float *seen = obs;
    seen[0] = auction->sign;
    for (int lot = 0; lot < config->slots; lot++) {
        float *row = seen + 1 + 2 * slot_of(config, lot);
        row[0] = auction->prices[lot] != 0, row[1] = auction->prices[lot];
    }
}

static void mask(const Config *config, const Auction *auction, uint8_t *allowed) {
    for (int i = 0; i < GEARS + entries(config); i++) {
        allowed[i] = !config->masks || i < GEARS ||
                     (config->scarce ? (i + auction->phase) % 11 == 0 : (i + auction->phase) % 3);
    }
}

static void expert(const Config *config, const Auction *auction, PufRng *rng, int agent,
                   PufChoice action) {
    (void)rng, (void)agent;
    action.discrete[LOT] = best_choice(config, auction);
}

PUF_ENV(Config, Auction, .name = "auction", .params = PARAMS, .describe = describe, .reset = reset,
        .step = step, .observe = observe, .mask = mask, .expert = expert)
