// The fused collector: a worker takes each block through the whole horizon while it is in cache.
#ifndef PUFFER_ROLLOUT_H
#define PUFFER_ROLLOUT_H

#include "../nn/nn.h"
#include "vec.h"

typedef struct {
    const PufKernels *kernels;
    const PufNetwork *network;
    const float *weights;
} PufPolicy;

// Segment i is block i's. All of it is borrowed.
typedef struct {
    PufVec *vec;  // started, and in same-step mode
    PufPolicy policy;
    const PufRollout *rollout;
    uint64_t seed;
    uint32_t first_agent;   // the vec's first row, among all that share the seed
    const uint64_t *steps;  // [blocks] steps taken before this rollout
    float *state;           // [blocks][rollout->rows][layers][hidden] carried between rollouts
} PufCollection;

// Fills the segments of one buffer, on the caller, or of all, on the pool. Leaves the vec's own
// rows stale. Gives false when out of memory.
bool puf_collect(const PufCollection *collection, int buffer);

// Overwrites the rollout's log-probabilities and values with those of another policy.
bool puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout);

#endif
