// Exports an env written for PufferLib, whose source has come before this header.
// That source may define any ordinary name as a macro, so the functions here are prefixed.
//
// Such an env keeps pointers to its rows and may only patch them. So each has rows of its own,
// and they are copied in and out.

// clang-format off
#include "styles.h"
#include "opening.h"
// clang-format on

typedef struct {
    Dict kwargs;  // the envs may keep a pointer to it
    int opened;   // envs that are due to be closed
} PufForeignBlock;

static const char *puf_foreign_describe(void *config, PufSpec *spec) {
    spec->block_bytes = puf_padded(sizeof(PufForeignBlock));
    return puf_describe_foreign((PufForeign *)config, spec);
}

static char *puf_part(const PufBlock *block, int index, size_t offset) {
    return (char *)puf_env_state(block, index) + block->spec->block_bytes + offset;
}

static Env **puf_env_at(const PufBlock *block, int index) {
    return (Env **)(void *)puf_part(block, index, 0);
}

static PufOwnRows puf_own_rows(const PufBlock *block, int index) {
    const PufForeign *foreign = (const PufForeign *)block->config;
    char *state = puf_part(block, index, 0);
    const PufOwnRows rows = {state + foreign->obs_at, state + foreign->actions_at,
                             state + foreign->rewards_at, state + foreign->terminals_at,
                             (unsigned char *)state + foreign->masks_at};
    return rows;
}

static const char *puf_foreign_init(const PufBlock *block) {
    const PufForeign *foreign = (const PufForeign *)block->config;
    PufForeignBlock *shared = (PufForeignBlock *)block->state;
    shared->kwargs = foreign->kwargs;
    if (block->first_env == 0) srand(puf_rng_next(block->rngs));
    for (int index = 0; index < block->envs; index++) {
        const PufOwnRows rows = puf_own_rows(block, index);
        memset(rows.masks, 1, foreign->agents * foreign->logits);
#ifdef MY_VEC_INIT
        Env *env = ((PufForeignBatch *)block->batch)->envs + block->first_env + index;
#else
        Env *env = (Env *)(void *)puf_part(block, index, puf_padded(1));
        uint32_t number = (uint32_t)(block->first_env + index);
        if (PUF_STYLE == 3) {  // it takes a seed, and has its rows from the start
            number = puf_rng_next(&block->rngs[index]) >> 8;
            puf_point_at(env, rows, 0, 0, 0);
        }
        const char *error = puf_try_init(env, &shared->kwargs, number);
        if (error) return error;
        shared->opened++;
#endif
        *puf_env_at(block, index) = env;
#if PUF_STYLE != 3
        if (env->num_agents != block->spec->agents) return "its envs differ in num_agents";
#endif
        puf_point_at(env, rows, foreign->obs_size, foreign->dims, foreign->logits);
    }
    return NULL;
}

static void puf_foreign_close(const PufBlock *block) {
    PufForeignBlock *shared = (PufForeignBlock *)block->state;
    while (shared->opened) puf_own_close(*puf_env_at(block, --shared->opened));
}

// Its `rng` starts as its index, and may be read as that. Once it has been drawn from, it takes the
// run's seed.
static void puf_foreign_reset(const PufBlock *block, int index, const PufTask *task) {
    Env *env = *puf_env_at(block, index);
    (void)task;
    puf_own_reset(env);
#ifdef PUF_OWN_RNG
    if ((int64_t)PUF_OWN_RNG(env) != block->first_env + index) {
        PUF_OWN_RNG(env) = puf_rng_next(&block->rngs[index]) | 1;
    }
#endif
}

