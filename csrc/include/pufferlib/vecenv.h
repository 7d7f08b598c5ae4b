// What a binding.c of PufferLib 4.0 includes, after its env and the name Env for it.
#ifndef PUFFER_VECENV_H
#define PUFFER_VECENV_H

#include "dict.h"

#if defined(MY_VEC_STEP) || defined(MY_VEC_STEP_RANGE)
#error "MY_VEC_STEP and MY_VEC_STEP_RANGE are not honoured: envs are stepped with c_step"
#endif
#if defined(MY_USES_PERM) || defined(MY_USES_TAGS) || defined(MY_JOINT_ACTION_MAX)
#error "MY_USES_PERM, MY_USES_TAGS and MY_JOINT_ACTION_MAX are not honoured"
#endif

#define PUF_STYLE 4

static inline DictItem *dict_get(Dict *dict, const char *key) { return puf_dict_item(dict, key); }

static inline DictItem *dict_get_unsafe(Dict *dict, const char *key) {
    return dict_find(dict, key);
}

static void my_init(Env *env, Dict *kwargs);
static void my_log(Log *log, Dict *out);

#endif
