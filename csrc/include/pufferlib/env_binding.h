// What a binding.c of PufferLib 3.0 includes, and the first ones of 4.0.
#ifndef PUFFER_ENV_BINDING_H
#define PUFFER_ENV_BINDING_H

#if defined(MY_SHARED) || defined(MY_PUT) || defined(MY_GET) || defined(MY_METHODS)
#error "MY_SHARED, MY_PUT, MY_GET and MY_METHODS are not honoured: only its Python class calls them"
#elif defined(ACT_SIZES)
#include "vecenv.h"
#else
#include "python/Python.h"

#define PUF_STYLE 3

static inline double unpack(PyObject *kwargs, const char *key) {
    return puf_dict_item(kwargs, key)->value;
}

static inline int assign_to_dict(PyObject *dict, const char *key, float value) {
    dict_set(dict, key, value);
    return 0;
}
#endif

#endif
