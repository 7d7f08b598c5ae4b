// Pond: swim about, eat the fish that are smaller than you and grow. A larger one eats you.
// The score is the sum of the sizes of the fish eaten in a minute.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { WIDTH = 640, HEIGHT = 480, FISH = 16, MARGIN = 60 };  // pixels
static const float DT = .05f, SWIM = 500, DRAG = 2.5f;       // s; px/s^2; 1/s

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float x, y, vx, vy, size;
} Fish;  // a size is a radius
typedef struct {
    Fish me, others[FISH];
} Pond;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_floats("me", 5);
    spec->obs_parts[1] = puf_set("fish", FISH, 5);
    spec->action_parts[0] = puf_box("stick", 2, -1, 1);
    spec->max_steps = 1200;
    return NULL;
}

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }
static float length(float x, float y) { return sqrtf(x * x + y * y); }

// They come in from the sides, and keep pace with the player's growth.
static Fish hatch(float player_size, PufRng *rng) {
    const bool from_left = puf_rng_chance(rng, .5f);
    Fish fish = {.x = from_left ? -MARGIN : WIDTH + MARGIN};
    fish.y = puf_rng_uniform(rng, 0, HEIGHT);
    fish.vx = puf_rng_uniform(rng, 40, 140) * (from_left ? 1 : -1);
    fish.vy = puf_rng_uniform(rng, -15, 15);
    fish.size = puf_rng_uniform(rng, 3, 12 + player_size);
    return fish;
}

static void reset(const Config *config, Pond *p, PufRng *rng, const PufTask *task) {
    p->me = (Fish){WIDTH / 2, HEIGHT / 2, 0, 0, 10};
    for (Fish *fish = p->others; fish < p->others + FISH; fish++) {
        *fish = hatch(p->me.size, rng);
        fish->x += fish->vx * puf_rng_uniform(rng, 0, 2);
    }
}

static PufOutcome step(const Config *config, Pond *p, PufRng *rng, PufAction action) {
    Fish *me = &p->me;
    PufOutcome outcome = {0};
    me->vx += DT * (SWIM * action.box[0] - DRAG * me->vx);
    me->vy += DT * (SWIM * action.box[1] - DRAG * me->vy);
    me->x = clamp(me->x + DT * me->vx, 0, WIDTH), me->y = clamp(me->y + DT * me->vy, 0, HEIGHT);
    for (Fish *fish = p->others; fish < p->others + FISH; fish++) {
        fish->x += DT * fish->vx, fish->y += DT * fish->vy;
        const bool touches = length(fish->x - me->x, fish->y - me->y) < fish->size + me->size;
        if (touches && fish->size >= me->size) {
            outcome.terminated = true;
        } else if (touches) {
            outcome.reward += fish->size;
            me->size = fminf(me->size + .25f * fish->size / me->size, 30);
        }
        if (touches || fish->x < -MARGIN || fish->x > WIDTH + MARGIN) *fish = hatch(me->size, rng);
    }
    return outcome;
}

static void observe(const Config *config, const Pond *p, void *obs) {
    Pond *seen = obs;
    *seen = *p;
    for (Fish *fish = seen->others; fish < seen->others + FISH; fish++)
        fish->x -= p->me.x, fish->y -= p->me.y;
}

// A potential field: the best meal for its distance pulls, and each larger fish nearby pushes.
static void expert(const Config *config, const Pond *p, PufRng *rng, int agent, PufChoice action) {
    const float foresight = .25f, wary = 40, fear = 5;
    const Fish *me = &p->me;
    float best = 0, pull_x = 0, pull_y = 0, push_x = 0, push_y = 0;
    for (const Fish *fish = p->others; fish < p->others + FISH; fish++) {
        const float x = fish->x - me->x + foresight * (fish->vx - me->vx);
        const float y = fish->y - me->y + foresight * (fish->vy - me->vy);
        const float distance = length(x, y) + 1, gap = distance - fish->size - me->size;
        if (fish->size >= me->size) {
            const float alarm = fmaxf(0, 1 - gap / wary), push = fear * alarm * alarm / distance;
            push_x -= push * x, push_y -= push * y;
        } else if (fish->x > 0 && fish->x < WIDTH && fish->y > 0 && fish->y < HEIGHT &&
                   fish->size / distance > best) {
            best = fish->size / distance, pull_x = x / distance, pull_y = y / distance;
        }
    }
    action.box[0] = clamp(pull_x + push_x, -1, 1), action.box[1] = clamp(pull_y + push_y, -1, 1);
}

PUF_ENV(Config, Pond, .name = "pond", .summary = "Eat or be eaten", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
