// Finds how many threads repay their hand-off on a loop that is run again and again. That depends
// on the machine, on the work and on what the caller does in between, so it is measured: now and
// then the team is timed against one of another size. Results must not depend on it.
#ifndef PUFFER_TUNER_H
#define PUFFER_TUNER_H

#include <stdbool.h>
#include <stdint.h>

enum { PUF_TUNER_SAMPLES = 9 };

typedef struct {
    int size;  // for the next run
    int most;
    int64_t rest;  // runs until the next trial

    int kept;  // the size on trial against `size`; 0 while that is itself being timed
    int64_t kept_nanoseconds;
    int move;                // which kind of other size is tried
    int64_t at_size, spent;  // nanoseconds of runs at this size, and in this trial
    int sample_count;
    int64_t samples[PUF_TUNER_SAMPLES];  // sorted
} PufTuner;

static inline PufTuner puf_tuner(int most) { return (PufTuner){.size = most, .most = most}; }

// Call before each run. If it gives true, time the run and report it.
static inline bool puf_tuner_wants_time(PufTuner *tuner) {
    return tuner->most > 1 && tuner->rest-- <= 0;
}

void puf_tuner_report(PufTuner *tuner, int64_t nanoseconds);

#endif
