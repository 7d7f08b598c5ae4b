// Two teams of one, with the spaces that the variable PLAN lists; see test_trained_on.py. What a
// part shows, and what an action or a team earns, go by the first letter of its name.
#include <puffer/env.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 8, TEAMS = 2 };

typedef struct {
    float pay;
} Config;

static const PufParam PARAMS[] = {PUF_FLOAT(pay, 1, 0, 9, ""), {0}};

typedef struct {
    int32_t unused;
} Game;

typedef struct {
    char name[16], type[16];
    int size;
    float low, high;
} Item;

static Item seen[MOST], moves[MOST], teams[TEAMS];
static int parts, actions;

static int read_items(const char **text, Item *items) {
    int count = 0, used;
    for (Item x; sscanf(*text, " %15[a-z] %15s %d %f %f%n", x.name, x.type, &x.size, &x.low,
                        &x.high, &used) == 5;
         *text += used) {
        items[count++] = x;
    }
    *text = strchr(*text, ';') + 1;
    return count;
}

static const char *describe(Config *config, PufSpec *spec) {
    (void)config;
    const char *text = getenv("PLAN");
    if (!text) return "PLAN is not set";
    parts = read_items(&text, seen), actions = read_items(&text, moves);
    spec->agents = read_items(&text, teams);
    for (int i = 0; i < parts; i++) {
        spec->obs_parts[i] = seen[i].type[0] == 'u' ? puf_bytes(seen[i].name, seen[i].size)
                                                    : puf_floats(seen[i].name, seen[i].size);
    }
    for (int i = 0; i < actions; i++) {
        const Item *x = &moves[i];
        spec->action_parts[i] = x->type[0] == 'c' ? puf_choice(x->name, (int)x->high + 1)
                                                  : puf_box(x->name, x->size, x->low, x->high);
        if (x->type[0] == 'a') spec->action_parts[i].type = PUF_ANGLE;
    }
    for (int i = 0; i < TEAMS; i++) spec->team_specs[i] = puf_team(teams[i].name, NULL, NULL);
    return NULL;
}

static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config;
    const Item *part = seen;
    for (; index >= part->size; part++) index -= part->size;
    *info = (PufObsInfo){.low = part->low, .high = part->high, .scale = 1};
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) {
    (void)config, (void)game, (void)rng, (void)task;
}

static bool step(const Config *config, Game *game, PufRng *rng, PufAgents agents) {
    (void)game, (void)rng;
    for (int team = 0, dim = 0; team < TEAMS; team++) {
        for (const Item *x = moves; x < moves + actions; x++) {
            for (int i = 0; i < x->size; i++, dim++) {
                const float value = x->type[0] == 'c' ? (float)agents.actions.discrete[dim]
                                                      : agents.actions.box[dim];
                const int worth = (x->name[0] - 'a' + 1 + i) * (teams[team].name[0] - 'a');
                agents.rewards[team] += config->pay * (float)worth * value;
            }
        }
    }
    return true;
}

// Every part has a multiple of four bytes.
static void observe(const Config *config, const Game *game, void *obs) {
    (void)config, (void)game;
    uint8_t *next = obs;
    for (int team = 0; team < TEAMS; team++) {
        for (const Item *x = seen; x < seen + parts; x++) {
            for (int i = 0; i < x->size; i++) {
                const float value = (float)(x->name[0] * (i + 1) % 5);
                if (x->type[0] == 'u')
                    *next++ = (uint8_t)value;
                else
                    next = (uint8_t *)memcpy(next, &value, sizeof value) + sizeof value;
            }
        }
    }
}

PUF_ENV(Config, Game, .name = "plan", .params = PARAMS, .describe = describe,
        .describe_obs = describe_obs, .reset = reset, .step_agents = step, .observe = observe)
