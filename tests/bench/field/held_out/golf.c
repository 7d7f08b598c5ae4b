// One hole of minigolf, on a sloping green with boards round it and three posts. A step is a putt.
// The score is minus the strokes. After seven the ball is picked up, which costs two more.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { POSTS = 3, STROKES = 7 };
enum { AIM, PACE };
static const float LENGTH = 8, WIDTH = 3, CUP = .09f;  // m
static const float FRICTION = .7f, BOUNCE = .75f;      // m/s^2; the share of speed kept
static const float DROPS_UNDER = 1.4f, DT = .03f;      // m/s; s

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float x, y;
} Vec;
typedef struct {
    Vec at;
    float radius;
} Post;
typedef struct {
    Vec ball, cup, slope;  // the slope is an acceleration
    Post posts[POSTS];
    int32_t strokes;
} Hole;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 7 + 3 * POSTS;
    spec->action_parts[0] = puf_angle("aim");
    spec->action_parts[1] = puf_box("pace", 1, .2f, 4.5f);  // m/s
    spec->max_steps = STROKES;
    return NULL;
}

static Vec sub(Vec a, Vec b) { return (Vec){a.x - b.x, a.y - b.y}; }
static Vec along(Vec from, Vec way, float by) {
    return (Vec){from.x + by * way.x, from.y + by * way.y};
}
static float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y; }
static Vec spot(PufRng *rng, float from, float to) {
    const float x = puf_rng_uniform(rng, from, to);
    return (Vec){x, puf_rng_uniform(rng, .5f, WIDTH - .5f)};
}

static void reset(const Config *config, Hole *h, PufRng *rng, const PufTask *task) {
    h->ball = spot(rng, .4f, .8f), h->cup = spot(rng, 6.5f, 7.5f), h->strokes = 0;
    h->slope.x = puf_rng_uniform(rng, -.08f, .08f), h->slope.y = puf_rng_uniform(rng, -.08f, .08f);
    for (int i = 0; i < POSTS; i++) {
        h->posts[i].at = spot(rng, 2 + 1.5f * i, 2.6f + 1.5f * i);
        h->posts[i].radius = puf_rng_uniform(rng, .15f, .4f);
    }
}

static bool roll_drops(Hole *h, Vec v) {
    Vec *ball = &h->ball;
    for (float speed; (speed = sqrtf(dot(v, v))) > FRICTION * DT;) {
        *ball = along(*ball, v, DT);
        v = along(along(v, v, -FRICTION * DT / speed), h->slope, DT);
        if ((ball->x < 0 && v.x < 0) || (ball->x > LENGTH && v.x > 0)) v.x *= -BOUNCE;
        if ((ball->y < 0 && v.y < 0) || (ball->y > WIDTH && v.y > 0)) v.y *= -BOUNCE;
        for (const Post *post = h->posts; post < h->posts + POSTS; post++) {
            const Vec out = sub(*ball, post->at);
            if (dot(out, out) < post->radius * post->radius && dot(out, v) < 0)
                v = along(v, out, -(1 + BOUNCE) * dot(out, v) / dot(out, out));
        }
        const Vec miss = sub(*ball, h->cup);
        if (dot(miss, miss) < CUP * CUP && speed < DROPS_UNDER) return true;
    }
    return false;
}

static PufOutcome step(const Config *config, Hole *h, PufRng *rng, PufAction action) {
    const float aim = action.box[AIM] + puf_rng_uniform(rng, -.025f, .025f);  // no hand is steady
    const float pace = action.box[PACE] * puf_rng_uniform(rng, .94f, 1.06f);
    h->strokes++;
    if (roll_drops(h, (Vec){pace * cosf(aim), pace * sinf(aim)})) return (PufOutcome){-1, true};
    return h->strokes == STROKES ? (PufOutcome){-3, true} : (PufOutcome){-1, false};
}

static void observe(const Config *config, const Hole *h, void *obs) {
    const Vec cup = sub(h->cup, h->ball);
    const float own[7] = {h->ball.x, h->ball.y, cup.x, cup.y, h->slope.x, h->slope.y, h->strokes};
    float *out = (float *)memcpy(obs, own, sizeof own) + 7;
    for (const Post *post = h->posts; post < h->posts + POSTS; post++)
        *out++ = post->at.x - h->ball.x, *out++ = post->at.y - h->ball.y, *out++ = post->radius;
}

static bool is_clear(const Hole *h, Vec way, float distance) {
    for (const Post *post = h->posts; post < h->posts + POSTS; post++) {
        const Vec to = sub(post->at, h->ball);
        const float ahead = dot(to, way), aside = fabsf(to.x * way.y - to.y * way.x);
        if (ahead > 0 && ahead < distance && aside < post->radius + .08f) return false;
    }
    return true;
}

// Putts to stop a foot past the cup, with some borrow for the slope, on the nearest clear line.
static void expert(const Config *config, const Hole *h, PufRng *rng, int agent, PufChoice action) {
    const Vec cup = sub(h->cup, h->ball);
    const float distance = sqrtf(dot(cup, cup));
    const Vec line = along(cup, h->slope, -.5f * distance / FRICTION);
    float aim = atan2f(line.y, line.x);
    for (int i = 1; i < 60 && !is_clear(h, (Vec){cosf(aim), sinf(aim)}, distance); i++)
        aim += (i % 2 ? .04f : -.04f) * i;
    const float braking = FRICTION - dot(h->slope, (Vec){cosf(aim), sinf(aim)});
    action.box[AIM] = atan2f(sinf(aim), cosf(aim));
    action.box[PACE] = sqrtf(2 * braking * (distance + .3f));
}

PUF_ENV(Config, Hole, .name = "golf", .summary = "A hole of minigolf", .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert)
