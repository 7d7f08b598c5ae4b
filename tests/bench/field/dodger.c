// Dodger: run round a square under a thickening hail of bullets and pick up gems; one hit ends it.
// The score is 10 for each gem and 1 for each second survived.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { BULLETS = 64, NEAREST = 8, GEMS = 3, MOVES = 9, STEPS_A_SECOND = 20 };
static const float HALF = 10, RUN = .3f, HIT = .7f, GRAB = .8f;  // metres and steps

typedef struct {
    int unused;
} Config;
typedef struct {
    float x, y;
} Vec;
typedef struct {
    Vec at, velocity;
} Bullet;
typedef struct {
    Vec at, gems[GEMS];
    Bullet bullets[BULLETS];
    int count, steps;
} Game;
typedef struct {
    Vec at, gems[GEMS];       // gems and bullets are offsets from the player,
    Bullet bullets[NEAREST];  // each nearest first
} Seen;

static const Vec MOVE[MOVES] = {{0, 0},           {1, 0},          {.707f, .707f},
                                {0, 1},           {-.707f, .707f}, {-1, 0},
                                {-.707f, -.707f}, {0, -1},         {.707f, -.707f}};

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = sizeof(Seen) / sizeof(float);
    spec->action_sizes[0] = MOVES;
    spec->max_steps = 1200;
    return NULL;
}

static Vec sub(Vec a, Vec b) { return (Vec){a.x - b.x, a.y - b.y}; }
static float squared(Vec a) { return a.x * a.x + a.y * a.y; }
static float inside(float x) { return x > HALF ? HALF : x < -HALF ? -HALF : x; }
static Vec run(Vec from, int move, float steps) {
    return (Vec){inside(from.x + steps * RUN * MOVE[move].x),
                 inside(from.y + steps * RUN * MOVE[move].y)};
}
static Vec anywhere(PufRng *rng) {
    float x = puf_rng_uniform(rng, 1 - HALF, HALF - 1);
    return (Vec){x, puf_rng_uniform(rng, 1 - HALF, HALF - 1)};
}

// Bullets start outside the square, and one in four is aimed at the player.
static void shoot(Game *g, PufRng *rng) {
    float along = puf_rng_uniform(rng, -HALF, HALF),
          edge = puf_rng_chance(rng, .5f) ? HALF + 2 : -HALF - 2;
    Vec from = puf_rng_chance(rng, .5f) ? (Vec){along, edge} : (Vec){edge, along};
    Vec way = sub(puf_rng_chance(rng, .25f) ? g->at : anywhere(rng), from);
    float scale = puf_rng_uniform(rng, .2f, .5f) / sqrtf(squared(way));
    g->bullets[g->count++] = (Bullet){from, {scale * way.x, scale * way.y}};
}

static void reset(const Config *config, Game *g, PufRng *rng, const PufTask *task) {
    *g = (Game){0};
    for (int i = 0; i < GEMS; i++) g->gems[i] = anywhere(rng);
    while (g->count < NEAREST) shoot(g, rng);
}

static PufOutcome step(const Config *config, Game *g, PufRng *rng, PufAction action) {
    PufOutcome outcome = {++g->steps % STEPS_A_SECOND == 0, false};
    g->at = run(g->at, action.discrete[0], 1);
    for (int i = g->count - 1; i >= 0; i--) {
        Bullet *b = &g->bullets[i];
        b->at.x += b->velocity.x, b->at.y += b->velocity.y;
        outcome.terminated |= squared(sub(b->at, g->at)) < HIT * HIT;
        if (fabsf(b->at.x) > HALF + 2 || fabsf(b->at.y) > HALF + 2) *b = g->bullets[--g->count];
    }
    for (int i = 0; i < GEMS; i++)
        if (squared(sub(g->gems[i], g->at)) < GRAB * GRAB)
            g->gems[i] = anywhere(rng), outcome.reward += 10;
    if (g->count < BULLETS && puf_rng_chance(rng, .3f + g->steps / 1200.f)) shoot(g, rng);
    while (g->count < NEAREST) shoot(g, rng);
    return outcome;
}

static int rank_of(const float *distance, int count, int i) {
    int rank = 0;
    for (int j = 0; j < count; j++)
        rank += (distance[j] < distance[i]) | ((distance[j] == distance[i]) & (j < i));
    return rank;
}

static void observe(const Config *config, const Game *g, void *obs) {
    Seen *seen = obs;
    float distance[BULLETS];
    seen->at = g->at;
    for (int i = 0; i < GEMS; i++) distance[i] = squared(sub(g->gems[i], g->at));
    for (int i = 0; i < GEMS; i++) seen->gems[rank_of(distance, GEMS, i)] = sub(g->gems[i], g->at);
    for (int i = 0; i < BULLETS; i++)
        distance[i] = i < g->count ? squared(sub(g->bullets[i].at, g->at)) : INFINITY;
    for (int i = 0; i < g->count; i++) {
        int rank = rank_of(distance, BULLETS, i);
        if (rank < NEAREST)
            seen->bullets[rank] = (Bullet){sub(g->bullets[i].at, g->at), g->bullets[i].velocity};
    }
}

// Imagines holding each move for a moment, and weighs close shaves against nearing the closest gem.
static void expert(const Config *config, const Game *g, PufRng *rng, int agent, PufChoice action) {
    Seen seen;
    observe(config, g, &seen);
    float best = INFINITY;
    for (int move = 0; move < MOVES; move++) {
        float cost = sqrtf(squared(sub(seen.gems[0], sub(run(seen.at, move, 1), seen.at))));
        for (int t = 1; t <= 5; t++) {
            Vec me = sub(run(seen.at, move, t), seen.at);
            for (const Bullet *b = seen.bullets; b < seen.bullets + NEAREST; b++) {
                float shave =
                    1 - squared(sub((Vec){b->at.x + t * b->velocity.x, b->at.y + t * b->velocity.y},
                                    me));
                if (shave > 0) cost += 10 * shave / t;
            }
        }
        if (cost < best) best = cost, action.discrete[0] = move;
    }
}

PUF_ENV(Config, Game, .name = "dodger", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert)
