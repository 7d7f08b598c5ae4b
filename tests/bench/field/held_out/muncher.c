// Muncher: eat the dots of a maze with three ghosts in it, on three lives. A pill makes them prey.
// The score is 10 a dot, 50 a pill, 200 a ghost and 500 for clearing the maze, which then refills.
#include <puffer/env.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { H = 11, W = 15, CELLS = H * W, GHOSTS = 3, START = 9 * W + 7, DEN = 5 * W + 6, FRIGHT = 20 };
enum { WALL, DOT, PILL, PLAYER, GHOST, PREY, LAYERS };

// clang-format off
static const char MAZE[] = "###############"
                           "#o.....#.....o#"
                           "#.##.#.#.#.##.#"
                           "#....#...#....#"
                           "#.##.##.##.##.#"
                           "#....     ....#"
                           "#.##.#####.##.#"
                           "#....#...#....#"
                           "#.##.#.#.#.##.#"
                           "#o..... .....o#"
                           "###############";
// clang-format on
static const int WAYS[4] = {-W, 1, W, -1};

typedef struct {
    uint8_t apart[CELLS][CELLS];  // derived: steps along the corridors
} Config;
typedef struct {
    int32_t at, way, fright;
} Ghost;
typedef struct {
    char tiles[CELLS];
    Ghost ghosts[GHOSTS];
    int32_t at, lives, ticks;
} Game;
typedef struct {
    float lives, fright;
    uint8_t maze[CELLS][LAYERS];
} Seen;

static const char *describe(Config *config, PufSpec *spec) {
    memset(config->apart, 255, sizeof config->apart);
    for (int from = 0; from < CELLS; from++) {
        uint8_t *apart = config->apart[from], queue[CELLS] = {from};
        apart[from] = 0;
        for (int head = 0, tail = MAZE[from] != '#'; head < tail; head++)
            for (int way = 0; way < 4; way++) {
                const int to = queue[head] + WAYS[way];
                if (MAZE[to] != '#' && apart[to] == 255)
                    apart[to] = apart[queue[head]] + 1, queue[tail++] = to;
            }
    }
    spec->obs_parts[0] = puf_floats("status", 2);
    spec->obs_parts[1] = puf_picture("maze", H, W, LAYERS);
    spec->action_parts[0] = puf_choice("way", 4);
    spec->max_steps = 600;
    return NULL;
}

static void take_places(Game *g) {
    g->at = START;
    for (int i = 0; i < GHOSTS; i++) g->ghosts[i] = (Ghost){DEN + i, 0, 0};
}

static void reset(const Config *config, Game *g, PufRng *rng, const PufTask *task) {
    memcpy(g->tiles, MAZE, CELLS);
    g->lives = 3, g->ticks = 0;
    take_places(g);
}

// A ghost never turns back. It mostly makes for the player, or away while it is frightened.
static void haunt(const Config *config, Ghost *ghost, int player, PufRng *rng) {
    const int drive = puf_rng_chance(rng, .3f) ? 0 : ghost->fright ? -1 : 1, back = ghost->way ^ 2;
    float least = 1e9f;
    for (int way = 0; way < 4; way++) {
        const int to = ghost->at + WAYS[way];
        if (way == back || MAZE[to] == '#') continue;
        const float cost = drive * config->apart[player][to] + puf_rng_float(rng);
        if (cost < least) least = cost, ghost->way = way;
    }
    ghost->at += WAYS[ghost->way];
}

static PufOutcome step(const Config *config, Game *g, PufRng *rng, PufAction action) {
    if (MAZE[g->at + WAYS[*action.discrete]] == '#') return (PufOutcome){0};
    g->at += WAYS[*action.discrete], g->ticks++;
    const char eaten = g->tiles[g->at];
    float points = eaten == '.' ? 10 : eaten == 'o' ? 50 : 0;
    g->tiles[g->at] = ' ';
    for (Ghost *ghost = g->ghosts; ghost < g->ghosts + GHOSTS; ghost++) {
        ghost->fright = eaten == 'o' ? FRIGHT : ghost->fright - (ghost->fright > 0);
        if (ghost->at != g->at && g->ticks % (ghost->fright ? 2 : 6))
            haunt(config, ghost, g->at, rng);
        if (ghost->at != g->at) continue;
        if (ghost->fright)
            points += 200, *ghost = (Ghost){DEN + 1, 0, 0};
        else
            g->lives--, take_places(g);
    }
    if (!memchr(g->tiles, '.', CELLS)) points += 500, memcpy(g->tiles, MAZE, CELLS), take_places(g);
    return (PufOutcome){points, g->lives == 0};
}

static void mask(const Config *config, const Game *g, uint8_t *allowed) {
    for (int way = 0; way < 4; way++) allowed[way] = MAZE[g->at + WAYS[way]] != '#';
}

static void observe(const Config *config, const Game *g, void *obs) {
    Seen *seen = memset(obs, 0, sizeof *seen);
    for (int cell = 0; cell < CELLS; cell++) {
        const char tile = g->tiles[cell];
        if (tile != ' ') seen->maze[cell][tile == '#' ? WALL : tile == '.' ? DOT : PILL] = 1;
    }
    seen->maze[g->at][PLAYER] = 1, seen->lives = g->lives;
    for (const Ghost *ghost = g->ghosts; ghost < g->ghosts + GHOSTS; ghost++) {
        seen->maze[ghost->at][ghost->fright ? PREY : GHOST] = 1;
        if (ghost->fright) seen->fright = ghost->fright;
    }
}

// Heads for the nearest food, or a ghost that it can catch in time, and shies from those close by.
static void expert(const Config *config, const Game *g, PufRng *rng, int agent, PufChoice action) {
    float least = 1e9f;
    for (int way = 0; way < 4; way++) {
        if (MAZE[g->at + WAYS[way]] == '#') continue;
        const uint8_t *apart = config->apart[g->at + WAYS[way]];
        int goal = 255, danger = 0;
        for (int cell = 0; cell < CELLS; cell++)
            if ((g->tiles[cell] == '.' || g->tiles[cell] == 'o') && apart[cell] < goal)
                goal = apart[cell];
        for (const Ghost *ghost = g->ghosts; ghost < g->ghosts + GHOSTS; ghost++) {
            const int steps = apart[ghost->at];
            if (ghost->fright > steps + 2 && steps - 8 < goal) goal = steps - 8;
            if (ghost->fright <= 2 && steps < 4) danger += 64 >> 2 * steps;
        }
        const float cost = goal + 3 * danger + .5f * puf_rng_float(rng);
        if (cost < least) least = cost, *action.discrete = way;
    }
}

PUF_ENV(Config, Game, .name = "muncher", .summary = "Eat the dots of a haunted maze",
        .describe = describe, .reset = reset, .step = step, .observe = observe, .mask = mask,
        .expert = expert)
