// MinAtar's Space Invaders: shoot waves of aliens before they land. Nothing in it is random.
#include "../minatar/minatar.h"

enum { STAY, LEFT, RIGHT, FIRE, ACTIONS };
enum { CANNON, ALIEN, LEFTWARD, RIGHTWARD, SHOT, BOMB, CHANNELS };
enum { RELOAD_STEPS = 5, BOMB_STEPS = 10, SLOWEST_MARCH = 12, FASTEST_MARCH = 6, MAX_STEPS = 1000 };
enum { FULL_SCORE = MAX_STEPS / RELOAD_STEPS };  // if every shot hits

enum { STRIP = 5, STRIP_BYTES = STRIP * CHANNELS, PADDED_BYTES = 32 };

struct Config {
    // [rightward][aliens] the observation of half a row, for each way of placing aliens in it
    uint8_t strips[2][1 << STRIP][PADDED_BYTES];
};

// A bit for each cell, row by row from the top left.
typedef unsigned __int128 Cells;

#define BOARD (((Cells)1 << CELLS) - 1)
#define LEFT_COLUMN (BOARD / ((1 << SIDE) - 1))
#define NEW_WAVE ((LEFT_COLUMN >> 6 * SIDE) * 0xfc)  // rows 0 to 3 of columns 2 to 7

typedef struct {
    Cells aliens, shots, bombs;
    uint32_t points;
    int8_t x, reload_timer, bomb_timer;
    int8_t march_interval, march_timer;
    bool rightward;
} Game;

static Cells cell_at(int x, int y) { return (Cells)1 << (y * SIDE + x); }

static int count(Cells cells) {
    return __builtin_popcountll((uint64_t)cells) + __builtin_popcountll((uint64_t)(cells >> 64));
}

static const PufControl CONTROLS[] = {
    PUF_CONTROL_IDLE, PUF_CONTROL_LEFT, PUF_CONTROL_RIGHT, {"Fire", "Space ArrowUp w", 0, 0, 1, 1}};

static const char *describe(Config *config, PufSpec *spec) {
    memset(config->strips, 0, sizeof config->strips);
    for (int aliens = 0; aliens < 1 << STRIP; aliens++) {
        for (int rightward = 0; rightward < 2; rightward++) {
            uint8_t *cell = config->strips[rightward][aliens];
            for (int x = 0; x < STRIP; x++, cell += CHANNELS) {
                cell[ALIEN] = cell[rightward ? RIGHTWARD : LEFTWARD] = aliens >> x & 1;
            }
        }
    }
    describe_board(spec, CHANNELS, ACTIONS, MAX_STEPS);
    spec->controls = CONTROLS;
    spec->rules = "Shoot the aliens. The game ends when they land, or a bomb hits you.";
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)rng, (void)task;
    *game = (Game){.aliens = NEW_WAVE, .x = 5, .bomb_timer = BOMB_STEPS};
    game->march_interval = game->march_timer = SLOWEST_MARCH;
}

static void work_cannon(Game *game, int action) {
    if (action == FIRE && !game->reload_timer) {
        game->shots |= cell_at(game->x, LAST);
        game->reload_timer = RELOAD_STEPS;
    }
    game->x = (int8_t)on_board(game->x + (action == RIGHT) - (action == LEFT));
}

// True if the aliens land. Their lowest row then shows at the top, as in gymnax.
static bool march(Game *game) {
    const Cells aliens = game->aliens, edge = game->rightward ? LEFT_COLUMN << LAST : LEFT_COLUMN;
    const int left = count(aliens);
    game->march_timer = (int8_t)(left < game->march_interval ? left : game->march_interval);
    if (!(aliens & edge)) {
        game->aliens = game->rightward ? aliens << 1 : aliens >> 1;
        return false;
    }
    const Cells landed = aliens >> LAST * SIDE;
    game->aliens = (aliens << SIDE & BOARD) | landed;
    game->rightward = !game->rightward;
    return landed;
}

// Of two columns with aliens that are as near, the left one. There is always an alien.
static int nearest_column(const Game *game) {
    for (int distance = 0;; distance++) {
        const int left = on_board(game->x - distance), right = on_board(game->x + distance);
        if (game->aliens & LEFT_COLUMN << left) return left;
        if (game->aliens & LEFT_COLUMN << right) return right;
    }
}

