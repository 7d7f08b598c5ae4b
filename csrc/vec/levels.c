#include "levels.h"

#include <stdlib.h>
#include <string.h>

#include "system/activity.h"

// Gives the memory, perhaps moved; or NULL, having freed it.
static void *reserve(void *memory, size_t *capacity, size_t needed) {
    if (needed <= *capacity) return memory;
    void *larger = realloc(memory, *capacity = 2 * needed);
    if (!larger) free(memory);
    return larger;
}

// A reader that refuses a level need not have moved past it. Then one line is passed for it.
static void skip_level(PufLevelReader *reader, const char *start, PufReading *reading) {
    if (reading->skipped++ == 0) {
        reading->first_skipped_line = reader->level_line;
        reading->first_skipped_reason = reader->error ? reader->error : "the level is too large";
    }
    reader->error = NULL;
    if (reader->text != start) return;
    const char *line_end = memchr(start, '\n', (size_t)(reader->end - start));
    reader->text = line_end ? line_end + 1 : reader->end;
    reader->line++;
}

const char *puf_read_levels(const PufEnv *env, const char *text, size_t size, int32_t skip_beyond,
                            PufReading *reading) {
    PufLevelReader reader = {.text = text, .end = text + size, .line = 1};
    PufLevels *levels = &reading->levels;
    *reading = (PufReading){0};
    for (size_t used = 0, byte_room = 0, offset_room = 0;;) {
        const size_t offset_bytes = (size_t)(levels->count + 1) * sizeof *levels->offsets;
        levels->bytes = reserve(levels->bytes, &byte_room, used + PUF_MAX_LEVEL_BYTES);
        levels->offsets = reserve(levels->offsets, &offset_room, offset_bytes);
        if (!levels->bytes || !levels->offsets) return "out of memory";
        levels->offsets[levels->count] = (int64_t)used;
        reader.level = levels->bytes + used;
        reader.capacity = PUF_MAX_LEVEL_BYTES;
        const char *start = reader.text;
        const bool found = env->read_level(&reader);
        puf_activity_mark(PUF_NO_BUFFER);
        const bool bad = found ? reader.extent > skip_beyond : reader.error && start != reader.end;
        if (skip_beyond > 0 && bad) {
            skip_level(&reader, start, reading);
            continue;
        }
        if (!found) break;
        if (reader.text == start || reader.size > reader.capacity) {
            reader.error = "the env's reader stood still, or overran its level";
            break;
        }
        if (reader.extent > reading->extent) {
            reading->extent = reader.extent;
            reading->line = reader.level_line;
        }
        used += reader.size;
        levels->count++;
    }
    if (reader.error) reading->line = reader.level_line;
    return reader.error;
}
