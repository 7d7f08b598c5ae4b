// Asteroids: turn, thrust and fire in a field that wraps, with three lives and ever larger waves.
// The score is the points in one minute: 20 for a large rock, 50 for a medium, 100 for a small.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { WIDTH = 800, HEIGHT = 600, ROCKS = 32, SHOTS = 4, SHIP_RADIUS = 10, LARGE = 40, SMALL = 10 };
enum { SHOT_SPEED = 15, SHOT_STEPS = 24, RELOAD_STEPS = 5, SHIELD_STEPS = 60 };
enum { TURN, THRUST, FIRE };

typedef struct {
    int unused;
} Config;
typedef struct {
    float x, y, vx, vy, radius;
} Body;  // pixels and steps; radius 0 is no body
typedef struct {
    Body ship, rocks[ROCKS], shots[SHOTS];
    float heading;
    int shot_life[SHOTS], lives, wave, reload, shield;
} Game;
typedef struct {
    Body rocks[ROCKS];  // relative to the ship: x is ahead, and y to its left
    float vx, vy, lives, reload, shots_free, shield;
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_set("rocks", ROCKS, 5);
    spec->obs_parts[1] = puf_floats("ship", 6);
    spec->action_parts[TURN] = puf_choice("turn", 3);  // right, none, left
    spec->action_parts[THRUST] = puf_choice("thrust", 2);
    spec->action_parts[FIRE] = puf_choice("fire", 2);
    spec->max_steps = 1800;
    return NULL;
}

static float wrap(float x, float size) {
    return x > size / 2 ? x - size : x < -size / 2 ? x + size : x;
}
static void drift(Body *b) { b->x = wrap(b->x + b->vx, WIDTH), b->y = wrap(b->y + b->vy, HEIGHT); }
static bool touch(const Body *a, const Body *b) {
    float dx = wrap(a->x - b->x, WIDTH), dy = wrap(a->y - b->y, HEIGHT),
          reach = a->radius + b->radius;
    return dx * dx + dy * dy < reach * reach;
}

static void add_rock(Game *g, PufRng *rng, float x, float y, float radius) {
    float angle = puf_rng_uniform(rng, 0, 6.2832f),
          speed = puf_rng_uniform(rng, 1, 5.5f - radius / 13);
    int i = 0;
    while (i < ROCKS && g->rocks[i].radius) i++;
    if (i < ROCKS) g->rocks[i] = (Body){x, y, speed * cosf(angle), speed * sinf(angle), radius};
}

static void next_wave(Game *g, PufRng *rng) {
    g->wave++;
    for (int i = 0; i < 3 + g->wave && i < ROCKS / 4; i++) {
        float angle = puf_rng_uniform(rng, 0, 6.2832f), far = puf_rng_uniform(rng, 200, 300);
        add_rock(g, rng, wrap(g->ship.x + far * cosf(angle), WIDTH),
                 wrap(g->ship.y + far * sinf(angle), HEIGHT), LARGE);
    }
}

static int shatter(Game *g, PufRng *rng, Body *rock) {
    Body old = *rock;
    rock->radius = 0;
    for (int i = 0; i < 2 && old.radius > SMALL; i++)
        add_rock(g, rng, old.x, old.y, old.radius / 2);
    return old.radius == LARGE ? 20 : old.radius == SMALL ? 100 : 50;
}

static void reset(const Config *config, Game *g, PufRng *rng, const PufTask *task) {
    *g = (Game){
        .ship.radius = SHIP_RADIUS, .heading = puf_rng_uniform(rng, -3.14f, 3.14f), .lives = 3};
    next_wave(g, rng);
}

