// A binding of PufferLib 3.0 sees its settings and its log as Python's dicts.
#ifndef PUFFER_PYTHON_H
#define PUFFER_PYTHON_H

#include "../dict.h"

typedef Dict PyObject;

// It tells only whether there is such a key: `unpack` gives the value.
static inline PyObject *PyDict_GetItemString(PyObject *dict, const char *key) {
    return dict_find(dict, key) ? dict : NULL;
}

#endif
