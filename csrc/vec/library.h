// Loading an env's shared object.
#ifndef PUFFER_LIBRARY_H
#define PUFFER_LIBRARY_H

#include "variant.h"

// Copies the descriptor into `env`, and gives dlopen's `handle`. Gives NULL, or a reason that is
// valid until this thread's next call.
const char *puf_library_load(const char *path, bool links_libraries, void **handle, PufEnv *env);

#endif
