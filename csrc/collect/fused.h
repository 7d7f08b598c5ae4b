// The fused collector: a worker takes each block through the whole horizon while it is in cache.
#ifndef PUFFER_COLLECT_FUSED_H
#define PUFFER_COLLECT_FUSED_H

#include "search/search.h"
#include "seating.h"

// See holds.h.
typedef struct {
    int32_t *rows;       // [segments][rollout->rows][2 + dims] carried between rollouts; or NULL
    int32_t repeats[2];  // the policy's, and its opponents'
} PufHolds;

// One policy's part in a collection. Its rollout has a segment for each block, in order.
typedef struct {
    PufPolicy policy;
    const PufRollout *rollout;
    const PufSeating *seating;  // may be NULL
    const PufRole *role;   // NULL: it is the only side, and blocks write straight into its rollout
    uint32_t first_agent;  // its first row in the vec, among all that share the seed
    float *state;          // [segments][rollout->rows][state_size] carried between rollouts
    uint8_t expert_plays[2];  // the policy's seats, and its opponents'; either needs a role
    uint8_t *refused;         // [segments][rollout->rows] set where such an action was illegal
    PufHolds holds;
    bool row_by_row;  // see PufDecision
} PufSide;

// All of it is borrowed.
typedef struct {
    PufVec *vec;  // started, and in same-step mode
    const PufSide *sides;
    int side_count;
    const PufGames *games;  // NULL unless the sides have seatings
    PufSearcher *searcher;  // decides in the policies' place, with an adviser for each; or NULL
    uint64_t seed;
    PufNoise noise;
    bool asks_expert;       // if the rollouts have room for its actions
    const uint64_t *steps;  // [segments] steps taken before this rollout
    int32_t *progress;      // [segments] steps of this rollout taken so far; set them to 0 to begin
} PufCollection;

// Fills the segments of one buffer, on the caller, or of all, on the pool. Leaves the vec's own
// rows stale. A block stops early when its queue runs short, and goes on in the next call. It also
// stops before a step that is `refused`. Gives false when out of memory.
bool puf_collect(const PufCollection *collection, int buffer);

// PufKernels.sample, in the runtime's float mode. Gives false when out of memory.
bool puf_sample(const PufKernels *kernels, const PufNetwork *network, const float *outputs,
                const float *log_std, const PufDecision *decision);

// PufKernels.decide, in the runtime's float mode. Gives false when out of memory.
bool puf_decide(const PufPolicy *policy, const PufDecision *decision);

// Overwrites the rollout's log-probabilities and values with those of another policy. `final_state`
// is shaped as the initial one, or is NULL.
bool puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout,
                  float *final_state);

#endif
