// Leduc poker for two agents, with the rules, actions and information state of OpenSpiel's
// `leduc_poker`. Each holds one card, and a shared one is turned between two rounds of betting.
#include <puffer/env.h>

enum { PLAYERS = 2, SUITS = 2, RANKS = 3, CARDS = SUITS * RANKS, ROUNDS = 2 };
enum { ANTE = 1, MAX_RAISES = 2, MAX_TURNS = 4, MAX_STAKE = 13 };  // raises and turns: in a round
enum { FOLD, CALL, RAISE, ACTIONS };

static const int RAISE_SIZES[ROUNDS] = {2, 4};

typedef struct {
    char unused;  // C has no empty struct
} Config;

// One agent's observation: all is one-hot, or zero until it is known.
typedef struct {
    uint8_t player[PLAYERS], own_card[CARDS], shared_card[CARDS];
    uint8_t bets[ROUNDS][MAX_TURNS][2];  // call, raise
} View;

typedef struct {
    uint8_t cards[PLAYERS], shared_card;  // a card's rank is card / SUITS
    uint8_t stakes[PLAYERS];              // the chips that each has put in the pot
    uint8_t bets[ROUNDS][MAX_TURNS][2];   // as in View
    uint8_t round, turn, raises;          // the last two count within the round
    bool folded, over;
} Game;

static const PufControl CONTROLS[] = {
    {"Fold", "f", 0, 0, 0, 0}, {"Call", "c", 0, 0, 0, 0}, {"Raise", "r", 0, 0, 0, 0}};

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    spec->agents = PLAYERS;
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = sizeof(View);
    spec->action_sizes[0] = ACTIONS;
    spec->controls = CONTROLS;
    spec->rules =
        "Poker with two each of J, Q and K. Bet, see the shared card, and bet again. A pair with "
        "it wins, or else the higher card. A call with no bet to match is a check.";
    spec->score_name = "gain in chips";
    spec->moves_are_public = true;
    spec->max_steps = 100;  // only masked actions can make a hand this long
    spec->frame_width = 420;
    spec->frame_height = 300;
    spec->frame_rate = 2;
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    info->high = 1;
}

// Player 0 opens both rounds.
static int mover(const Game *game) { return game->turn % PLAYERS; }

static bool is_allowed(const Game *game, int action) {
    if (action == FOLD) return game->stakes[0] != game->stakes[1];
    return action == CALL || game->raises < MAX_RAISES;
}

// `left` is the number of cards still in the deck.
static uint8_t deal(uint8_t deck[CARDS], int left, PufRng *rng) {
    const int place = puf_rng_below(rng, left);
    const uint8_t card = deck[place];
    deck[place] = deck[left - 1];
    return card;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)task;
    uint8_t deck[CARDS] = {0, 1, 2, 3, 4, 5};
    *game = (Game){.stakes = {ANTE, ANTE}};
    game->cards[0] = deal(deck, CARDS, rng);
    game->cards[1] = deal(deck, CARDS - 1, rng);
    game->shared_card = deal(deck, CARDS - 2, rng);
}

// The other's card, and the shared one until it is shown.
static void redraw(const Config *config, Game *game, PufRng *rng, int agent) {
    (void)config;
    uint8_t deck[CARDS];
    int left = 0;
    for (uint8_t card = 0; card < CARDS; card++) {
        const bool is_seen =
            card == game->cards[agent] || (game->round && card == game->shared_card);
        if (!is_seen) deck[left++] = card;
    }
    game->cards[!agent] = deal(deck, left, rng);
    if (!game->round) game->shared_card = deal(deck, left - 1, rng);
}

// A call ends the round, unless it is the opening check.
static void bet(Game *game, int action) {
    const int player = mover(game);
    game->bets[game->round][game->turn++][action - CALL] = 1;
    game->stakes[player] = game->stakes[!player];
    if (action == RAISE) {
        game->stakes[player] = (uint8_t)(game->stakes[player] + RAISE_SIZES[game->round]);
        game->raises++;
    } else if (game->turn > 1 && game->round == ROUNDS - 1) {
        game->over = true;
    } else if (game->turn > 1) {
        game->round++;
        game->turn = game->raises = 0;
    }
}

// A pair beats any single card.
static int strength(const Game *game, int player) {
    const int rank = game->cards[player] / SUITS;
    return rank == game->shared_card / SUITS ? RANKS : rank;
}

// What a player gains from a finished hand. The turn stays with one who folds.
static int winnings(const Game *game, int player) {
    const int lead = game->folded ? (player == mover(game) ? -1 : 1)
                                  : strength(game, player) - strength(game, !player);
    if (lead == 0) return 0;
    return lead > 0 ? game->stakes[!player] : -game->stakes[player];
}

static bool step_agents(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    (void)config, (void)rng;
    const int action = agents.actions.discrete[mover(game)];
    if (!is_allowed(game, action)) return false;
    if (action == FOLD) {
        game->folded = game->over = true;
    } else {
        bet(game, action);
    }
    if (!game->over) return false;
    for (int player = 0; player < PLAYERS; player++) {
        agents.rewards[player] = (float)winnings(game, player);
    }
    return true;
}

static void observe(const Config *config, const Game *game, void *obs) {
    (void)config;
    View *views = obs;
    memset(views, 0, PLAYERS * sizeof(View));
    for (int player = 0; player < PLAYERS; player++) {
        View *view = &views[player];
        view->player[player] = 1;
        view->own_card[game->cards[player]] = 1;
        view->shared_card[game->shared_card] = game->round > 0;
        memcpy(view->bets, game->bets, sizeof view->bets);
    }
}

