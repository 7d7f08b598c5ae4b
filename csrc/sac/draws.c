#include "draws.h"

#include <puffer/rng.h>
#include <puffer/simd.h>

#include "system/parallel.h"

enum { RUN = 16 };  // records that are on their way from memory together

static void draw_records(const PufDraws *draws, uint64_t key, char *to) {
    const size_t size = draws->record_bytes;
    for (size_t row = 0; row < draws->rows; row += RUN) {
        const size_t count = draws->rows - row < RUN ? draws->rows - row : RUN;
        const char *from[RUN];
        for (size_t i = 0; i < count; i++) {
            const uint64_t number = draws->first + puf_mix64(key + row + i) % draws->count;
            from[i] = draws->ring + number % draws->capacity * size;
            __builtin_prefetch(from[i]), __builtin_prefetch(from[i] + size - 1);
        }
        for (size_t i = 0; i < count; i++) memcpy(to + (row + i) * size, from[i], size);
    }
}

// Box and Muller's transform, with both of its results.
static void draw_normals(uint64_t key, size_t count, float *to) {
    for (size_t i = 0; i < count; i += 2 * PUF_LANES) {
        puf_i32 sizes, angles;
        for (size_t lane = 0; lane < PUF_LANES; lane++) {
            const uint64_t bits = puf_mix64(key + i + lane);
            sizes[lane] = (int32_t)(bits >> 40) + 1, angles[lane] = (int32_t)(bits & 0xffffff);
        }
        const puf_f32 radius = puf_sqrt(puf_abs(2 * puf_log(puf_to_float(sizes) * 0x1p-24f)));
        puf_f32 sine, cosine;
        puf_sincos(puf_to_float(angles) * (6.28318531f * 0x1p-24f), &sine, &cosine);
        puf_store(to + i, radius * sine), puf_store(to + i + PUF_LANES, radius * cosine);
    }
}

static bool draw_batch(const void *context, int update) {
    const PufDraws *draws = context;
    const size_t at = (size_t)update;
    const uint64_t key = puf_mix64(puf_mix64(draws->seed) + at);
    draw_records(draws, key, draws->records + at * draws->rows * draws->record_bytes);
    draw_normals(puf_mix64(key - 1), draws->normals, draws->noise + at * draws->normals);
    return true;
}

void puf_draw_batches(PufPool *pool, const PufDraws *draws) {
    parallel_for(pool, draw_batch, draws, draws->updates, true);
}