static void drop_bomb(Game *game) {
    Cells lowest = cell_at(nearest_column(game), LAST);
    while (!(game->aliens & lowest)) lowest >>= SIDE;
    game->bombs |= lowest;
    game->bomb_timer = BOMB_STEPS;
}

static int kill_aliens(Game *game) {
    const Cells hit = game->aliens & game->shots;
    if (!hit) return 0;
    game->aliens ^= hit;
    game->shots ^= hit;
    game->points += (uint32_t)count(hit);
    if (!game->aliens) {
        game->aliens = NEW_WAVE;
        if (game->march_interval > FASTEST_MARCH) game->march_interval--;
    }
    return count(hit);
}

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    work_cannon(game, *action.discrete);
    game->shots >>= SIDE;
    game->bombs = game->bombs << SIDE & BOARD;
    const Cells cannon = cell_at(game->x, LAST);
    bool lost = (game->bombs | game->aliens) & cannon;
    if (!game->march_timer) lost |= march(game) || game->aliens & cannon;
    if (!game->bomb_timer) drop_bomb(game);
    game->reload_timer -= game->reload_timer > 0;
    game->march_timer--;
    game->bomb_timer--;
    return (PufOutcome){(float)kill_aliens(game), lost};
}

// Writes every byte. A padded strip is one vector store, and the next strip covers its excess.
static void observe_aliens(const Config *config, const Game *game, uint8_t *obs) {
    const uint8_t (*strips)[PADDED_BYTES] = config->strips[game->rightward];
    const Cells aliens = game->aliens;
#pragma GCC unroll 20
    for (int cell = 0; cell < CELLS; cell += STRIP) {
        const uint8_t *strip = strips[(unsigned)(aliens >> cell) % (1 << STRIP)];
        memcpy(obs + cell * CHANNELS, strip, cell + STRIP < CELLS ? PADDED_BYTES : STRIP_BYTES);
    }
}

static void mark(uint8_t (*cells)[CHANNELS], Cells marked, int channel) {
    for (; marked; marked &= marked - 1) {
        const uint64_t low = (uint64_t)marked, high = (uint64_t)(marked >> 64);
        cells[__builtin_ctzll(low ? low : high) + (low ? 0 : 64)][channel] = 1;
    }
}

static void observe(const Config *config, const Game *game, void *obs) {
    observe_aliens(config, game, obs);
    uint8_t (*cells)[CHANNELS] = obs;
    cells[LAST * SIDE + game->x][CANNON] = 1;
    mark(cells, game->shots, SHOT);
    mark(cells, game->bombs, BOMB);
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game, (void)episode;
    report_share(report, FULL_SCORE);
}

static void draw_alien(PufFrame frame, float x, float y, bool rightward) {
    draw_box(frame, x, y - .08f, .76f, .52f, PUF_GREEN);
    for (int leg = -1; leg <= 1; leg++) {
        draw_box(frame, x + .26f * leg, y + .2f, .13f, .34f, PUF_GREEN);
    }
    draw_eyes(frame, x + (rightward ? .07f : -.07f), y - .1f);
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    (void)config;
    draw_board(frame, game->points);
    draw_box(frame, game->x, LAST + .22f, .9f, .36f, PUF_CYAN);
    draw_box(frame, game->x, LAST - .08f, .24f, .6f, PUF_CYAN);
    for (int cell = 0; cell < CELLS; cell++) {
        const int x = cell % SIDE, y = cell / SIDE;
        if (game->aliens & cell_at(x, y)) draw_alien(frame, x, y, game->rightward);
        if (game->shots & cell_at(x, y)) draw_box(frame, x, y, .14f, .56f, PUF_WHITE);
        if (game->bombs & cell_at(x, y)) draw_box(frame, x, y + .15f, .24f, .5f, PUF_RED);
    }
}

static PufPoint locate(const Config *config, const Game *game, int agent) {
    (void)config, (void)agent;
    return (PufPoint){pixel_x(game->x), pixel_y(LAST)};
}

PUF_ENV(Config, Game, .name = "minatar_space_invaders", .summary = "MinAtar: shoot waves of aliens",
        .state_version = 1, .describe = describe, .describe_obs = describe_obs, .reset = reset,
        .step = step, .observe = observe, .report = report, .render = render, .locate = locate)
