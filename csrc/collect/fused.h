// The fused collector: a worker takes each block through the whole horizon while it is in cache.
#ifndef PUFFER_COLLECT_FUSED_H
#define PUFFER_COLLECT_FUSED_H

#include "seating.h"
#include "vec/vec.h"

typedef struct {
    const PufKernels *kernels;
    const PufNetwork *network;
    const float *weights;
} PufPolicy;

// There is one segment for each block that takes part, in order. All of it is borrowed.
typedef struct {
    PufVec *vec;  // started, and in same-step mode
    PufPolicy policy;
    const PufRollout *rollout;
    const PufSeating *seating;  // may be NULL
    uint64_t seed;
    PufNoise noise;
    uint32_t first_agent;   // the vec's first row, among all that share the seed
    const uint64_t *steps;  // [segments] steps taken before this rollout
    float *state;           // [segments][rollout->rows][state_size] carried between rollouts
    int32_t *progress;      // [segments] steps of this rollout taken so far; set them to 0 to begin
} PufCollection;

// Fills the segments of one buffer, on the caller, or of all, on the pool. Leaves the vec's own
// rows stale. A block stops early when its queue runs short, and goes on in the next call.
// Gives false when out of memory.
bool puf_collect(const PufCollection *collection, int buffer);

// PufKernels.sample, in the runtime's float mode. Gives false when out of memory.
bool puf_sample(const PufKernels *kernels, const PufHead *head, const float *outputs,
                const float *log_std, const PufDecision *decision);

// PufKernels.decide, in the runtime's float mode. Gives false when out of memory.
bool puf_decide(const PufPolicy *policy, const PufDecision *decision);

// Overwrites the rollout's log-probabilities and values with those of another policy. `final_state`
// is shaped as the initial one, or is NULL.
bool puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout,
                  float *final_state);

#endif
