// Finds how many threads make a piece of work fastest, when it is run again and again. That depends
// on the machine, on its other users, on the work and on what the caller does in between. So it is
// measured: now and then, teams of other sizes challenge the present one. Results must not depend
// on it.
#ifndef PUFFER_TUNER_H
#define PUFFER_TUNER_H

#include "system.h"

typedef struct {
    int size;  // for the next run
    int most;
    int64_t rest;  // runs that are left before the next is timed

    int64_t began, runs, spent, longest;  // at this size; times are in nanoseconds
    int kept, move;                       // the size that is being challenged, or 0; and how
    double kept_mean;                     // its time for a run
    double patience, lost;  // how far a challenger may fall behind; what those so far have cost
} PufTuner;

static inline PufTuner puf_tuner(int most) { return (PufTuner){.size = most, .most = most}; }

void puf_tuner_report(PufTuner *tuner, int64_t nanoseconds);

// Call these around each run.
static inline void puf_tuner_begin(PufTuner *tuner) {
    tuner->began = tuner->most > 1 && tuner->rest-- <= 0 ? puf_nanoseconds() : 0;
}

static inline void puf_tuner_end(PufTuner *tuner) {
    if (tuner->began) puf_tuner_report(tuner, puf_nanoseconds() - tuner->began);
}

// Leaves out a part of this run that threads cannot shorten, such as a wait for another process.
static inline void puf_tuner_excuse(PufTuner *tuner, int64_t nanoseconds) {
    if (tuner->began) tuner->began += nanoseconds;
}

#endif
