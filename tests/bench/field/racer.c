// Racer: steer a car of limited grip round a new circuit each time, by nine range finders.
// The score is the metres of track covered in one minute; touching a wall ends the run.
#include <math.h>
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { GATES = 96, RAYS = 9, SPEED = RAYS, WHEEL, OBS };
enum { STEER, PEDAL };
static const float DT = .1f, HALF_WIDTH = 6, RANGE = 100;  // seconds and metres
static const float WHEELBASE = 2.6f, LOCK = .35f, GRIP = 12, ENGINE = 7, BRAKES = 11;

typedef struct {
    int unused;
} Config;
typedef struct {
    float x, y;
} Vec;
typedef struct {
    Vec left[GATES], right[GATES], at;  // a cell lies between one gate and the next
    float length[GATES], heading, speed, wheel;
    int cell;
} Game;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_shape[0] = OBS;
    spec->action_type = PUF_BOX;
    spec->action_dims =
        2;  // steering, left positive; and the pedal, from full brake to full throttle
    spec->max_steps = 600;
    return NULL;
}

static Vec sub(Vec a, Vec b) { return (Vec){a.x - b.x, a.y - b.y}; }
static float cross(Vec a, Vec b) { return a.x * b.y - a.y * b.x; }
static float norm(Vec a) { return sqrtf(a.x * a.x + a.y * a.y); }
static float clamp(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }
static int next(int gate) { return (gate + 1) % GATES; }
static int previous(int gate) { return (gate + GATES - 1) % GATES; }
static float left_of(Vec a, Vec b, Vec p) { return cross(sub(b, a), sub(p, a)); }
static float past(const Game *g, int gate) { return left_of(g->left[gate], g->right[gate], g->at); }

// How many metres the car is into its cell.
static float into_cell(const Game *g) {
    float behind = past(g, g->cell), ahead = -past(g, next(g->cell));
    return g->length[g->cell] * behind / fmaxf(behind + ahead, 1);
}

// The circuit is a circle with ripples on it, driven either way round.
static void reset(const Config *config, Game *g, PufRng *rng, const PufTask *task) {
    Vec centre[GATES];
    float size[6], phase[6], way = puf_rng_chance(rng, .5f) ? 1 : -1;
    for (int k = 0; k < 6; k++)
        size[k] = puf_rng_uniform(rng, 10, 55) / (k + 2),
        phase[k] = puf_rng_uniform(rng, 0, 6.2832f);
    for (int i = 0; i < GATES; i++) {
        float angle = 6.2831853f * i / GATES, radius = 140;
        for (int k = 0; k < 6; k++) radius += size[k] * sinf((k + 2) * angle + phase[k]);
        centre[i] = (Vec){radius * cosf(angle), way * radius * sinf(angle)};
    }
    for (int i = 0; i < GATES; i++) {
        Vec along = sub(centre[next(i)], centre[previous(i)]);
        float scale = HALF_WIDTH / norm(along);
        g->left[i] = (Vec){centre[i].x - scale * along.y, centre[i].y + scale * along.x};
        g->right[i] = (Vec){centre[i].x + scale * along.y, centre[i].y - scale * along.x};
        g->length[i] = norm(sub(centre[next(i)], centre[i]));
    }
    g->at = (Vec){(centre[0].x + centre[1].x) / 2, (centre[0].y + centre[1].y) / 2};
    g->heading = atan2f(centre[1].y - centre[0].y, centre[1].x - centre[0].x);
    g->speed = g->wheel = 0, g->cell = 0;
}

static PufOutcome step(const Config *config, Game *g, PufRng *rng, PufAction action) {
    float push = action.box[PEDAL] * (action.box[PEDAL] > 0 ? ENGINE : BRAKES),
          metres = -into_cell(g);
    g->wheel += clamp(LOCK * action.box[STEER] - g->wheel, 1.5f * DT);
    g->speed = fmaxf(0, g->speed + DT * (push - .003f * g->speed * g->speed));
    float cornering = sqrtf(GRIP * GRIP - .5f * push * push);  // what the pedal leaves of the grip
    g->heading += DT * clamp(g->speed * g->wheel / WHEELBASE, cornering / (g->speed + .1f));
    g->at.x += DT * g->speed * cosf(g->heading), g->at.y += DT * g->speed * sinf(g->heading);
    for (int i = 0; i < 3; i++) {
        if (past(g, next(g->cell)) > 0)
            metres += g->length[g->cell], g->cell = next(g->cell);
        else if (past(g, g->cell) < 0)
            g->cell = previous(g->cell), metres -= g->length[g->cell];
    }
    int a = g->cell, b = next(a);
    bool crashed =
        left_of(g->left[a], g->left[b], g->at) > 0 || left_of(g->right[a], g->right[b], g->at) < 0;
    return (PufOutcome){metres + into_cell(g), crashed};
}

// Follows a ray from cell to cell until it leaves through a wall.
static float cast(const Game *g, Vec ray) {
    for (int cell = g->cell, hops = 0; hops < 20; hops++) {
        Vec corner[4] = {g->right[cell], g->right[next(cell)], g->left[next(cell)], g->left[cell]};
        float side[4];
        for (int i = 0; i < 4; i++)
            corner[i] = sub(corner[i], g->at), side[i] = cross(ray, corner[i]);
        int edge = 0;
        while (edge < 4 && !(side[edge] <= 0 && side[(edge + 1) % 4] > 0)) edge++;
        if (edge == 4) return 0;
        if (edge % 2 == 0) {
            float distance = cross(corner[edge], corner[edge + 1]) / (side[edge + 1] - side[edge]);
            return distance < 0 ? 0 : distance > RANGE ? RANGE : distance;
        }
        cell = edge == 1 ? next(cell) : previous(cell);
    }
    return RANGE;
}

// From right to left: 90, 45, 20 and 8 degrees to either side, and straight ahead.
static const Vec FAN[RAYS] = {{0, -1}, {.7071f, -.7071f}, {.9397f, -.342f}, {.9903f, -.1392f},
                              {1, 0},  {.9903f, .1392f},  {.9397f, .342f},  {.7071f, .7071f},
                              {0, 1}};

static void observe(const Config *config, const Game *g, void *obs) {
    float *seen = obs, c = cosf(g->heading), s = sinf(g->heading);
    for (int i = 0; i < RAYS; i++)
        seen[i] = cast(g, (Vec){c * FAN[i].x - s * FAN[i].y, s * FAN[i].x + c * FAN[i].y});
    seen[SPEED] = g->speed, seen[WHEEL] = g->wheel;
}

// Steers to the open road and off the nearer wall, at a speed that it can shed in the room ahead.
static void expert(const Config *config, const Game *g, PufRng *rng, int agent, PufChoice action) {
    float seen[OBS], open = 0, total = 1e-3f;
    observe(config, g, seen);
    for (int i = 1; i < RAYS - 1; i++)
        open += seen[i] * seen[i] * FAN[i].y, total += seen[i] * seen[i];
    float curvature = .15f * open / total + .003f * (seen[RAYS - 1] - seen[0]);
    float wanted = sqrtf(40 + 9 * seen[RAYS / 2]);
    action.box[STEER] = clamp(curvature * WHEELBASE / LOCK, 1);
    action.box[PEDAL] = clamp(.5f * (wanted - seen[SPEED]), 1);
}

PUF_ENV(Config, Game, .name = "racer", .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert)