static PufOutcome step(const Config *config, Game *g, PufRng *rng, PufAction action) {
    Body *ship = &g->ship;
    g->heading = wrap(g->heading + .14f * (action.discrete[TURN] - 1), 6.2832f);
    float c = cosf(g->heading), s = sinf(g->heading), push = .3f * action.discrete[THRUST];
    ship->vx = .975f * ship->vx + push * c, ship->vy = .975f * ship->vy + push * s;
    drift(ship);
    g->reload -= g->reload > 0, g->shield -= g->shield > 0;
    int points = 0, rocks = 0;
    for (int i = 0; i < SHOTS; i++) {
        if (action.discrete[FIRE] && !g->reload && !g->shot_life[i]) {
            g->shots[i] =
                (Body){ship->x, ship->y, ship->vx + SHOT_SPEED * c, ship->vy + SHOT_SPEED * s, 2};
            g->shot_life[i] = SHOT_STEPS, g->reload = RELOAD_STEPS;
        }
        if (g->shot_life[i]) drift(&g->shots[i]), g->shot_life[i]--;
        for (Body *rock = g->rocks; rock < g->rocks + ROCKS && g->shot_life[i]; rock++)
            if (rock->radius && touch(rock, &g->shots[i]))
                points += shatter(g, rng, rock), g->shot_life[i] = 0;
    }
    for (Body *rock = g->rocks; rock < g->rocks + ROCKS; rock++) {
        if (!rock->radius) continue;
        rocks++, drift(rock);
        if (g->shield || !touch(rock, ship)) continue;
        points += shatter(g, rng, rock), g->lives--, g->shield = SHIELD_STEPS;
        *ship = (Body){.radius = SHIP_RADIUS};
    }
    if (!rocks) next_wave(g, rng);
    return (PufOutcome){points, g->lives == 0};
}

static void observe(const Config *config, const Game *g, void *obs) {
    Seen *seen = memset(obs, 0, sizeof *seen);
    float c = cosf(g->heading), s = sinf(g->heading);
    for (int i = 0; i < ROCKS; i++) {
        const Body *rock = &g->rocks[i];
        if (!rock->radius) continue;
        float x = wrap(rock->x - g->ship.x, WIDTH), y = wrap(rock->y - g->ship.y, HEIGHT);
        float vx = rock->vx - g->ship.vx, vy = rock->vy - g->ship.vy;
        seen->rocks[i] =
            (Body){c * x + s * y, c * y - s * x, c * vx + s * vy, c * vy - s * vx, rock->radius};
    }
    seen->vx = c * g->ship.vx + s * g->ship.vy, seen->vy = c * g->ship.vy - s * g->ship.vx;
    seen->lives = g->lives, seen->reload = g->reload, seen->shield = g->shield;
    for (int i = 0; i < SHOTS; i++) seen->shots_free += !g->shot_life[i];
}

// Leads the rock that is cheapest to reach, fires when any is lined up, and closes in on far ones.
static void expert(const Config *config, const Game *g, PufRng *rng, int agent, PufChoice action) {
    Seen seen;
    observe(config, g, &seen);
    float best = INFINITY, bearing = 0, range = 0;
    bool lined_up = false;
    for (const Body *rock = seen.rocks; rock < seen.rocks + ROCKS; rock++) {
        if (!rock->radius) continue;
        float distance = sqrtf(rock->x * rock->x + rock->y * rock->y), time = distance / SHOT_SPEED;
        float x = rock->x + time * rock->vx, y = rock->y + time * rock->vy, angle = atan2f(y, x);
        float cost = sqrtf(x * x + y * y) - rock->radius + 40 * fabsf(angle);
        if (cost < best) best = cost, bearing = angle, range = distance;
        lined_up |= x > 0 && x < SHOT_SPEED * SHOT_STEPS && fabsf(y) < rock->radius + 5;
    }
    action.discrete[TURN] = bearing > .07f ? 2 : bearing < -.07f ? 0 : 1;
    action.discrete[THRUST] = range > 250 && fabsf(bearing) < .3f && seen.vx < 3;
    action.discrete[FIRE] = lined_up;
}

PUF_ENV(Config, Game, .name = "asteroids", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert)
