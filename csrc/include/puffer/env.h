// What an env includes. It ends with PUF_ENV, given plain functions of one env, or with
// PUF_BLOCK_ENV, given functions of a whole block. abi.h describes the types.
// It compiles as C11 and as C++17.
#ifndef PUFFER_ENV_H
#define PUFFER_ENV_H

#include <string.h>

#include "abi.h"
#include "parts.h"

#ifdef __cplusplus
#include "cxx.h"
#else
#define PUF_INITIALIZER_(Type, ...) {__VA_ARGS__}
#define PUF_DESCRIBE_(Config, State, one, config, spec) one.describe(config, spec)
#define PUF_LIFETIMES_(Config, State)
#define PUF_STATE_FLAGS_(State) 0
#endif

// Entries of a PufParam list, for fields of the struct named Config. The list ends with {0}.
#define PUF_PARAM(kind, field, value, least, most, ...)                                         \
    PUF_INITIALIZER_(PufParam, .name = #field, .type = kind, .offset = offsetof(Config, field), \
                     .fallback = value, .low = least, .high = most, .help = __VA_ARGS__)
#define PUF_INT(field, fallback, low, high, ...) \
    PUF_PARAM(PUF_PARAM_INT, field, fallback, low, high, __VA_ARGS__)
#define PUF_FLOAT(field, fallback, low, high, ...) \
    PUF_PARAM(PUF_PARAM_FLOAT, field, fallback, low, high, __VA_ARGS__)
#define PUF_BOOL(field, fallback, ...) PUF_PARAM(PUF_PARAM_BOOL, field, fallback, 0, 1, __VA_ARGS__)
#define PUF_TEXT(field, fallback, ...) \
    PUF_PARAM(PUF_PARAM_TEXT, field, 0, 0, 0, __VA_ARGS__, .fallback_text = fallback)

typedef struct {
    float reward;
    bool terminated;
} PufOutcome;

// One step of an env with several agents. Rewards and flags arrive zeroed.
typedef struct {
    PufAction actions;    // [agents][action_dims]
    float *rewards;       // [agents]
    uint8_t *terminated;  // [agents] this agent's episode ended; the env may go on
} PufAgents;

// Exports a PufEnv, given as designated initializers.
#define PUF_BLOCK_ENV(...)                                                                   \
    const PufEnv *puf_env(void) {                                                            \
        static PufEnv env;                                                                   \
        const PufEnv fields = PUF_INITIALIZER_(PufEnv, .size = sizeof(PufEnv),               \
                                               .abi_version = PUF_ABI_VERSION, __VA_ARGS__); \
        env = fields;                                                                        \
        return &env;                                                                         \
    }

// The fields that PUF_ENV takes. `describe`, `reset`, `observe` and one of the steps are required.
// A State that ends in a flexible array adds that array's bytes to spec->env_bytes in `describe`.
#define PUF_ENV_FIELDS(Config, State)                                                            \
    const char *name, *summary;                                                                  \
    uint32_t state_version;                                                                      \
    const PufParam *params;                                                                      \
    const char *(*describe)(Config *, PufSpec *);                                                \
    void (*describe_obs)(const Config *, int index, PufObsInfo *);                               \
    void (*reset)(const Config *, State *, PufRng *, const PufTask *);                           \
    PufOutcome (*step)(const Config *, State *, PufRng *, PufAction);                            \
    bool (*step_agents)(const Config *, State *, PufRng *, PufAgents); /* true: the env ended */ \
    void (*observe)(const Config *, const State *, void *obs);                                   \
    void (*mask)(const Config *, const State *, uint8_t *allowed);                               \
    void (*active)(const Config *, const State *, uint8_t *active);                              \
    void (*report)(const Config *, const State *, const PufEpisode *, PufReport *);              \
    void (*render)(const Config *, const State *, PufFrame);                                     \
    void (*render_for)(const Config *, const State *, int agent, PufFrame);                      \
    void (*expert)(const Config *, const State *, PufRng *, int agent, PufChoice);               \
    int (*winner)(const Config *, const State *);                                                \
    void (*describe_seat)(const Config *, int agent, PufSeat *);                                 \
    PufPoint (*locate)(const Config *, const State *, int agent);                                \
    void (*redraw)(const Config *, State *, PufRng *, int agent);                                \
    bool (*read_level)(PufLevelReader *);

