// A roguelike: 500 turns in caves of monsters, potions, gold and stairs, seen in a 9 x 9 window.
// Deeper is deadlier. The score is 5 for a kill, 10 for a heap of gold and 25 for each flight of
// stairs.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { SIGHT = 4, VIEW = 2 * SIGHT + 1, CAVE = 18, SIDE = CAVE + 2 * SIGHT, CELLS = SIDE * SIDE };
enum { FLOORS = 130, MONSTERS = 8, FULL_HEALTH = 30, HEALING = 12, TURNS = 500 };
enum { WALL, GOLD, POTION, STAIRS, FLOOR };
enum {
    MONSTER = FLOOR,
    FOOTPRINTS,
    CHANNELS
};  // the window has a flag for each tile but floor, then these
enum { NORTH, SOUTH, WEST, EAST, DRINK, DESCEND, REST, ACTIONS };
static const int DX[4] = {0, 0, -1, 1}, DY[4] = {-1, 1, 0, 0}, STRIDE[4] = {-SIDE, SIDE, -1, 1};

typedef struct {
    int unused;
} Config;
typedef struct {
    uint8_t tile[CELLS], monster[CELLS], footprints[CELLS];  // a monster's entry is its health
    int32_t lairs[MONSTERS];                                 // each monster's cell, or 0
    int32_t at, health, potions, depth, turns_left;
} Game;
typedef struct {
    float health, potions, depth, turns_left;
    uint8_t window[VIEW][VIEW][CHANNELS];
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_floats("hero", 4);
    spec->obs_parts[1] = puf_picture("window", VIEW, VIEW, CHANNELS);
    spec->action_parts[0] = puf_choice("act", ACTIONS);
    spec->max_steps = TURNS;
    return NULL;
}

// Digs the next cave by a drunkard's walk, and gives each thing a cell of its own.
static void descend(Game *game, PufRng *rng) {
    int dug[FLOORS], count = 0;
    memset(game->tile, WALL, CELLS), memset(game->monster, 0, CELLS),
        memset(game->footprints, 0, CELLS);
    for (int x = CAVE / 2, y = CAVE / 2, way = 0; count < FLOORS;) {
        const int cell = (y + SIGHT) * SIDE + x + SIGHT;
        if (game->tile[cell] == WALL) game->tile[cell] = FLOOR, dug[count++] = cell;
        if (puf_rng_chance(rng, .45f)) way = puf_rng_below(rng, 4);
        if ((unsigned)(x + DX[way]) < CAVE && (unsigned)(y + DY[way]) < CAVE)
            x += DX[way], y += DY[way];
    }
    game->depth++, game->at = dug[--count], memset(game->lairs, 0, sizeof game->lairs);
    const int monsters = game->depth + 2 < MONSTERS ? game->depth + 2 : MONSTERS;
    for (int thing = 0; thing < monsters + 8; thing++) {
        const int pick = puf_rng_below(rng, count), cell = dug[pick], item = thing - monsters;
        dug[pick] = dug[--count];
        if (item >= 0)
            game->tile[cell] = item == 0 ? STAIRS : item < 3 ? POTION : GOLD;
        else
            game->lairs[thing] = cell,
            game->monster[cell] = (uint8_t)(2 + puf_rng_below(rng, 3 + game->depth % 200));
    }
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    *game = (Game){.health = FULL_HEALTH, .turns_left = TURNS};
    descend(game, rng);
}

static bool is_legal(const Game *game, int act) {
    if (act < DRINK) return game->tile[game->at + STRIDE[act]] != WALL;
    return act == DRINK ? game->potions > 0 : act == REST || game->tile[game->at] == STAIRS;
}

