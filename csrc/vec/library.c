#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>

// A library's own `step` must win over the C library's. Its `malloc` would then be the C library's
// too, so this is safe only where no sanitizer or other allocator has taken that one's place.
static int own_symbols_first(void) {
#ifdef RTLD_DEEPBIND
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    if (libc && dlsym(libc, "malloc") == dlsym(RTLD_DEFAULT, "malloc")) return RTLD_DEEPBIND;
#endif
    return 0;
}

const char *puf_library_load(const char *path, bool links_libraries, void **handle, PufEnv *env) {
    void *object = *handle =
        dlopen(path, RTLD_NOW | RTLD_LOCAL | (links_libraries ? own_symbols_first() : 0));
    if (!object) return dlerror();
    const PufEnv *(*describe)(void);
    *(void **)&describe = dlsym(object, "puf_env");
    if (!describe) return "it exports no env; end the source with PUF_ENV or PUF_BLOCK_ENV";
    const PufEnv *exported = describe();
    if (exported->abi_version != PUF_ABI_VERSION || exported->size != sizeof *env) {
        return "it was built with other headers; compile it again from its source";
    }
    *env = *exported;
    if (!env->name || !env->describe || !env->reset || !env->step || !env->observe) {
        return "an env needs a name, describe, reset, step and observe";
    }
    return NULL;
}
