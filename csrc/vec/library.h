// Loading an env's shared object.
#ifndef PUFFER_LIBRARY_H
#define PUFFER_LIBRARY_H

#include "variant.h"

// Copies the descriptor into `env`; fields that the object predates stay zero. Gives NULL, or a
// reason that is valid until this thread's next call. The object is never unloaded.
const char *puf_library_load(const char *path, PufEnv *env);

#endif
