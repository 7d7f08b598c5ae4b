#include "lever.h"
#define Env Levers
#include "../env_binding.h"

static int my_init(Env *env, PyObject *args, PyObject *kwargs) {
    env->levers = unpack(kwargs, "levers");
    env->players = unpack(kwargs, "num_agents");
    env->seed = unpack(kwargs, "seed");
    return 0;
}

static int my_log(PyObject *dict, Log *log) { return assign_to_dict(dict, "score", log->score); }