// A monster strikes if it is beside the hero, and otherwise shambles closer if it sees the hero.
static void move_monster(Game *game, PufRng *rng, int32_t *lair) {
    const int dx = game->at % SIDE - *lair % SIDE, dy = game->at / SIDE - *lair / SIDE,
              away = dx * dx + dy * dy;
    if (away == 1 && puf_rng_chance(rng, .6f))
        game->health -= 1 + puf_rng_below(rng, 1 + game->depth / 2);
    if (away == 1 || away > SIGHT * SIGHT || puf_rng_chance(rng, .25f)) return;
    const int to =
        *lair +
        STRIDE[dx && (!dy || puf_rng_chance(rng, .5f)) ? WEST + (dx > 0) : NORTH + (dy > 0)];
    if (game->tile[to] == WALL || game->monster[to]) return;
    game->monster[to] = game->monster[*lair], game->monster[*lair] = 0, *lair = to;
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    const int act = *action.discrete, to = game->at + (act < DRINK ? STRIDE[act] : 0);
    if (!is_legal(game, act)) return (PufOutcome){0};
    int points = 0;
    if (act == DESCEND)
        descend(game, rng), points = 25;
    else if (act == DRINK)
        game->potions--, game->health = (int)fmin(FULL_HEALTH, game->health + HEALING);
    else if (game->monster[to]) {
        game->monster[to] = (uint8_t)fmax(0, game->monster[to] - 2 - puf_rng_below(rng, 3));
        points = game->monster[to] ? 0 : 5;
    } else {
        game->at = to, game->footprints[to] += game->footprints[to] < 255;
        points = game->tile[to] == GOLD ? 10 : 0, game->potions += game->tile[to] == POTION;
        if (game->tile[to] != STAIRS) game->tile[to] = FLOOR;
    }
    for (int i = 0; i < MONSTERS; i++)
        game->lairs[i] = game->monster[game->lairs[i]] ? game->lairs[i] : 0;
    for (int i = 0; i < MONSTERS; i++)
        if (game->lairs[i]) move_monster(game, rng, &game->lairs[i]);
    return (PufOutcome){(float)points, --game->turns_left == 0 || game->health <= 0};
}

static void observe(const Config *config, const Game *game, void *obs) {
    Seen *seen = obs;
    seen->health = (float)game->health, seen->potions = (float)game->potions;
    seen->depth = (float)game->depth, seen->turns_left = (float)game->turns_left;
    for (int y = 0; y < VIEW; y++)
        for (int x = 0; x < VIEW; x++) {
            const int cell = game->at + (y - SIGHT) * SIDE + x - SIGHT;
            for (int tile = 0; tile < FLOOR; tile++)
                seen->window[y][x][tile] = game->tile[cell] == tile;
            seen->window[y][x][MONSTER] = game->monster[cell],
            seen->window[y][x][FOOTPRINTS] = game->footprints[cell];
        }
}

static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    for (int act = 0; act < ACTIONS; act++) allowed[act] = is_legal(game, act);
}

// Drinks when hurt and fights what is beside it. Otherwise it searches the window for loot, then
// stairs, then untrodden floor. If it is going in circles, it takes the least trodden step.
static void expert(const Config *config, const Game *game, PufRng *rng, int agent,
                   PufChoice action) {
    struct {
        int x, y, steps, way;
    } queue[VIEW * VIEW] = {{SIGHT, SIGHT, 0, DESCEND}};
    bool reached[VIEW][VIEW] = {[SIGHT][SIGHT] = true};
    const bool circling = game->footprints[game->at] > 3;
    int best = -10000;
    for (int head = 0, tail = 1; head < tail; head++) {
        const int steps = queue[head].steps,
                  cell = game->at + (queue[head].y - SIGHT) * SIDE + queue[head].x - SIGHT;
        const int tile = game->tile[cell], lure = tile == STAIRS ? 50 : tile == FLOOR ? 0 : 100;
        const int worth = game->monster[cell] && steps == 1
                              ? 1000 - game->monster[cell]
                              : lure - steps - 10 * game->footprints[cell] * !lure;
        if ((steps || tile == STAIRS) && worth > best)
            best = worth, *action.discrete = queue[head].way;
        for (int way = 0; way < 4 && !(circling && steps); way++) {
            const int x = queue[head].x + DX[way], y = queue[head].y + DY[way];
            if ((unsigned)x >= VIEW || (unsigned)y >= VIEW || reached[y][x] ||
                game->tile[cell + STRIDE[way]] == WALL)
                continue;
            reached[y][x] = true, queue[tail].x = x, queue[tail].y = y,
            queue[tail].steps = steps + 1;
            queue[tail++].way = steps ? queue[head].way : way;
        }
    }
    if (game->potions && game->health <= FULL_HEALTH - HEALING) *action.discrete = DRINK;
}

PUF_ENV(Config, Game, .name = "dungeon", .summary = "Loot caves and go deeper", .state_version = 1,
        .describe = describe, .reset = reset, .step = step, .observe = observe, .mask = mask,
        .expert = expert)
