#include "library.h"

#include <dlfcn.h>
#include <string.h>

const char *puf_library_load(const char *path, PufEnv *env) {
    void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!object) return dlerror();
    const PufEnv *(*describe)(void);
    *(void **)&describe = dlsym(object, "puf_env");
    if (!describe) return "it exports no env; end the source with PUF_ENV or PUF_BLOCK_ENV";
    const PufEnv *exported = describe();
    if (exported->abi_version != PUF_ABI_VERSION) {
        return "it was built for another ABI version; compile it again from its source";
    }
    memset(env, 0, sizeof *env);
    memcpy(env, exported, exported->size < sizeof *env ? exported->size : sizeof *env);
    if (!env->name || !env->describe || !env->reset || !env->step || !env->observe) {
        return "an env needs a name, describe, reset, step and observe";
    }
    return NULL;
}
