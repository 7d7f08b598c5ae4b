// Many envs, in buffers of whole blocks. Calls on different buffers may overlap; a call on all of
// them may overlap with nothing.
#ifndef PUFFER_VEC_H
#define PUFFER_VEC_H

#include "actions.h"
#include "block.h"
#include "system/team.h"
#include "system/tuner.h"

enum { PUF_ALL_BUFFERS = -1 };

// Borrowed from the caller, who keeps all of it alive until puf_vec_destroy.
typedef struct {
    PufPool *pool;
    int block_count, buffer_count;
    const int32_t *block_envs;          // [block_count]
    const PufVariant *const *variants;  // [block_count] all with the same spaces
    const int32_t *buffer_starts;       // [buffer_count + 1] in blocks
    PufAutoreset autoreset;
    int openmp_threads;  // above 1, an OpenMP build spreads its loops over blocks
    PufRows rows;        // one row for each agent, unpadded
    uint8_t *active;     // [agents]
} PufVecPlan;

typedef struct {
    _Alignas(PUF_CACHE_LINE) PufErrand errand;  // of a `send`
    struct PufVec *vec;
    int index;
} PufBuffer;

typedef struct PufVec {
    PufVecPlan plan;
    PufVecBlock *blocks;
    PufBuffer *buffers;
    char *memory;  // every block's, in order
    size_t memory_bytes;
    char *scratch;
    void *batch;  // the env's own, from `open_batch`
    bool batch_is_open;
    _Alignas(PUF_CACHE_LINE) PufTuner tuner;  // of `step`; apart from what the workers read
    PufTuner rollout_tuner;
} PufVec;

typedef struct {
    int first, end;
} PufSpan;

// The blocks of one buffer, or of all.
static inline PufSpan puf_vec_span(const PufVec *vec, int buffer) {
    if (buffer == PUF_ALL_BUFFERS) return (PufSpan){0, vec->plan.block_count};
    return (PufSpan){vec->plan.buffer_starts[buffer], vec->plan.buffer_starts[buffer + 1]};
}

bool puf_built_with_openmp(void);
// Runs an empty OpenMP region, which may hang. Gives the threads that took part; 0 without OpenMP.
int puf_count_openmp_team(int threads);
// What a block of this many envs allocates.
size_t puf_vec_block_bytes(const PufVariant *variant, int envs);

// Gives NULL when out of memory. No env runs before puf_env_start.
PufVec *puf_vec_create(const PufVecPlan *plan);
void puf_vec_destroy(PufVec *vec);

// Resets envs, on the calling thread; see puf_block_reset. The first call must seed them all.
const char *puf_env_start(PufVec *vec, const uint8_t *chosen, const PufSeed *seeds);
// Rewrites the rows from the envs' state, as is due after `memory` is restored.
void puf_vec_observe(PufVec *vec);

// Takes the actions of one buffer's rows, or of all. Gives -1, or the index of an illegal one.
int64_t puf_vec_stage(PufVec *vec, int buffer, const void *actions, PufNumberType type);
void puf_vec_step(PufVec *vec);
void puf_vec_send(PufVec *vec, int buffer);
void puf_vec_recv(PufVec *vec, int buffer);

// A worker's loop: calls `work` on each of a buffer's blocks, in the runtime's float mode.
typedef void (*PufBlockWork)(PufVec *vec, int buffer, int block, void *context);
void puf_vec_visit(PufVec *vec, int buffer, PufBlockWork work, void *context);

// Moves the logs of the buffer's blocks, or of all, to logs[blocks][PUF_LOG_SIZE].
void puf_vec_drain_logs(PufVec *vec, int buffer, double *logs);
// Gives the blocks queues, from arrays [block_count][...] whose first rows `first` points to.
void puf_vec_set_queues(PufVec *vec, PufTaskQueue first, int max_envs);
// The block's envs go on under other parameters, with the same spaces and sizes.
void puf_vec_set_variant(PufVec *vec, int block, const PufVariant *variant);
void puf_vec_set_quota(PufVec *vec, int32_t episodes);
// For a learner that sees `horizon` steps at a time. It excludes a quota.
void puf_vec_spread_phases(PufVec *vec, int32_t horizon);
// Has each step take up to `repeat` of the envs'. Gives false, and changes nothing, unless each has
// one agent and can be paused.
bool puf_vec_repeat_actions(PufVec *vec, int32_t repeat);
// Each block appends the episodes that it logs to its part of `scores`, as PufScores has them.
void puf_vec_keep_scores(PufVec *vec, double *scores, int32_t *counts, int room);
// Blocks add each agent's episodes to logs[block_count][agents][PUF_LOG_SIZE] too.
void puf_vec_keep_agent_logs(PufVec *vec, double *logs);
void puf_vec_cut_episodes(PufVec *vec);
int64_t puf_vec_count_resting(const PufVec *vec);
bool puf_vec_met_quota(const PufVec *vec);
// As puf_ask_expert, for the rows of one buffer, on the caller.
void puf_vec_ask_expert(PufVec *vec, int buffer, float *actions);
void puf_vec_render(PufVec *vec, int block, int env, PufFrame frame);

#endif
