// The settings and logs of envs written for PufferLib. Each style adds its own way to read them.
#ifndef PUFFER_DICT_H
#define PUFFER_DICT_H

#include <assert.h>
#include <ctype.h>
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

enum { PUF_DICT_ITEMS = 256, PUF_DICT_KEY_SIZE = 64 };

typedef struct {
    char key[PUF_DICT_KEY_SIZE];
    double value;  // a list's first
    char *str;
    double *values;  // [len], for a list such as 1,2,3
    int len;
    bool owns_str;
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

static inline DictItem *puf_dict_item(Dict *dict, const char *key) {
    static DictItem nothing = {"", NAN, (char *)"", NULL, 0, false};
    DictItem *item = dict_find(dict, key);
    if (item) return item;
    snprintf(dict->missing, sizeof dict->missing, "%s", key);
    if (dict->escape) longjmp(*dict->escape, 1);
    return &nothing;
}

static inline DictItem puf_dict_require(Dict *dict, const char *key) {
    return *puf_dict_item(dict, key);
}

static inline double dict_get_default(Dict *dict, const char *key, double fallback) {
    const DictItem *item = dict_find(dict, key);
    return item ? item->value : fallback;
}

// A full dict loses its last item.
static inline DictItem *dict_set(Dict *dict, const char *key, double value) {
    DictItem *item = dict_find(dict, key);
    if (item && item->owns_str) free(item->str);
    if (!item) {
        dict->size += dict->size < PUF_DICT_ITEMS;
        item = &dict->items[dict->size - 1];
        *stpncpy(item->key, key, PUF_DICT_KEY_SIZE - 1) = 0;
    }
    item->value = value;
    item->str = (char *)"";
    item->values = NULL;
    item->len = item->owns_str = 0;
    return item;
}

static inline DictItem *dict_set_str(Dict *dict, const char *key, const char *text) {
    char *copy = strdup(text);
    DictItem *item = dict_set(dict, key, dict_get_default(dict, key, 0));
    if ((item->owns_str = copy)) item->str = copy;
    return item;
}

static inline void dict_copy(Dict *to, const Dict *from) {
    memcpy(to, from, sizeof *to);
    for (int i = 0; i < to->size; i++) {
        if (to->items[i].owns_str) to->items[i].str = strdup(to->items[i].str);
    }
}

static inline void dict_clear(Dict *dict) {
    for (int i = 0; i < dict->size; i++) {
        if (dict->items[i].owns_str) free(dict->items[i].str);
    }
    dict->size = 0;
}

// Where one env's agents have their rows.
typedef struct {
    char *observations, *actions, *rewards, *terminals;
    unsigned char *masks;
} PufOwnRows;

#endif
