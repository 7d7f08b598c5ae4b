// A top-down shooter. Enemies and pickups appear at random; each kill and each coin is a point, and
// five hits end the game. It is written as a game would have it: the things come in no order, and
// an action is a move, an angle to aim at and a button.
#include <puffer/env.h>

enum { SLOTS = 24, BULLETS = 8, SIDE = 400, FULL_HEALTH = 5 };
enum { RELOAD_STEPS = 6, BULLET_STEPS = 14, DASH_STEPS = 30 };
enum { NONE, CHASER, DRIFTER, COIN, MEDKIT, KINDS };
enum { MOVE_X, MOVE_Y, AIM, BUTTON };  // the action's dimensions
enum { IDLE, FIRE, DASH, BUTTONS };

typedef struct {
    bool sorted;
} Config;

static const PufParam PARAMS[] = {
    PUF_BOOL(sorted, false, "list the enemies and then the pickups, each nearest first"),
    {0},
};

typedef struct {
    float x, y;
} Point;

typedef struct {
    Point at, velocity;
    int32_t kind;  // a bullet's is its steps left
} Body;

typedef struct {
    Point at;
    float aim;
    int32_t health, reloading, resting, kills, coins;
    Body things[SLOTS], bullets[BULLETS];
} Arena;

typedef struct {
    Point offset, velocity;
    float is_kind[KINDS - 1];
} SeenThing;

typedef struct {
    SeenThing things[SLOTS];
    float health, x, y, reloading, resting;
} Seen;

static const PufControl CONTROLS[BUTTONS] = {
    PUF_CONTROL_IDLE,
    {"Fire", "Space", 0, 0, 1, 1},
    {"Dash", "Shift", 0, 0, 0, 0},
};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->obs_parts[0] = puf_set("things", SLOTS, sizeof(SeenThing) / sizeof(float));
    spec->obs_parts[1] = puf_floats("self", 5);
    spec->action_parts[0] = puf_box("move", 2, -1, 1);
    spec->action_parts[1] = puf_angle("aim");
    spec->action_parts[2] = puf_choice("button", BUTTONS);
    spec->controls = CONTROLS;
    spec->rules =
        "You are blue. Shoot red and purple, and collect yellow coins. Five hits end the game, "
        "and green heals one.";
    spec->action_names[0] = "across", spec->action_names[1] = "down";
    spec->max_steps = 600;
    spec->frame_width = spec->frame_height = SIDE;
    spec->metrics[0] = "kills", spec->metrics[1] = "coins";
    return NULL;
}

static Point between(Point from, Point to) { return (Point){to.x - from.x, to.y - from.y}; }
static float squared(Point p) { return p.x * p.x + p.y * p.y; }
static Point heading(float angle, float speed) {
    return (Point){speed * cosf(angle), speed * sinf(angle)};
}
static Point with_length(Point p, float length) {
    const float scale = length / (sqrtf(squared(p)) + 1e-3f);
    return (Point){scale * p.x, scale * p.y};
}
static bool is_enemy(int kind) { return kind == CHASER || kind == DRIFTER; }
static float inside(float x) { return x < 0 ? 0 : x > SIDE ? SIDE : x; }

// Enemies may fill half the slots, and pickups the other half.
static void spawn(Arena *arena, PufRng *rng, int kind) {
    int alike = 0;
    for (const Body *thing = arena->things; thing < arena->things + SLOTS; thing++) {
        alike += thing->kind && is_enemy(thing->kind) == is_enemy(kind);
    }
    if (alike == SLOTS / 2) return;
    Body body = {.kind = kind};
    const float clearance = is_enemy(kind) ? 140 : 40;
    do {
        body.at.x = puf_rng_uniform(rng, 10, SIDE - 10);
        body.at.y = puf_rng_uniform(rng, 10, SIDE - 10);
    } while (squared(between(arena->at, body.at)) < clearance * clearance);
    if (kind == DRIFTER) body.velocity = heading(puf_rng_uniform(rng, 0, 6.2831853f), 3);
    int slot = (int)puf_rng_below(rng, SLOTS);
    while (arena->things[slot].kind) slot = (slot + 1) % SLOTS;
    arena->things[slot] = body;
}

