#include "lamp.h"
#define OBS_SIZE 2
#define NUM_ATNS 1
#define ACT_SIZES {3}
#define OBS_TENSOR_T ByteTensor
#define MY_ACTION_MASK 3
#define MY_VEC_INIT
#define MY_VEC_CLOSE
#define Env Lamp
#include "vecenv.h"

void my_init(Env *env, Dict *kwargs) { env->num_agents = dict_get(kwargs, "seats")->value; }

Env *my_vec_init(int *count, int *starts, int *counts, Dict *vec, Dict *kwargs) {
    int *shared = malloc(sizeof(int));
    *shared = *count = counts[0] = dict_get(vec, "total_agents")->value;
    Env *envs = calloc(*count, sizeof(Env));
    for (int i = starts[0] = 0; i < *count; i++) {
        envs[i] = (Env){.shared = shared, .rng = i};
        my_init(&envs[i], kwargs);
    }
    return envs;
}

void my_vec_close(Env *envs) {
    assert(*envs->shared == 0);
    free(envs->shared);
    free(envs);
}

void my_log(Log *log, Dict *out) { dict_set(out, "score", log->score); }
