// PufferLib 5.0's settings. Reading INI files is the trainer's work here.
#ifndef PUFFER_INI_H
#define PUFFER_INI_H

#include "dict.h"

static inline double dict_get(Dict *dict, const char *key) {
    return puf_dict_require(dict, key).value;
}

static inline const char *dict_get_str(Dict *dict, const char *key) {
    return puf_dict_require(dict, key).str;
}

#endif