static void reset(const Config *config, Arena *arena, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    *arena = (Arena){.at = {SIDE / 2, SIDE / 2}, .health = FULL_HEALTH};
    for (int left = (int)puf_rng_below(rng, 6); left; left--) {
        spawn(arena, rng, left % 2 ? COIN : CHASER);
    }
}

static void move_player(Arena *arena, PufAction action) {
    const Point move = {action.box[MOVE_X], action.box[MOVE_Y]};
    float speed = squared(move) > 1 ? 5 / sqrtf(squared(move)) : 5;
    arena->reloading -= arena->reloading > 0, arena->resting -= arena->resting > 0;
    if (action.discrete[BUTTON] == DASH && !arena->resting) speed *= 8, arena->resting = DASH_STEPS;
    arena->at = (Point){inside(arena->at.x + speed * move.x), inside(arena->at.y + speed * move.y)};
    arena->aim = action.box[AIM];
}

static void move_bullets(Arena *arena, bool fires) {
    for (Body *bullet = arena->bullets; bullet < arena->bullets + BULLETS; bullet++) {
        if (fires && !bullet->kind && !arena->reloading) {
            *bullet = (Body){arena->at, heading(arena->aim, 16), BULLET_STEPS};
            arena->reloading = RELOAD_STEPS;
        }
        if (!bullet->kind) continue;
        bullet->at.x += bullet->velocity.x, bullet->at.y += bullet->velocity.y, bullet->kind--;
        for (Body *thing = arena->things; thing < arena->things + SLOTS; thing++) {
            if (squared(between(bullet->at, thing->at)) > 14 * 14 || !is_enemy(thing->kind))
                continue;
            thing->kind = NONE, bullet->kind = 0, arena->kills++;
            break;
        }
    }
}

static void move_things(Arena *arena) {
    for (Body *thing = arena->things; thing < arena->things + SLOTS; thing++) {
        if (!thing->kind) continue;
        const Point to_player = between(thing->at, arena->at);
        if (squared(to_player) < 18 * 18) {
            arena->health += thing->kind == MEDKIT && arena->health < FULL_HEALTH;
            arena->health -= is_enemy(thing->kind), arena->coins += thing->kind == COIN;
            thing->kind = NONE;
            continue;
        }
        Point *at = &thing->at, *velocity = &thing->velocity;
        if (thing->kind == CHASER) *velocity = with_length(to_player, 2.5f);
        if (inside(at->x + velocity->x) != at->x + velocity->x) velocity->x *= -1;
        if (inside(at->y + velocity->y) != at->y + velocity->y) velocity->y *= -1;
        at->x += velocity->x, at->y += velocity->y;
    }
}

static PufOutcome step(const Config *config, Arena *arena, PufRng *rng, PufAction action) {
    (void)config;
    const int points = arena->kills + arena->coins;
    move_player(arena, action);
    move_bullets(arena, action.discrete[BUTTON] == FIRE);
    move_things(arena);
    if (puf_rng_chance(rng, .11f)) spawn(arena, rng, puf_rng_chance(rng, .6f) ? CHASER : DRIFTER);
    if (puf_rng_chance(rng, .06f)) spawn(arena, rng, puf_rng_chance(rng, .9f) ? COIN : MEDKIT);
    return (PufOutcome){(float)(arena->kills + arena->coins - points), arena->health <= 0};
}

// Where a thing goes in the sorted list: after those of its sort that are nearer.
static int rank_of(const Arena *arena, int slot) {
    const Body *own = &arena->things[slot];
    const float distance = squared(between(arena->at, own->at));
    int rank = is_enemy(own->kind) ? 0 : SLOTS / 2;
    for (int i = 0; i < SLOTS; i++) {
        const Body *other = &arena->things[i];
        if (!other->kind || is_enemy(other->kind) != is_enemy(own->kind)) continue;
        const float theirs = squared(between(arena->at, other->at));
        rank += theirs < distance || (theirs == distance && i < slot);
    }
    return rank;
}

