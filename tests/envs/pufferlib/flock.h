// In PufferLib 5.0's style: several agents on a line, each walking to a target of its own. It holds
// heap memory, patches its observations, and masks the way off either end.
typedef unsigned char obs_t;
#include "pufferenv.h"

#define CELLS 7
#define OBS_SIZE 2 * CELLS
#define NUM_ATNS 1
#define ACT_SIZES {2}
#define MAX_AGENTS 8

struct Log {
    float perf, episode_length, n, first_cell;
};

typedef struct {
    int cell, target, steps;
} Walker;

struct Env {
    Walker *walkers;
    Log log;
    int tag, boundary_reached, num_agents, patience;
    Agent agents[MAX_AGENTS];
    unsigned int rng;
};

static void step(Env *env, int i, int cell) {
    Agent *agent = &env->agents[i];
    agent->observations[env->walkers[i].cell] = 0;
    agent->observations[env->walkers[i].cell = cell] = 1;
    agent->action_mask[0] = cell > 0;
    agent->action_mask[1] = cell < CELLS - 1 ? 255 : 0;
}

static void reset(Env *env, int i) {
    Walker *walker = &env->walkers[i];
    env->agents[i].observations[CELLS + walker->target] = 0;
    walker->target = (walker->cell + 1 + rand_r(&env->rng) % (CELLS - 1)) % CELLS;
    env->agents[i].observations[CELLS + walker->target] = 1;
    walker->steps = 0;
}

void puf_init(Env *env, Dict *kwargs) {
    env->num_agents = (int)dict_get(kwargs, "num_agents");
    env->patience = (int)dict_get_default(kwargs, "patience", 8);
    assert(!dict_find(kwargs, "absent") && !strcmp(dict_get_str(kwargs, "motto"), "go on"));
    env->walkers = calloc((size_t)env->num_agents, sizeof(Walker));
}

void puf_reset(Env *env) {
    for (int i = 0; i < env->num_agents; i++) {
        step(env, i, CELLS / 2);
        reset(env, i);
    }
}

void puf_step(Env *env) {
    puf_web_vsync();
    for (int i = 0; i < env->num_agents; i++) {
        Walker *walker = &env->walkers[i];
        const int cell = walker->cell + (env->agents[i].actions[0] > 0 ? 1 : -1);
        if (cell >= 0 && cell < CELLS) step(env, i, cell);
        const bool arrived = walker->cell == walker->target;
        if (++walker->steps < env->patience && !arrived) continue;
        if (arrived) env->agents[i].rewards[0] += 1;
        env->agents[i].terminals[0] = 1;
        env->log.perf += arrived;
        env->log.episode_length += (float)walker->steps;
        env->log.first_cell += 3;
        env->log.n++;
        reset(env, i);
    }
}

void puf_render(Env *env) { (void)env; }

void puf_close(Env *env) { free(env->walkers); }

void puf_log(Log *log, Dict *out) {
    dict_set(out, "perf", log->perf);
    dict_set(out, "score", 10 * log->perf);
    dict_set(out, "episode_length", log->episode_length);
    dict_set(out, "first_cell", log->first_cell);
}
