// What an env written for PufferLib 5.0 includes. adapter.c then exports it as one of ours.
#ifndef PUFFER_PUFFERENV_H
#define PUFFER_PUFFERENV_H

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <puffer/env.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#if __has_include("raylib.h")
#include "raylib.h"
#endif

typedef struct Env Env;
typedef struct Log Log;

typedef struct {
    obs_t *observations;
    float *actions, *rewards, *terminals;
    unsigned char *action_mask;
    int policy;
} Agent;

static inline void puf_web_vsync(void) {}

enum { PUF_DICT_ITEMS = 256, PUF_DICT_KEY_SIZE = 64 };

typedef struct {
    char key[PUF_DICT_KEY_SIZE];
    double value;
    const char *str;
} DictItem;

typedef struct {
    int size;
    jmp_buf *escape;  // where a missing key leads, leaving its name in `missing`
    char missing[PUF_DICT_KEY_SIZE];
    DictItem items[PUF_DICT_ITEMS];
} Dict;

// Letter case does not matter, as it does not in an INI.
static inline DictItem *dict_find(Dict *dict, const char *key) {
    for (int i = 0; i < dict->size; i++) {
        if (!strncasecmp(dict->items[i].key, key, PUF_DICT_KEY_SIZE - 1)) return &dict->items[i];
    }
    return NULL;
}

static inline DictItem puf_dict_require(Dict *dict, const char *key) {
    const DictItem *item = dict_find(dict, key);
    if (item) return *item;
    snprintf(dict->missing, sizeof dict->missing, "%s", key);
    if (dict->escape) longjmp(*dict->escape, 1);
    return (DictItem){.value = NAN, .str = ""};
}

static inline double dict_get(Dict *dict, const char *key) {
    return puf_dict_require(dict, key).value;
}

static inline const char *dict_get_str(Dict *dict, const char *key) {
    return puf_dict_require(dict, key).str;
}

static inline double dict_get_default(Dict *dict, const char *key, double fallback) {
    const DictItem *item = dict_find(dict, key);
    return item ? item->value : fallback;
}

static inline void dict_set(Dict *dict, const char *key, double value) {
    DictItem *item = dict_find(dict, key);
    if (!item && dict->size == PUF_DICT_ITEMS) return;
    if (!item) {
        item = &dict->items[dict->size++];
        item->str = "";
        *stpncpy(item->key, key, PUF_DICT_KEY_SIZE - 1) = 0;
    }
    item->value = value;
}

#endif
