// A side-scrolling platformer on generated levels: pits, steps, spikes, walkers and coins. 60
// frames a second. Score: tiles travelled + 5 a coin + 5 a stomp + 50 for the flag.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { W = 100, H = 14, FOES = 12, VW = 13, VH = 11, FRAMES = 1800 };
enum { AIR, SOLID, SPIKE, COIN };
typedef struct {
    int32_t hold;
    float death;
} Config;
static const PufParam PARAMS[] = {PUF_INT(hold, 1, 1, 8, "frames an action lasts"),
                                  PUF_FLOAT(death, 0, 0, 1000, "training penalty for dying"),
                                  {0}};
typedef struct {
    float x, y, v, lo, hi;
    bool alive;
} Foe;
typedef struct {
    float x, y, vx, vy, best;
    bool ground, held, dead, won;
    int frame, coins, stomps;
    Foe foes[FOES];
} Body;
typedef struct {
    uint8_t tile[W][H];
    Body b;
} Game;
static int at(const Game *g, float x, float y) {
    int i = (int)floorf(x), j = (int)floorf(y);
    return i < 0 ? SOLID : i >= W || j < 0 || j >= H ? AIR : g->tile[i][j];
}
static bool hits(const Game *g, float x, float y) {
    return at(g, x - .3f, y) == SOLID || at(g, x + .3f, y) == SOLID ||
           at(g, x - .3f, y + .9f) == SOLID || at(g, x + .3f, y + .9f) == SOLID;
}
static void reset(const Config *c, Game *g, PufRng *r, const PufTask *t) {
    memset(g, 0, sizeof *g);
    int x = 0, h = 3, n = 0;
    while (x < W) {
        int len = x ? 2 + puf_rng_below(r, 6) : 6, kind = x && x < W - 10 ? puf_rng_below(r, 4) : 0;
        if (x >= W - 10) len = 10;
        for (int i = x; i < x + len && i < W; i++)
            for (int j = 0; j < h; j++) g->tile[i][j] = SOLID;
        if (kind == 1 && len >= 5) g->tile[x + 2][h] = SPIKE;
        if (kind >= 2 && len >= 4 && n < FOES)
            g->b.foes[n++] = (Foe){x + len - 1.f, h, -.04f, x + .5f, x + len - .5f, true};
        if (x && x + len < W && puf_rng_chance(r, .7f))
            g->tile[x + puf_rng_below(r, len)][h + 1 + puf_rng_below(r, 3)] = COIN;
        x += len;
        int gap = x < W - 12 && puf_rng_chance(r, .6f) ? 1 + puf_rng_below(r, 4) : 0;
        x += gap, h += puf_rng_below(r, gap > 2 ? 4 : 5) - 2;
        h = h < 1 ? 1 : h > 8 ? 8 : h;
    }
    g->b.x = g->b.best = 1.5f, g->b.y = 3, g->b.ground = true;
}
static void frame(const Game *g, Body *b, int move, bool jump) {
    b->vx = fmaxf(-.15f, fminf(.15f, move ? b->vx + move * (b->ground ? .02f : .01f)
                                          : b->vx * (b->ground ? .8f : .97f)));
    if (jump && !b->held && b->ground) b->vy = .3f;
    b->held = jump;
    b->vy = fmaxf(-.4f, b->vy - (jump || b->vy < 0 ? .015f : .04f));  // hold to jump higher
    if (hits(g, b->x + b->vx, b->y))
        b->vx = 0;
    else
        b->x += b->vx;
    b->ground = false;
    if (hits(g, b->x, b->y + b->vy)) {
        if (b->vy < 0) b->ground = true, b->y = floorf(b->y);
        b->vy = 0;
    } else
        b->y += b->vy;
    for (Foe *f = b->foes; f < b->foes + FOES; f++)
        if (f->alive) {
            f->x += f->v;
            if (f->x < f->lo || f->x > f->hi) f->v = -f->v;
            if (fabsf(f->x - b->x) < .7f && fabsf(f->y - b->y) < .8f) {
                if (b->vy < 0 && b->y > f->y + .3f)
                    f->alive = false, b->vy = .2f, b->stomps++;
                else
                    b->dead = true;
            }
        }
    if (b->y < -1 || at(g, b->x, b->y + .3f) == SPIKE) b->dead = true;
    b->best = fmaxf(b->best, b->x), b->won = b->x > W - 2, b->frame++;
}
static float points(const Body *b) {
    return b->best - 1.5f + 5 * (b->coins + b->stomps) + 50 * b->won;
}
static PufOutcome step(const Config *c, Game *g, PufRng *r, PufAction a) {
    Body *b = &g->b;
    float before = points(b);
    for (int i = 0; i < c->hold && !b->dead && !b->won; i++) {
        frame(g, b, a.discrete[0] - 1, a.discrete[1]);
        if (at(g, b->x, b->y + .5f) == COIN)
            g->tile[(int)b->x][(int)(b->y + .5f)] = AIR, b->coins++;
    }
    return (PufOutcome){points(b) - before - c->death * b->dead, b->dead || b->won};
}
static const char *describe(Config *c, PufSpec *s) {
    s->obs_parts[0] = puf_floats("me", 6);
    s->obs_parts[1] = puf_floats("foes", 8);
    s->obs_parts[2] = puf_picture("tiles", VH, VW, 3);
    s->action_parts[0] = puf_choice("move", 3);
    s->action_parts[1] = puf_choice("jump", 2);
    s->max_steps = FRAMES / c->hold;
    return NULL;
}
typedef struct {
    float me[6], foes[2][4];
    uint8_t tiles[VH][VW][3];
} Seen;
static void observe(const Config *c, const Game *g, void *out) {
    Seen *o = out;
    const Body *b = &g->b;
    memset(o, 0, sizeof *o);
    const float me[6] = {
        b->x - floorf(b->x), b->y - floorf(b->y), b->vx, b->vy, b->ground, b->held};
    memcpy(o->me, me, sizeof me);
    int n = 0;
    for (const Foe *f = b->foes; f < b->foes + FOES && n < 2; f++)
        if (f->alive && f->x > b->x - 3 && f->x < b->x + 9) {
            float *p = o->foes[n++];
            p[0] = 1, p[1] = f->x - b->x, p[2] = f->y - b->y, p[3] = f->v;
        }
    for (int j = 0; j < VH; j++)
        for (int i = 0; i < VW; i++) {
            int t = at(g, b->x + i - 3, b->y + j - 6);
            if (t) o->tiles[j][i][t - 1] = 1;
        }
}
// The script tries a few canned manoeuvres on a copy of the player, and takes the safe one that
// gets furthest.
static void expert(const Config *c, const Game *g, PufRng *r, int agent, PufChoice a) {
    static const int plans[][3] = {
        {1, 0, 60}, {1, 60, 60}, {1, 8, 60}, {1, 60, 16}, {1, 0, 8},
        {0, 60, 0}, {0, 0, 0},   {-1, 0, 8}, {-1, 60, 8}};  // move, jump for, move for
    float top = -1e9f;
    for (int p = 0; p < 9; p++) {
        Body b = g->b;
        int coin = 0, t = 0;
        for (; t < 60 && !b.dead && !b.won && (t < 12 || !b.ground); t++) {
            frame(g, &b, t < plans[p][2] ? plans[p][0] : 0, t < plans[p][1]);
            coin |= at(g, b.x, b.y + .5f) == COIN;
        }
        float v = 10 * (b.x - g->b.x) / t + 2 * coin + 2 * (b.stomps - g->b.stomps) +
                  .05f * (b.y - g->b.y) - .01f * p;
        for (int k = 0; k < 6 && !b.dead && !b.won; k++)
            frame(g, &b, -1, false);  // can it still brake?
        if (b.dead || (!b.won && !b.ground && b.vy < 0)) v = -100 + t * .1f;
        if (v > top)
            top = v, a.discrete[0] = plans[p][0] + 1,
            a.discrete[1] = plans[p][1] > 0 && !(g->b.ground && g->b.held);
    }
}
static void report(const Config *c, const Game *g, const PufEpisode *e, PufReport *r) {
    r->score = points(&g->b), r->perf = g->b.won;
}
PUF_ENV(Config, Game, .name = "runner", .state_version = 1, .params = PARAMS, .describe = describe,
        .reset = reset, .step = step, .observe = observe, .expert = expert, .report = report)
