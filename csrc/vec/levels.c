#include "levels.h"

#include <stdlib.h>

#include "system/activity.h"

// Gives the memory, perhaps moved; or NULL, having freed it.
static void *reserve(void *memory, size_t *capacity, size_t needed) {
    if (needed <= *capacity) return memory;
    void *larger = realloc(memory, *capacity = 2 * needed);
    if (!larger) free(memory);
    return larger;
}

const char *puf_read_levels(const PufEnv *env, const char *text, size_t size, PufReading *reading) {
    PufLevelReader reader = {.text = text, .end = text + size, .line = 1};
    PufLevels *levels = &reading->levels;
    *reading = (PufReading){0};
    for (size_t used = 0, byte_room = 0, offset_room = 0;; used += reader.size, levels->count++) {
        const size_t offset_bytes = (size_t)(levels->count + 1) * sizeof *levels->offsets;
        levels->bytes = reserve(levels->bytes, &byte_room, used + PUF_MAX_LEVEL_BYTES);
        levels->offsets = reserve(levels->offsets, &offset_room, offset_bytes);
        if (!levels->bytes || !levels->offsets) return "out of memory";
        levels->offsets[levels->count] = (int64_t)used;
        reader.level = levels->bytes + used;
        reader.capacity = PUF_MAX_LEVEL_BYTES;
        const char *before = reader.text;
        if (!env->read_level(&reader)) break;
        if (reader.text == before || reader.size > reader.capacity) {
            reader.error = "the env's reader stood still, or overran its level";
            break;
        }
        if (reader.extent > reading->extent) {
            reading->extent = reader.extent;
            reading->line = reader.level_line;
        }
        puf_activity_mark(PUF_NO_BUFFER);
    }
    if (reader.error) reading->line = reader.level_line;
    return reader.error;
}
