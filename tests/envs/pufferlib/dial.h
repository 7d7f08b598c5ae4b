// In PufferLib 5.0's style: continuous actions, raylib, and a log without any terminal flag.
typedef float obs_t;
#include "pufferenv.h"
#include "raylib.h"

#define OBS_SIZE 1
#define NUM_ATNS 2
#define ACT_SIZES {1, 1}

struct Log {
    float episode_return, n;
};

struct Env {
    unsigned int rng;
    int num_agents, tag, boundary_reached, ticks;
    Log log;
    Agent agents[1];
};

void puf_init(Env *env, Dict *kwargs) {
    (void)kwargs;
    env->num_agents = 1;
}

void puf_reset(Env *env) {
    env->agents[0].observations[0] = (float)(rand_r(&env->rng) % 3 - 1) / 2;
}

void puf_step(Env *env) {
    Agent *agent = &env->agents[0];
    const float setting = IsKeyDown(KEY_SPACE) ? 0 : agent->actions[1];
    env->log.episode_return += agent->rewards[0] = 1 - fabsf(setting - agent->observations[0]);
    env->log.n += ++env->ticks % 5 == 0;
    puf_reset(env);
}

void puf_render(Env *env) { (void)env; }

void puf_close(Env *env) { (void)env; }

void puf_log(Log *log, Dict *out) { dict_set(out, "episode_return", log->episode_return); }
