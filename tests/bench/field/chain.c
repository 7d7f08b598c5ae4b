// A three-stage supply chain with lead times and Poisson demand: each stage orders from the next.
// The score is minus the holding and backlog costs of 100 periods.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float s[12];
    int32_t t;
} State;  // three stocks, then pipelines of 2, 3 and 4 periods
static const char *describe(Config *c, PufSpec *spec) {
    spec->obs_shape[0] = 14, spec->action_type = PUF_BOX, spec->action_dims = 3,
    spec->max_steps = 100;
    for (int i = 0; i < 3; i++) spec->action_low[i] = 0, spec->action_high[i] = 30;
    return NULL;
}
static void reset(const Config *c, State *e, PufRng *rng, const PufTask *task) {
    for (int k = 0; k < 12; k++) e->s[k] = 10;
    e->t = 0;
}
static PufOutcome step(const Config *c, State *e, PufRng *rng, PufAction a) {
    float *s = e->s;
    s[0] += s[3], s[1] += s[5], s[2] += s[8];
    const float o0 = fminf(rintf(a.box[0]), s[1]), o1 = fminf(rintf(a.box[1]), s[2]);
    s[1] -= o0, s[2] -= o1;
    for (int k = 3; k < 11; k++) s[k] = s[k + 1];
    s[4] = o0, s[7] = o1, s[11] = rintf(a.box[2]), e->t++;
    int n = 0;  // Poisson demand, of mean 10
    for (double p = exp(-10), u = puf_rng_float(rng) - p; u > 0 && n < 99; u -= p) p *= 10.0 / ++n;
    s[0] -= n;
    return (PufOutcome){.reward =
                            -(fmaxf(s[0], 0) + .5f * s[1] + .25f * s[2] + 9 * fmaxf(-s[0], 0))};
}
static void observe(const Config *c, const State *e, void *row) {
    float *obs = row;
    memcpy(obs, e->s, sizeof e->s);
    obs[12] = sinf(e->t * 0.2513274f), obs[13] = cosf(e->t * 0.2513274f);
}
// Echelon base stock: each stage orders up to a level, counting all that is at it, below it or on
// the way.
static void expert(const Config *c, const State *e, PufRng *rng, int agent, PufChoice a) {
    static const float LEVELS[3] = {36, 69, 110};
    static const int PIPES[4] = {3, 5, 8, 12};  // where each pipeline starts
    float position = 0;
    for (int i = 0; i < 3; i++) {
        position += e->s[i];
        for (int k = PIPES[i]; k < PIPES[i + 1]; k++) position += e->s[k];
        a.box[i] = fminf(fmaxf(LEVELS[i] - position, 0), 30);
    }
}
PUF_ENV(Config, State, .name = "chain", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert)
