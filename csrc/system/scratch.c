#include "scratch.h"

#include <pthread.h>

#include "system.h"

typedef struct {
    size_t size;
    _Alignas(PUF_CACHE_LINE) char bytes[];
} Scratch;

static pthread_key_t key;
static bool has_key;

static void create_key(void) { has_key = pthread_key_create(&key, free) == 0; }

void *puf_scratch(size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    if (!has_key) return NULL;
    Scratch *held = pthread_getspecific(key);
    if (held && held->size >= size) return held->bytes;
    Scratch *larger = puf_allocate(sizeof *larger + size);
    if (!larger || pthread_setspecific(key, larger) != 0) {
        free(larger);
        return NULL;
    }
    free(held);
    larger->size = size;
    return larger->bytes;
}