// Both rows get the mover's mask, which follows from the bets alone.
static void mask(const Config *config, const Game *game, uint8_t *allowed) {
    (void)config;
    for (int action = 0; action < ACTIONS; action++) {
        allowed[action] = allowed[ACTIONS + action] = is_allowed(game, action);
    }
}

static void active(const Config *config, const Game *game, uint8_t *acts) {
    (void)config;
    for (int player = 0; player < PLAYERS; player++) acts[player] = player == mover(game);
}

static void report(const Config *config, const Game *game, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)game;
    report->perf = (float)(episode->total_reward + MAX_STAKE) / (2 * MAX_STAKE);
}

// ---- Drawing

enum { CARD_WIDTH = 64, CARD_HEIGHT = 90, FELT = 0x1f5c45 };

// J, Q or K, as strokes from (x0, y0) to (x1, y1) around the card's centre.
static void draw_rank(PufFrame frame, float x, float y, int rank, PufColor ink) {
    static const float jack[][4] = {{-2, -19, 12, -19}, {8, -19, 8, 11},  {8, 11, 5, 17},
                                    {5, 17, -2, 19},    {-2, 19, -9, 17}, {-9, 17, -12, 11}};
    static const float queen[][4] = {{5, 8, 18, 21}};  // the tail of a ring
    static const float king[][4] = {{-11, -19, -11, 19}, {12, -19, -11, 5}, {-3, -3, 13, 19}};
    static const struct {
        const float (*strokes)[4];
        int count;
    } letters[RANKS] = {{jack, 6}, {queen, 1}, {king, 3}};
    if (letters[rank].strokes == queen) {
        puf_draw_box(frame, x - 18, y - 22, 36, 44, 18, ink);
        puf_draw_box(frame, x - 12, y - 16, 24, 32, 12, PUF_WHITE);
    }
    for (int i = 0; i < letters[rank].count; i++) {
        const float *ends = letters[rank].strokes[i];
        puf_draw_line(frame, x + ends[0], y + ends[1], x + ends[2], y + ends[3], 6, ink);
    }
}

// A card's shape, centred on (x, y) and grown by `margin`.
static void draw_blank(PufFrame frame, float x, float y, float margin, PufColor color) {
    const float width = CARD_WIDTH + 2 * margin, height = CARD_HEIGHT + 2 * margin;
    puf_draw_box(frame, x - width / 2, y - height / 2, width, height, 8 + margin, color);
}

static void draw_card(PufFrame frame, float x, float y, int card, bool face_up) {
    draw_blank(frame, x, y, 0, PUF_WHITE);
    if (face_up) {
        draw_rank(frame, x, y, card / SUITS, card % SUITS ? PUF_RED : PUF_BACKGROUND);
    } else {
        draw_blank(frame, x, y, -4, PUF_BLUE);
    }
}

// A stack that rises from (x, y), with its size below it.
static void draw_chips(PufFrame frame, float x, float y, int chips, PufColor color) {
    for (int chip = 1; chip <= chips; chip++) {
        puf_draw_box(frame, x - 17, y - 6 * (float)chip, 34, 5, 2.5f, color);
    }
    puf_draw_number(frame, x, y + 17, 16, (uint32_t)chips, PUF_WHITE);
}

// Player 0 sits on the left. The mover's card is outlined, and at the end the winner's.
// A `viewer` sees the other's card only at a showdown, and -1 sees both.
static void render_for(const Config *config, const Game *game, int viewer, PufFrame frame) {
    (void)config;
    const float centre = 210, reach = 125, cards = 90, chips = 238;
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_box(frame, 6, 6, 408, 288, 56, 0x5a4030);
    puf_draw_box(frame, 16, 16, 388, 268, 46, FELT);
    draw_card(frame, centre, cards, game->shared_card, game->round > 0);
    puf_draw_disc(frame, centre, 210, 36, 0x174634);
    puf_draw_number(frame, centre, 210, 28, (uint32_t)(game->stakes[0] + game->stakes[1]),
                    PUF_YELLOW);
    for (int player = 0; player < PLAYERS; player++) {
        const float x = player ? centre + reach : centre - reach;
        if (!game->over && player == mover(game)) draw_blank(frame, x, cards, 5, PUF_YELLOW);
        if (game->over && winnings(game, player) > 0) draw_blank(frame, x, cards, 5, PUF_GREEN);
        const bool visible = viewer < 0 || player == viewer || (game->over && !game->folded);
        const bool thrown_in = game->folded && player == mover(game);
        draw_card(frame, x, cards, game->cards[player], visible && !thrown_in);
        draw_chips(frame, x, chips, game->stakes[player], player ? PUF_CYAN : PUF_ORANGE);
    }
}

static void render(const Config *config, const Game *game, PufFrame frame) {
    render_for(config, game, -1, frame);
}

static void describe_seat(const Config *config, int agent, PufSeat *seat) {
    (void)config;
    seat->name = agent ? "the player on the right" : "the player on the left";
}

PUF_ENV(Config, Game, .name = "leduc", .summary = "Leduc poker: two agents bet on hidden cards",
        .state_version = 1, .describe = describe, .describe_obs = describe_obs, .reset = reset,
        .step_agents = step_agents, .observe = observe, .mask = mask, .active = active,
        .redraw = redraw, .report = report, .render = render, .render_for = render_for,
        .describe_seat = describe_seat)
