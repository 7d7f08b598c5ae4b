// A block of envs with the runtime's side of their episodes: time limits, resets and logs.
// One thread uses a block at a time.
#ifndef PUFFER_BLOCK_H
#define PUFFER_BLOCK_H

#include "system/system.h"
#include "task_queue.h"
#include "variant.h"

enum { PUF_ROW_PADDING = 16 };

typedef enum { PUF_SAME_STEP, PUF_NEXT_STEP, PUF_NO_AUTORESET } PufAutoreset;

// Sums over finished episodes; the env's own metrics follow these.
enum { PUF_LOG_COUNT, PUF_LOG_RETURN, PUF_LOG_LENGTH, PUF_LOG_SCORE, PUF_LOG_PERF, PUF_LOG_OWN };
enum { PUF_LOG_SIZE = PUF_LOG_OWN + PUF_MAX_METRICS };

// A verdict of PUF_WON_BY + n says that agent n's team has won.
enum { PUF_NO_SUCH_TEAM = -1, PUF_NO_VERDICT, PUF_DRAWN, PUF_WON_BY };

// Where a call writes. Borrowed; every array has room for the block's padded rows.
typedef struct {
    char *obs;             // [rows][obs_bytes]
    char *final_obs;       // [rows][obs_bytes] written where an episode ended
    uint8_t *masks;        // [rows][mask_bytes]
    uint8_t *final_masks;  // as `masks`, written where time ran out; or NULL
    float *rewards;        // [rows]
    uint8_t *terminated;   // [rows] the task ended: do not bootstrap
    uint8_t *truncated;    // [rows] time ran out: bootstrap from the final observation
    // For several agents, at each env's first row; or both NULL.
    uint8_t *over;          // [rows] the whole env ended
    int32_t *verdict;       // [rows] set where an episode ended, if the env names winners
    bool truncations_only;  // leave final_obs alone where the episode terminated
} PufRows;

typedef struct {
    uint64_t seed, stream;
} PufSeed;

// The episode of an agent that is out of a game which goes on.
typedef struct {
    bool is_held;
    PufEpisode episode;
    PufReport report;
} PufHeld;

// Where each logged episode goes, if anywhere. Its owner empties it.
typedef struct {
    // [room][PUF_LOG_OWN + metrics] as a log, with the block's row in place of the count
    double *values;
    int32_t *count;
    int room;
} PufScores;

typedef struct {
    _Alignas(PUF_CACHE_LINE) PufBlock view;  // what the env sees
    const PufVariant *variant;
    PufAutoreset autoreset;
    PufTaskQueue queue;  // with same-step autoreset only; an env that finds it empty rests
    int32_t quota;       // if positive, an env logs so many episodes, and then rests for good
    // If positive, and without a quota: envs wait so as not to play longer episodes in step.
    int32_t horizon;
    int32_t repeat;  // if above 1, a step takes up to so many of each env, with the same action
    PufScores scores;
    double *agent_logs;  // [agents][PUF_LOG_SIZE] as `log`, or NULL. Its owner empties it
    int first_row, rows, padded_rows;
    bool initialised;  // the env's `close` is due
    void *actions;     // [padded_rows][action_dims] for the next step
    uint8_t *acted;    // [padded_rows] scratch
    PufRows spare;     // for callers whose arrays have no room for the padding

    // All that changes. It holds no pointers, so copying `memory` is a snapshot.
    char *memory;
    size_t memory_bytes;
    int32_t *resting;    // how many envs are not running
    double *log;         // [PUF_LOG_SIZE]
    double *returns;     // [padded_rows]
    int32_t *lengths;    // [padded_rows] 0: its last episode ended; -1: it has yet to act
    int32_t *env_steps;  // [envs] unused where they equal `lengths`; minus the steps left to wait
    union {
        int32_t *finished;     // [padded_rows] episodes, counted under a quota
        int32_t *last_length;  // [envs] of an episode, under a horizon
    };
    union {
        int32_t *rounds;      // [envs] as `finished`
        int32_t *phase_span;  // [envs] under a horizon, the length that it last waited a part of
    };
    uint8_t *running;  // [padded envs]
    uint8_t *active;   // [padded_rows] the agent acts in the next step
    PufHeld *held;     // [rows] apart from `memory`; NULL unless the env needs it
} PufVecBlock;

// Points the block at its share of the two arenas, given `variant` and `view.envs`.
void puf_block_lay_out(PufVecBlock *block, PufArena *saved, PufArena *scratch);
// Only an env whose agents may sit out, and which has metrics of its own, takes any room for this.
void puf_block_lay_out_held(PufVecBlock *block, PufArena *saved);

// Starts new episodes where `chosen[env]` is set, from `seeds[env]` if there are seeds. Seeding
// without a choice also forgets the block's history. Gives NULL, or the env's error.
const char *puf_block_reset(PufVecBlock *block, const PufRows *out, const uint8_t *chosen,
                            const PufSeed *seeds);
// Writes every env's observations and masks.
void puf_block_observe(PufVecBlock *block, const PufRows *out);
// Takes `block->actions`.
void puf_block_step(PufVecBlock *block, const PufRows *out);
// Adds to `log` what an env with a log of its own has gathered.
void puf_block_take_own_logs(PufVecBlock *block);
bool puf_block_met_quota(const PufVecBlock *block);
// Logs the episodes under way that the quota still waits for, as if their time had run out. The
// block must be seeded again before it steps.
void puf_block_cut_episodes(PufVecBlock *block);
void puf_block_close(PufVecBlock *block);

#endif
