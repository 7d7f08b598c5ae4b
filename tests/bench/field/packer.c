// Online bin packing: 300 parcels of 10 to 70 kg come down a belt, into four open bins of 100 kg
// each. A bin that cannot take its parcel is shipped and replaced. The score is minus the kg
// shipped empty.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { BINS = 4, CAPACITY = 100, LIGHTEST = 10, HEAVIEST = 70, BELT = 3, PARCELS = 300 };

typedef struct {
    int unused;
} Config;

typedef struct {
    int32_t room[BINS];
    int32_t belt[BELT];  // the parcel in hand, and then the next ones
    int32_t parcels_left;
} Depot;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = BINS + BELT + 1;
    spec->action_sizes[0] = BINS;
    spec->max_steps = PARCELS;
    spec->hides_nothing = true;
    return NULL;
}

static int new_parcel(PufRng *rng) {
    return LIGHTEST + puf_rng_below(rng, HEAVIEST - LIGHTEST + 1);
}

static void reset(const Config *config, Depot *depot, PufRng *rng, const PufTask *task) {
    for (int bin = 0; bin < BINS; bin++) depot->room[bin] = CAPACITY;
    for (int place = 0; place < BELT; place++) depot->belt[place] = new_parcel(rng);
    depot->parcels_left = PARCELS;
}

static PufOutcome step(const Config *config, Depot *depot, PufRng *rng, PufAction action) {
    int32_t *room = &depot->room[*action.discrete];
    int wasted = 0;
    if (*room < depot->belt[0]) wasted = *room, *room = CAPACITY;
    *room -= depot->belt[0];
    depot->parcels_left--;
    for (int place = 1; place < BELT; place++) depot->belt[place - 1] = depot->belt[place];
    depot->belt[BELT - 1] = depot->parcels_left >= BELT ? new_parcel(rng) : 0;
    return (PufOutcome){(float)-wasted, depot->parcels_left == 0};
}

static void observe(const Config *config, const Depot *depot, void *obs) {
    float *out = obs;
    for (int bin = 0; bin < BINS; bin++) *out++ = (float)depot->room[bin];
    for (int place = 0; place < BELT; place++) *out++ = (float)depot->belt[place];
    *out = (float)depot->parcels_left;
}

// Best fit: the tightest bin that takes the parcel. If none does, it ships the fullest.
static void expert(const Config *config, const Depot *depot, PufRng *rng, int agent,
                   PufChoice action) {
    const int32_t *room = depot->room;
    int tightest = -1, fullest = 0;
    for (int bin = 0; bin < BINS; bin++) {
        if (room[bin] < room[fullest]) fullest = bin;
        if (room[bin] >= depot->belt[0] && (tightest < 0 || room[bin] < room[tightest]))
            tightest = bin;
    }
    *action.discrete = tightest >= 0 ? tightest : fullest;
}

PUF_ENV(Config, Depot, .name = "packer", .summary = "Pack parcels into a few open bins",
        .state_version = 1, .describe = describe, .reset = reset, .step = step, .observe = observe,
        .expert = expert)
