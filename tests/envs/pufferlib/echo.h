// In PufferLib 5.0's style, and in C++, with obs_t after the include. It shows what it was given.
#include "pufferenv.h"
typedef float obs_t;
#include "ini.h"

#define OBS_SIZE 7
#define NUM_ATNS 1
#define ACT_SIZES {2}

struct Log {
    float score, n;
};

struct Env {
    Log log;
    Agent agents[1];
    int num_agents;
    unsigned rng;
    float given[OBS_SIZE];
};

void puf_init(Env *env, Dict *kwargs) {
    Dict copy = {0};
    dict_set_str(kwargs, "word", "four");
    dict_copy(&copy, kwargs);
    const DictItem *list = dict_find(&copy, "sizes");
    assert(list != nullptr && PUF_BACKEND == PUF_CPU);
    env->num_agents = dict_get(kwargs, "num_agents");
    env->given[0] = env->rng;
    env->given[1] = dict_get(&copy, "sizes");
    env->given[2] = list->len;
    env->given[3] = list->values[list->len - 1];
    env->given[4] = strlen(dict_get_str(&copy, "word"));
    env->given[5] = bf16_to_f32(f32_to_bf16(257.9f));
    env->given[6] = dict_get(kwargs, "dr") + dict_get(kwargs, "num_bots");
    dict_clear(&copy);
    puf_set_bot_policy(env, 0);
}

void puf_step(Env *env) {
    env->log.n++;
    puf_reset(env);
}

void puf_reset(Env *env) { memcpy(env->agents[0].observations, env->given, sizeof env->given); }

void puf_close(Env *) {}

void puf_log(Log *log, Dict *out) { dict_set(out, "score", log->score); }
