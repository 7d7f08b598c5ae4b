// The stepped collector's share of C, for envs that something else steps.
#ifndef PUFFER_COLLECT_STEPPED_H
#define PUFFER_COLLECT_STEPPED_H

#include "fused.h"

// One buffer of envs, and its segments of a rollout. All of it is borrowed.
typedef struct {
    PufPool *pool;
    PufPolicy policy;  // without weights, steps are only recorded
    const PufRollout *rollout;
    const PufSeating *seating;  // may be NULL
    PufHolds holds;
    int first_segment, segments;
    int first_row;    // in the first segment
    bool row_by_row;  // see PufDecision; it must be set where others fill the same segments
    const int32_t *first_rows;  // [segments + 1] where each lies in the next three
    PufRows rows;               // unpadded
    const uint8_t *active;
    char *actions;        // receives what the envs should do: int32, or finite floats
    PufDraw draw;         // of the first row at step 0
    float *state;         // [rollout->segments][rollout->rows][state_size]
    int64_t nanoseconds;  // that its last turn took
} PufSteppedBuffer;

// Records the outcome of the step before and what is now seen, then acts. At the horizon it only
// gives values. Gives false when out of memory.
bool puf_take_turn(PufSteppedBuffer *buffer, int step);
// Without weights, call it once the caller has written a step's `actions`. See holds.h.
void puf_hold_actions(const PufSteppedBuffer *buffer);

#endif