static void observe(const Config *config, const Arena *arena, void *obs) {
    Seen *seen = memset(obs, 0, sizeof *seen);
    for (int slot = 0; slot < SLOTS; slot++) {
        const Body *thing = &arena->things[slot];
        if (!thing->kind) continue;
        SeenThing *row = &seen->things[config->sorted ? rank_of(arena, slot) : slot];
        row->offset = between(arena->at, thing->at), row->velocity = thing->velocity;
        row->is_kind[thing->kind - 1] = 1;
    }
    seen->health = (float)arena->health;
    seen->x = arena->at.x - SIDE / 2, seen->y = arena->at.y - SIDE / 2;
    seen->reloading = (float)arena->reloading, seen->resting = (float)arena->resting;
}

// Shoots at the nearest enemy, backs away from close ones, and walks to the nearest pickup.
static void expert(const Config *config, const Arena *arena, PufRng *rng, int agent,
                   PufChoice action) {
    (void)config, (void)rng, (void)agent;
    float enemy = INFINITY, pickup = INFINITY;
    Point away = {0, 0}, towards = {0, 0};
    for (const Body *thing = arena->things; thing < arena->things + SLOTS; thing++) {
        if (!thing->kind) continue;
        const Point offset = between(arena->at, thing->at), unit = with_length(offset, 1);
        const float distance = sqrtf(squared(offset));
        if (!is_enemy(thing->kind)) {
            if (distance < pickup) pickup = distance, towards = unit;
            continue;
        }
        if (distance < enemy) enemy = distance, action.box[AIM] = atan2f(offset.y, offset.x);
        if (distance < 60) away.x -= 2 * unit.x, away.y -= 2 * unit.y;
    }
    Point move = {away.x + towards.x, away.y + towards.y};
    if (squared(move) > 1) move = with_length(move, 1);
    action.box[MOVE_X] = move.x, action.box[MOVE_Y] = move.y;
    action.discrete[BUTTON] = enemy < 28 && !arena->resting ? DASH : isfinite(enemy) ? FIRE : IDLE;
}

static void report(const Config *config, const Arena *arena, const PufEpisode *episode,
                   PufReport *report) {
    (void)config;
    report->perf = fminf(1, (float)episode->total_reward / 100);
    report->metrics[0] = (float)arena->kills, report->metrics[1] = (float)arena->coins;
}

static void render(const Config *config, const Arena *arena, PufFrame frame) {
    (void)config;
    static const PufColor colors[KINDS] = {0, PUF_RED, PUF_PURPLE, PUF_YELLOW, PUF_GREEN};
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (const Body *thing = arena->things; thing < arena->things + SLOTS; thing++) {
        const float radius = is_enemy(thing->kind) ? 10 : 6;
        if (thing->kind)
            puf_draw_disc(frame, thing->at.x, thing->at.y, radius, colors[thing->kind]);
    }
    for (const Body *bullet = arena->bullets; bullet < arena->bullets + BULLETS; bullet++) {
        if (bullet->kind) puf_draw_disc(frame, bullet->at.x, bullet->at.y, 3, PUF_WHITE);
    }
    const Point at = arena->at, barrel = heading(arena->aim, 18);
    puf_draw_disc(frame, at.x, at.y, 8, PUF_CYAN);
    puf_draw_line(frame, at.x, at.y, at.x + barrel.x, at.y + barrel.y, 3, PUF_CYAN);
    puf_draw_number(frame, 30, 20, 20, (uint32_t)(arena->kills + arena->coins), PUF_WHITE);
    for (int heart = 1; heart <= arena->health; heart++) {
        puf_draw_disc(frame, (float)(SIDE - 14 * heart), 14, 5, PUF_GREEN);
    }
}

static PufPoint locate(const Config *config, const Arena *arena, int agent) {
    (void)config, (void)agent;
    return (PufPoint){arena->at.x, arena->at.y};
}

PUF_ENV(Config, Arena, .name = "arena", .summary = "Shoot enemies and collect coins",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset, .step = step,
        .observe = observe, .expert = expert, .report = report, .render = render, .locate = locate)