static inline float puf_obs_number(PufObs stored) {
    if (!PUF_BF16_OBS || sizeof stored != 2) return (float)stored;
    const uint32_t bits = (uint32_t)stored << 16;
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline void puf_foreign_observe(const PufBlock *block, int index) {
    const PufForeign *foreign = (const PufForeign *)block->config;
    const PufOwnRows rows = puf_own_rows(block, index);
    const size_t first = (size_t)index * foreign->agents, flags = foreign->agents * foreign->logits;
    const size_t count = foreign->agents * foreign->obs_size;
    const PufObs *from = (const PufObs *)rows.observations;
    void *to = puf_row_obs(block, (int)first);
    if (PUF_BYTE_OBS) memcpy(to, from, count);
    for (size_t i = 0; !PUF_BYTE_OBS && i < count; i++) ((float *)to)[i] = puf_obs_number(from[i]);
    for (size_t i = 0; block->masks && i < flags; i++) {
        block->masks[first * foreign->logits + i] = rows.masks[i] != 0;
    }
}

static void puf_foreign_step(const PufBlock *block) {
    const PufForeign *foreign = (const PufForeign *)block->config;
    const int agents = block->spec->agents;
    for (int index = 0; index < block->envs; index++) {
        if (!block->running[index]) continue;
        const PufOwnRows rows = puf_own_rows(block, index);
        const PufAction given = puf_row_action(block, index * agents);
        PufReward *rewards = (PufReward *)rows.rewards;
        PufTerminal *terminals = (PufTerminal *)rows.terminals;
        for (size_t i = 0; i < foreign->agents * foreign->dims; i++) {
            ((PufAct *)rows.actions)[i] =
                foreign->continuous ? (PufAct)given.box[i] : (PufAct)given.discrete[i];
        }
        for (int i = 0; i < agents; i++) rewards[i] = 0, terminals[i] = 0;
        puf_own_step(*puf_env_at(block, index));
        for (int i = 0; i < agents; i++) {
            block->rewards[index * agents + i] = (float)rewards[i];
            block->terminated[index * agents + i] = terminals[i] != 0;
        }
        puf_foreign_observe(block, index);
    }
}

static bool puf_foreign_take_log(const PufBlock *block, int index, PufOwnLog *out) {
    Env *env = *puf_env_at(block, index);
    if (!env) return false;
    if (!((out->count = env->log.n) > 0)) return false;
    float fields[sizeof(Log) / sizeof(float)];
    memcpy(fields, &env->log, sizeof fields);
    memset(&env->log, 0, sizeof env->log);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) fields[i] /= out->count;
    Log means;
    memcpy(&means, fields, sizeof fields);
    Dict logged;
    logged.size = 0;
    logged.escape = NULL;
    puf_own_log(&means, &logged);
    out->total_reward = (float)dict_get_default(&logged, "episode_return", NAN);
    out->length = (float)dict_get_default(&logged, "episode_length", NAN);
    out->report.score = (float)dict_get_default(&logged, "score", out->total_reward);
    out->report.perf = (float)dict_get_default(&logged, "perf", NAN);
    for (int i = 0; i < PUF_MAX_METRICS && block->spec->metrics[i]; i++) {
        out->report.metrics[i] = (float)dict_get_default(&logged, block->spec->metrics[i], 0);
    }
    return true;
}

static bool puf_has_masks(void) {
    bool discrete = false;
#if PUF_STYLE != 3
    for (int i = 0; i < NUM_ATNS; i++) discrete |= puf_action_sizes[i] != 1;
#endif
    return PUF_TAKES_MASKS && discrete;
}

#ifndef MY_VEC_INIT
#define puf_open_batch NULL
#define puf_close_batch NULL
#endif

PUF_BLOCK_ENV(.name = "pufferlib",
              .flags = PUF_OPEN_PARAMS | PUF_RESETS_ITSELF | PUF_NO_SNAPSHOT |
                       (puf_has_masks() ? PUF_MASKS : 0),
              .config_size = sizeof(PufForeign), .describe = puf_foreign_describe,
              .reset = puf_foreign_reset, .step = puf_foreign_step, .observe = puf_foreign_observe,
              .init = puf_foreign_init, .close = puf_foreign_close,
              .take_log = puf_foreign_take_log, .release = puf_foreign_release,
              .open_batch = puf_open_batch, .close_batch = puf_close_batch)