static inline void *puf_env_state(const PufBlock *block, int env) {
    return (char *)block->state + (size_t)env * block->spec->env_bytes;
}

static inline PufAction puf_row_action(const PufBlock *block, int row) {
    return (PufAction){block->actions.discrete + (size_t)row * (size_t)block->spec->action_dims};
}

static inline void *puf_row_obs(const PufBlock *block, int row) {
    return (char *)block->obs + (size_t)row * (size_t)block->obs_bytes;
}

static inline PufAgents puf_cleared_agents(const PufBlock *block, int env) {
    const int agents = block->spec->agents, row = env * agents;
    memset(block->rewards + row, 0, (size_t)agents * sizeof(float));
    memset(block->terminated + row, 0, (size_t)agents);
    return (PufAgents){puf_row_action(block, row), block->rewards + row, block->terminated + row};
}

// Wraps one-env functions in loops over a block. They are called through a constant struct, so the
// compiler inlines them and drops the branches for those left out.
#define PUF_ENV(Config, State, ...)                                                                \
    typedef struct {                                                                               \
        PUF_ENV_FIELDS(Config, State)                                                              \
    } PufOne_;                                                                                     \
    static const PufOne_ puf_one = PUF_INITIALIZER_(PufOne_, __VA_ARGS__);                         \
    static const char *puf_one_describe(void *config, PufSpec *spec) {                             \
        spec->env_bytes = sizeof(State);                                                           \
        const char *error = PUF_DESCRIBE_(Config, State, puf_one, config, spec);                   \
        spec->env_bytes += -spec->env_bytes % __alignof__(State);                                  \
        if (!error && spec->agents > 1 && !puf_one.step_agents) return "it needs step_agents";     \
        return error;                                                                              \
    }                                                                                              \
    static void puf_one_describe_obs(const void *config, int index, PufObsInfo *info) {            \
        if (puf_one.describe_obs) puf_one.describe_obs((const Config *)config, index, info);       \
    }                                                                                              \
    static void puf_one_reset(const PufBlock *b, int env, const PufTask *task) {                   \
        puf_one.reset((const Config *)b->config, (State *)puf_env_state(b, env), &b->rngs[env],    \
                      task);                                                                       \
    }                                                                                              \
    static inline void puf_one_observe(const PufBlock *b, int env) {                               \
        const State *state = (State *)puf_env_state(b, env);                                       \
        const int row = puf_one.step_agents ? env * b->spec->agents : env;                         \
        if (!b->is_unseen) puf_one.observe((const Config *)b->config, state, puf_row_obs(b, row)); \
        if (puf_one.mask && b->masks)                                                              \
            puf_one.mask((const Config *)b->config, state,                                         \
                         b->masks + (size_t)row * b->mask_bytes);                                  \
        if (puf_one.active) puf_one.active((const Config *)b->config, state, b->active + row);     \
    }                                                                                              \
    __attribute__((flatten)) static void puf_one_step(const PufBlock *block) {                     \
        const PufBlock b = *block;                                                                 \
        for (int env = 0; env < b.envs; env++) {                                                   \
            if (!b.running[env]) continue;                                                         \
            State *state = (State *)puf_env_state(&b, env);                                        \
            if (puf_one.step_agents) {                                                             \
                const PufAgents agents = puf_cleared_agents(&b, env);                              \
                b.done[env] =                                                                      \
                    puf_one.step_agents((const Config *)b.config, state, &b.rngs[env], agents);    \
                if (b.spec->agents == 1) b.terminated[env] |= b.done[env];                         \
            } else if (puf_one.step) {                                                             \
                const PufAction action = puf_row_action(&b, env);                                  \
                const PufOutcome outcome =                                                         \
                    puf_one.step((const Config *)b.config, state, &b.rngs[env], action);           \
                b.rewards[env] = outcome.reward;                                                   \
                b.terminated[env] = outcome.terminated;                                            \
            }                                                                                      \
            puf_one_observe(&b, env);                                                              \
        }                                                                                          \
    }                                                                                              \
    static void puf_one_report(const PufBlock *b, int env, const PufEpisode *e, PufReport *r) {    \
        if (puf_one.report)                                                                        \
            puf_one.report((const Config *)b->config, (State *)puf_env_state(b, env), e, r);       \
        else                                                                                       \
            r->perf = __builtin_nanf(""); /* math.h would take names such as y1 from an env */     \
    }                                                                                              \
    static void puf_one_render(const PufBlock *b, int env, PufFrame frame) {                       \
        if (puf_one.render)                                                                        \
            puf_one.render((const Config *)b->config, (State *)puf_env_state(b, env), frame);      \
    }                                                                                              \
    static void puf_one_render_for_(const PufBlock *b, int env, int agent, PufFrame frame) {       \
        if (!puf_one.render_for) return;                                                           \
        puf_one.render_for((const Config *)b->config, (State *)puf_env_state(b, env), agent,       \
                           frame);                                                                 \
    }                                                                                              \
    static void puf_one_expert_(const PufBlock *b, int env, int agent, PufChoice action) {         \
        if (!puf_one.expert) return;                                                               \
        puf_one.expert((const Config *)b->config, (State *)puf_env_state(b, env), &b->rngs[env],   \
                       agent, action);                                                             \
    }                                                                                              \
    static int puf_one_winner_(const PufBlock *b, int env) {                                       \
        if (!puf_one.winner) return PUF_DRAW;                                                      \
        return puf_one.winner((const Config *)b->config, (State *)puf_env_state(b, env));          \
    }                                                                                              \
    static void puf_one_describe_seat_(const void *config, int agent, PufSeat *seat) {             \
        if (puf_one.describe_seat) puf_one.describe_seat((const Config *)config, agent, seat);     \
    }                                                                                              \
    static PufPoint puf_one_locate_(const PufBlock *b, int env, int agent) {                       \
        const PufPoint nowhere = {0, 0};                                                           \
        if (!puf_one.locate) return nowhere;                                                       \
        return puf_one.locate((const Config *)b->config, (State *)puf_env_state(b, env), agent);   \
    }                                                                                              \
    static void puf_one_redraw_(const PufBlock *b, int env, int agent) {                           \
        if (!puf_one.redraw) return;                                                               \
        puf_one.redraw((const Config *)b->config, (State *)puf_env_state(b, env), &b->rngs[env],   \
                       agent);                                                                     \
    }                                                                                              \
    PUF_BLOCK_ENV(.name = puf_one.name, .summary = puf_one.summary,                                \
                  .flags = PUF_STATES_APART | (puf_one.mask ? PUF_MASKS : 0) |                     \
                           (puf_one.active ? PUF_IDLE_AGENTS : 0) | PUF_STATE_FLAGS_(State),       \
                  .state_version = puf_one.state_version, .config_size = sizeof(Config),           \
                  .params = puf_one.params,                                                        \
                  .describe = puf_one.describe ? puf_one_describe : NULL,                          \
                  .reset = puf_one.reset ? puf_one_reset : NULL,                                   \
                  .step = puf_one.step || puf_one.step_agents ? puf_one_step : NULL,               \
                  .observe = puf_one.observe ? puf_one_observe : NULL,                             \
                  .describe_obs = puf_one_describe_obs, .report = puf_one_report,                  \
                  .render = puf_one.render ? puf_one_render : NULL,                                \
                  .render_for = puf_one.render_for ? puf_one_render_for_ : NULL,                   \
                  .expert = puf_one.expert ? puf_one_expert_ : NULL,                               \
                  .winner = puf_one.winner ? puf_one_winner_ : NULL,                               \
                  .describe_seat = puf_one_describe_seat_,                                         \
                  .locate = puf_one.locate ? puf_one_locate_ : NULL,                               \
                  .redraw = puf_one.redraw ? puf_one_redraw_ : NULL,                               \
                  .read_level = puf_one.read_level, PUF_LIFETIMES_(Config, State))

#endif
