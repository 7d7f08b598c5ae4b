// Falling blocks on 10 x 20, a placement (turn, column) an action, 500 pieces. 1, 3, 5, 8 points
// for 1 to 4 lines.
#include <puffer/env.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { W = 10, H = 20, FULL = 1023, MOVES = 40, PIECES = 500, FEATS = 8 };
typedef struct {
    int32_t view;
} Config;
static const PufParam PARAMS[] = {
    PUF_INT(view, 0, 0, 3,
            "0 board; 1 heights and holes; 2 each placement's outcome; 3 board as a picture"),
    {0}};
typedef struct {
    uint16_t row[H + 4];
    int piece, next, points, lines, placed;
} Game;
static const int TURNS[7] = {2, 1, 4, 2, 2, 4, 4};
static const uint16_t SHAPE[7][4] = {{0xF, 0x1111},
                                     {0x33},
                                     {0x27, 0x131, 0x72, 0x232},
                                     {0x63, 0x132},
                                     {0x36, 0x231},
                                     {0x17, 0x311, 0x74, 0x223},
                                     {0x47, 0x113, 0x71, 0x322}};
static int line(int s, int k) { return s >> 4 * k & 15; }
static bool legal(int piece, int m) {
    if (m / W >= TURNS[piece]) return false;
    int s = SHAPE[piece][m / W];
    return (line(s, 0) | line(s, 1) | line(s, 2) | line(s, 3)) << m % W <= FULL;
}
static int drop(uint16_t *row, int piece, int m, int *landed) {
    int s = SHAPE[piece][m / W], x = m % W, y = H, n = 0;
    while (y > 0 && !row[y - 1]) y--;
    for (; y > 0; y--) {
        int hit = 0;
        for (int k = 0; k < 4; k++) hit |= row[y - 1 + k] & line(s, k) << x;
        if (hit) break;
    }
    for (int k = 0; k < 4; k++) row[y + k] |= line(s, k) << x;
    for (int j = 0; j < H + 4; j++)
        if (row[j] != FULL) row[n++] = row[j];
    for (int j = n; j < H + 4; j++) row[j] = 0;
    *landed = y;
    return H + 4 - n;
}
static void outcome(const Game *g, int m, float *f) {  // Dellacherie's features
    uint16_t row[H + 4];
    memcpy(row, g->row, sizeof row);
    int y, lines = drop(row, g->piece, m, &y), rt = 0, ct = 0, holes = 0, wells = 0, above = 0,
           top = H, w1 = 0, w2 = 0;
    while (top > 0 && !row[top - 1]) top--;
    for (int j = top - 1; j >= 0; j--) {
        int r = row[j] << 1 | 2049, well = ~r & r << 1 & r >> 1 & 2046;
        rt += __builtin_popcount((r ^ r >> 1) & 2047),
            ct += __builtin_popcount(row[j] ^ (j ? row[j - 1] : FULL));
        holes += __builtin_popcount(above & ~row[j]), above |= row[j];
        wells += __builtin_popcount(well) + __builtin_popcount(well & w1) +
                 __builtin_popcount(well & w2),
            w2 = well & w1, w1 = well;
    }
    if (top) ct += __builtin_popcount(row[top - 1]);
    int s = SHAPE[g->piece][m / W];
    f[0] = y + .5f * ((s > 15) + (s > 255) + (s > 4095)), f[1] = lines, f[2] = rt + 2 * (H - top),
    f[3] = ct, f[4] = holes, f[5] = wells, f[6] = row[H] != 0, f[7] = 1;
}
static const char *describe(Config *c, PufSpec *s) {
    if (c->view == 3)
        s->obs_parts[0] = puf_floats("pieces", 14), s->obs_parts[1] = puf_picture("board", H, W, 1);
    else
        s->obs_shape[0] = 14 + (c->view == 0   ? W * H
                                : c->view == 1 ? 3 * W
                                               : MOVES * FEATS + 3 * W);
    s->action_sizes[0] = MOVES, s->max_steps = PIECES, s->hides_nothing = true;
    return NULL;
}
static void reset(const Config *c, Game *g, PufRng *r, const PufTask *t) {
    *g = (Game){.piece = puf_rng_below(r, 7)};
    g->next = puf_rng_below(r, 7);
}
static PufOutcome step(const Config *c, Game *g, PufRng *r, PufAction a) {
    static const int PAY[] = {0, 1, 3, 5, 8};
    if (!legal(g->piece, a.discrete[0])) return (PufOutcome){0};
    int y, n = drop(g->row, g->piece, a.discrete[0], &y);
    g->points += PAY[n], g->lines += n, g->placed++, g->piece = g->next,
                                                     g->next = puf_rng_below(r, 7);
    return (PufOutcome){PAY[n], g->row[H] != 0};
}
static void observe(const Config *c, const Game *g, void *out) {
    float *o = out;
    for (int i = 0; i < 7; i++) o[i] = g->piece == i, o[7 + i] = g->next == i;
    o += 14;
    if (c->view == 3) {
        for (int i = 0; i < W * H; i++) ((uint8_t *)o)[i] = g->row[i / W] >> i % W & 1;
        return;
    }
    if (c->view == 0) {
        for (int i = 0; i < W * H; i++) o[i] = g->row[i / W] >> i % W & 1;
        return;
    }
    for (int x = 0; x < W; x++) {
        int h = 0, cells = 0;
        for (int y = 0; y < H; y++)
            if (g->row[y] >> x & 1) h = y + 1, cells++;
        int d = x ? h - (int)o[x - 1] : 0;
        o[x] = h, o[W + x] = h - cells, o[2 * W + x] = d < -3 ? -3 : d > 3 ? 3 : d;
    }
    if (c->view == 2) {  // relative to the best legal placement, feature by feature
        float (*f)[FEATS] = (void *)(o + 3 * W), low[FEATS];
        memset(f, 0, MOVES * sizeof *f);
        for (int k = 0; k < 6; k++) low[k] = 1e9f;
        for (int m = 0; m < MOVES; m++)
            if (legal(g->piece, m)) {
                outcome(g, m, f[m]);
                for (int k = 0; k < 6; k++)
                    if (f[m][k] < low[k]) low[k] = f[m][k];
            }
        for (int m = 0; m < MOVES; m++)
            if (f[m][7])
                for (int k = 0; k < 6; k++) f[m][k] -= low[k];
    }
}
static void mask(const Config *c, const Game *g, uint8_t *ok) {
    for (int m = 0; m < MOVES; m++) ok[m] = legal(g->piece, m);
}
static void expert(const Config *c, const Game *g, PufRng *r, int agent, PufChoice a) {
    float top = -1e9f, f[FEATS];
    for (int m = 0; m < MOVES; m++)
        if (legal(g->piece, m)) {
            outcome(g, m, f);
            float v = -4.5f * f[0] + 3.42f * f[1] - 3.22f * f[2] - 9.35f * f[3] - 7.9f * f[4] -
                      3.39f * f[5] - 1e4f * f[6];
            if (v > top) top = v, a.discrete[0] = m;
        }
}
static void report(const Config *c, const Game *g, const PufEpisode *e, PufReport *r) {
    r->score = g->points, r->perf = g->placed >= PIECES;
}
PUF_ENV(Config, Game, .name = "stacker", .state_version = 1, .params = PARAMS, .describe = describe,
        .reset = reset, .step = step, .observe = observe, .mask = mask, .expert = expert,
        .report = report)
