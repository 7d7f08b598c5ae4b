// Flapper: tap to keep a bird in the air, through gaps in pipes that grow ever narrower.
// The score is the number of pipes passed; touching anything ends the flight.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

// Pixels and frames, at 30 a second. Heights are from the ground.
enum { SKY = 400, BIRD = 12, PIPE_WIDTH = 52, SPACING = 180, SCROLL = 4, PIPES = 2 };
static const float GRAVITY = 1, FLAP = 9, FASTEST_FALL = 10;

typedef struct {
    int32_t unused;
} Config;
typedef struct {
    float ahead;        // from the bird to its near side
    float bottom, top;  // of the gap
} Pipe;
typedef struct {
    float height, climb;
    Pipe pipes[PIPES];  // nearest first
    int32_t built;
} Flight;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = 2 + 3 * PIPES;
    spec->action_sizes[0] = 2;
    spec->max_steps = 30 * 120;
    return NULL;
}

static Pipe build_after(Flight *f, Pipe last, PufRng *rng) {
    const float gap = fmaxf(60, 130 - 1.5f * f->built++);
    const float bottom = puf_rng_uniform(rng, fmaxf(40, last.bottom - 140),
                                         fminf(SKY - 40 - gap, last.bottom + 140));
    return (Pipe){last.ahead + SPACING, bottom, bottom + gap};
}

static void reset(const Config *config, Flight *f, PufRng *rng, const PufTask *task) {
    *f = (Flight){.height = SKY / 2};
    f->pipes[0] = build_after(f, (Pipe){0, 140, 0}, rng);
    f->pipes[1] = build_after(f, f->pipes[0], rng);
}

static PufOutcome step(const Config *config, Flight *f, PufRng *rng, PufAction action) {
    f->climb = *action.discrete ? FLAP : fmaxf(f->climb - GRAVITY, -FASTEST_FALL);
    f->height += f->climb;
    for (int i = 0; i < PIPES; i++) f->pipes[i].ahead -= SCROLL;
    const Pipe next = f->pipes[0];
    const bool is_between = next.ahead < BIRD;
    if (f->height - BIRD < (is_between ? next.bottom : 0) ||
        f->height + BIRD > (is_between ? next.top : SKY))
        return (PufOutcome){0, true};
    if (next.ahead + PIPE_WIDTH > -BIRD) return (PufOutcome){0};
    f->pipes[0] = f->pipes[1];
    f->pipes[1] = build_after(f, f->pipes[0], rng);
    return (PufOutcome){1, false};
}

static void observe(const Config *config, const Flight *f, void *obs) {
    float *out = obs;
    *out++ = f->height, *out++ = f->climb;
    for (const Pipe *pipe = f->pipes; pipe < f->pipes + PIPES; pipe++)
        *out++ = pipe->ahead, *out++ = pipe->bottom - f->height, *out++ = pipe->top - f->height;
}

// Flaps at the last moment before it would sink below the lip of the next gap.
static void expert(const Config *config, const Flight *f, PufRng *rng, int agent,
                   PufChoice action) {
    const float margin = 1;
    *action.discrete = f->height + f->climb - GRAVITY - BIRD < f->pipes[0].bottom + margin;
}

PUF_ENV(Config, Flight, .name = "flapper", .summary = "Flap through the pipes",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .expert = expert)
