// All that is random in a series of SAC's updates: which records they take, and their noise.
#ifndef PUFFER_SAC_DRAWS_H
#define PUFFER_SAC_DRAWS_H

#include <stddef.h>
#include <stdint.h>

#include "system/pool.h"

// All of it is borrowed.
typedef struct {
    const char *ring;  // [capacity][record_bytes] record n lies at n % capacity
    size_t capacity, record_bytes;
    uint64_t first, count;  // of the records that may be drawn
    uint64_t seed;
    int updates;
    size_t rows, normals;  // in each update; normals: a multiple of 16
    char *records;         // [updates][rows][record_bytes] drawn evenly, with replacement
    float *noise;          // [updates][normals] standard normal
} PufDraws;

void puf_draw_batches(PufPool *pool, const PufDraws *draws);

#endif
