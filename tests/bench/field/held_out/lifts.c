// Two lifts serve eight floors for half an hour. In 4 s a car moves one floor, or opens its doors.
// The score is minus the minutes that people spend waiting and riding.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { FLOORS = 8, CARS = 2, CAPACITY = 8, LONGEST_QUEUE = 20, SECONDS = 4 };
enum { UP, DOWN, OPEN_FOR_UP, OPEN_FOR_DOWN, ORDERS };

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    int32_t floor, way, load;
    int32_t bound_for[FLOORS];
} Car;
typedef struct {
    Car cars[CARS];
    int32_t waiting[FLOORS][2];  // to go up, and down
    float arriving, leaving;     // the shares of trips from the lobby, and to it
} Building;
typedef struct {
    float waiting[FLOORS][2];
    struct {
        float is_at[FLOORS], buttons[FLOORS], way, load;
    } cars[CARS];
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = sizeof(Seen) / sizeof(float);
    spec->action_dims = CARS;
    for (int car = 0; car < CARS; car++) spec->action_sizes[car] = ORDERS;
    spec->max_steps = 1800 / SECONDS;
    return NULL;
}

static void reset(const Config *config, Building *b, PufRng *rng, const PufTask *task) {
    *b = (Building){.arriving = puf_rng_uniform(rng, .1f, .7f)};
    b->leaving = .8f - b->arriving;
    b->cars[1].floor = FLOORS / 2;
}

static int destination(const Building *b, int from, int way, PufRng *rng) {
    if (way == UP) return from + 1 + puf_rng_below(rng, FLOORS - 1 - from);
    return puf_rng_chance(rng, b->leaving / (b->leaving + .1f)) ? 0 : puf_rng_below(rng, from);
}

static void obey(Building *b, Car *car, int order, PufRng *rng) {
    car->way = order % 2;
    if (order == UP) car->floor += car->floor < FLOORS - 1;
    if (order == DOWN) car->floor -= car->floor > 0;
    if (order < OPEN_FOR_UP) return;
    car->load -= car->bound_for[car->floor], car->bound_for[car->floor] = 0;
    for (int32_t *queue = &b->waiting[car->floor][car->way]; *queue && car->load < CAPACITY;
         --*queue)
        car->bound_for[destination(b, car->floor, car->way, rng)]++, car->load++;
}

static void arrive(Building *b, PufRng *rng) {
    const float kind = puf_rng_float(rng);
    const int floor = kind < b->arriving ? 0 : 1 + puf_rng_below(rng, FLOORS - 1);
    int32_t *queue =
        &b->waiting[floor][floor == 0 || (kind > .9f && floor < FLOORS - 1) ? UP : DOWN];
    *queue += *queue < LONGEST_QUEUE;  // or else they take the stairs
}

static PufOutcome step(const Config *config, Building *b, PufRng *rng, PufAction action) {
    int people = 0;
    for (int i = 0; i < CARS; i++)
        obey(b, &b->cars[i], action.discrete[i], rng), people += b->cars[i].load;
    for (int second = 0; second < SECONDS; second++)
        if (puf_rng_chance(rng, .12f)) arrive(b, rng);
    for (int floor = 0; floor < FLOORS; floor++)
        people += b->waiting[floor][UP] + b->waiting[floor][DOWN];
    return (PufOutcome){.reward = -people * SECONDS / 60.f};
}

static void observe(const Config *config, const Building *b, void *obs) {
    Seen *seen = obs;
    for (int floor = 0; floor < FLOORS; floor++)
        for (int way = UP; way <= DOWN; way++) seen->waiting[floor][way] = b->waiting[floor][way];
    for (int i = 0; i < CARS; i++) {
        const Car *car = &b->cars[i];
        for (int floor = 0; floor < FLOORS; floor++) {
            seen->cars[i].is_at[floor] = car->floor == floor;
            seen->cars[i].buttons[floor] = car->bound_for[floor] > 0;
        }
        seen->cars[i].way = car->way == UP ? 1 : -1, seen->cars[i].load = car->load;
    }
}

// A hall call is left to the other car if that one has room, and will come to it first.
static bool answers(const Building *b, const Car *car, int floor, int way) {
    const Car *other = &b->cars[car == b->cars];
    const int sign = way == UP ? 1 : -1, theirs = sign * (floor - other->floor);
    const int mine = __builtin_abs(floor - car->floor);
    const bool is_theirs = other->way == way && other->load < CAPACITY && theirs >= 0 &&
                           (theirs < mine || (theirs == mine && other < car));
    return b->waiting[floor][way] && car->load < CAPACITY && !is_theirs;
}

static bool has_work(const Building *b, const Car *car, int way) {
    const int sign = way == UP ? 1 : -1;
    bool work = answers(b, car, car->floor, way);
    for (int floor = car->floor + sign; floor >= 0 && floor < FLOORS; floor += sign)
        work |= car->bound_for[floor] || answers(b, car, floor, UP) || answers(b, car, floor, DOWN);
    return work;
}

// Collective control: a car sweeps on while it has work ahead, and stops for calls in its
// direction.
static void expert(const Config *config, const Building *b, PufRng *rng, int agent,
                   PufChoice action) {
    for (int i = 0; i < CARS; i++) {
        const Car *car = &b->cars[i];
        const int way = has_work(b, car, car->way) ? car->way : !car->way;
        const bool stops = car->bound_for[car->floor] || answers(b, car, car->floor, way) ||
                           !has_work(b, car, way);
        action.discrete[i] = stops ? OPEN_FOR_UP + way : way;
    }
}

PUF_ENV(Config, Building, .name = "lifts", .summary = "Run a building's lifts",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .expert = expert)
