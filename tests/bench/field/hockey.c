// Hockey: one point of air hockey against a scripted mallet; the action is your mallet's velocity.
// The score is 1 for a goal, -1 for a goal against, and 0 if twenty seconds pass without either.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { FRAMES = 8 };  // of physics in a step, which is a fifteenth of a second
// Metres and seconds, from the centre spot. The player defends the end at y = -END.
static const float DT = 1 / 120.f, SIDE = .5f, END = 1, GOAL = .17f, PUCK = .035f, MALLET = .05f;
static const float PLAYER_SPEED = 2, RIVAL_SPEED = 1.2f, PUCK_SPEED = 5;

typedef struct {
    int unused;
} Config;
typedef struct {
    float x, y, vx, vy;
} Disc;
typedef struct {
    Disc puck, player, rival;
} Table;  // also the observation

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = sizeof(Table) / sizeof(float);
    spec->action_parts[0] = puf_box("velocity", 2, -PLAYER_SPEED, PLAYER_SPEED);
    spec->max_steps = 300;
    return NULL;
}

static float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
static void limit(float *vx, float *vy, float most) {
    float squared = *vx * *vx + *vy * *vy;
    if (squared > most * most) *vx *= most / sqrtf(squared), *vy *= most / sqrtf(squared);
}

static void reset(const Config *config, Table *t, PufRng *rng, const PufTask *task) {
    *t = (Table){.player.y = -.8f, .rival.y = .8f};
    t->puck.x = puf_rng_uniform(rng, -.3f, .3f), t->puck.vx = puf_rng_uniform(rng, -.5f, .5f);
    t->puck.vy = puf_rng_uniform(rng, .3f, .8f);
    if (puf_rng_chance(rng, .5f)) t->puck.vy *= -1;
}

// Eases a mallet to a velocity, keeps it between two lines, and lets it strike the puck.
static void drive(Disc *m, float vx, float vy, float low, float high, Disc *puck) {
    m->vx += .25f * (vx - m->vx), m->vy += .25f * (vy - m->vy);
    float x = m->x + DT * m->vx, y = m->y + DT * m->vy, reach = PUCK + MALLET;
    m->x = clamp(x, MALLET - SIDE, SIDE - MALLET), m->y = clamp(y, low + MALLET, high - MALLET);
    if (m->x != x) m->vx = 0;
    if (m->y != y) m->vy = 0;
    float nx = puck->x - m->x, ny = puck->y - m->y, squared = nx * nx + ny * ny;
    if (squared > reach * reach || squared < 1e-10f) return;
    nx /= sqrtf(squared), ny /= sqrtf(squared);
    float closing = fmaxf(0, (m->vx - puck->vx) * nx + (m->vy - puck->vy) * ny);
    *puck = (Disc){m->x + reach * nx, m->y + reach * ny, puck->vx + 1.8f * closing * nx,
                   puck->vy + 1.8f * closing * ny};
    limit(&puck->vx, &puck->vy, PUCK_SPEED);
}

static PufOutcome step(const Config *config, Table *t, PufRng *rng, PufAction action) {
    Disc *p = &t->puck;
    float vx = action.box[0], vy = action.box[1];
    limit(&vx, &vy, PLAYER_SPEED);
    // The rival shadows the puck from its goal, and lunges at a slow one in its half. Its hand
    // shakes.
    bool lunges = p->y > 0 && fabsf(p->vy) < 1.2f && p->y < t->rival.y;
    float x = lunges ? p->x + .1f * p->vx : .4f * p->x, y = lunges ? p->y + .1f * p->vy : .88f;
    float rx = 12 * (x + puf_rng_uniform(rng, -.03f, .03f) - t->rival.x),
          ry = 12 * (y - t->rival.y);
    limit(&rx, &ry, RIVAL_SPEED);
    for (int frame = 0; frame < FRAMES; frame++) {
        p->vx *= .9993f, p->vy *= .9993f, p->x += DT * p->vx, p->y += DT * p->vy;
        drive(&t->player, vx, vy, -END, 0, p);
        drive(&t->rival, rx, ry, 0, END, p);
        if (fabsf(p->x) > SIDE - PUCK)
            p->x = copysignf(SIDE - PUCK, p->x), p->vx = copysignf(.9f * p->vx, -p->x);
        if (fabsf(p->y) < END - PUCK) continue;
        if (fabsf(p->x) < GOAL) return (PufOutcome){p->y > 0 ? 1 : -1, true};
        p->y = copysignf(END - PUCK, p->y), p->vy = copysignf(.9f * p->vy, -p->y);
    }
    return (PufOutcome){0, false};
}

static void observe(const Config *config, const Table *t, void *obs) { memcpy(obs, t, sizeof *t); }

// Guards the goal. Gets behind a slow puck in its half, and drives it at the corner the rival has
// left.
static void expert(const Config *config, const Table *t, PufRng *rng, int agent, PufChoice action) {
    const Disc *p = &t->puck, *me = &t->player;
    float x = clamp(.4f * (p->x + .08f * p->vx), -GOAL, GOAL), y = -.88f;
    if (p->y < 0 && fabsf(p->vy) < 1.2f && p->y > me->y) {
        float px = p->x + .08f * p->vx, py = p->y + .08f * p->vy;
        float ax = copysignf(.12f, -t->rival.x) - px, ay = END - py;
        limit(&ax, &ay, 1);
        float off_line = fabsf((px - me->x) * ay - (py - me->y) * ax),
              reach = off_line < .04f ? .1f : -.12f;
        x = px + reach * ax, y = py + reach * ay;
    }
    float vx = 12 * (x - me->x), vy = 12 * (y - me->y);
    limit(&vx, &vy, .999f * PLAYER_SPEED);
    action.box[0] = vx, action.box[1] = vy;
}

PUF_ENV(Config, Table, .name = "hockey", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert)
