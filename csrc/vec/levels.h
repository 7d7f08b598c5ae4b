// Reading a whole text of levels with an env's reader.
#ifndef PUFFER_LEVELS_H
#define PUFFER_LEVELS_H

#include <puffer/abi.h>

enum { PUF_MAX_LEVEL_BYTES = 1 << 20 };

// Level i is bytes[offsets[i] .. offsets[i + 1]).
typedef struct {
    uint8_t *bytes;
    int64_t *offsets;  // [count + 1]
    int64_t count;
} PufLevels;

typedef struct {
    PufLevels levels;  // the caller frees both arrays, whatever the outcome
    int32_t extent;    // the largest
    int64_t line;      // of the first level that large, or of the fault
    int64_t skipped, first_skipped_line;
    const char *first_skipped_reason;
} PufReading;

// Gives NULL, or why the text was refused. With a positive `skip_beyond`, levels that are broken or
// of a larger extent are skipped and counted.
const char *puf_read_levels(const PufEnv *env, const char *text, size_t size, int32_t skip_beyond,
                            PufReading *reading);

#endif
