#include "class_env.h"

#include <puffer/env.h>

static inline bool has(uint32_t methods, PufMethod method) { return methods >> method & 1; }

// Gives false once any method has raised. Every episode then ends at once, so that the work under
// way comes to its end, where the exception is raised.
static inline bool call(const PufBlock *block, int env, PufMethod method, PufCall given) {
    const PufClass *class = block->config;
    if (atomic_load_explicit(class->has_failed, memory_order_relaxed)) return false;
    given.owner = class->owner, given.constants = class->constants;
    given.state = puf_env_state(block, env), given.rng = &block->rngs[env];
    class->call(method, &given);
    return true;
}

static const char *describe(void *config, PufSpec *spec) {
    *spec = ((const PufClass *)config)->spec;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    *info = ((const PufClass *)config)->obs_info[index];
}

// A level is two int32 sides, and then its float32 cells.
static void reset(const PufBlock *block, int env, const PufTask *task) {
    static const int32_t NO_LEVEL[2] = {0, 0};
    const PufClass *class = block->config;
    char *state = puf_env_state(block, env);
    if (!*state) memcpy(state, class->first_state, block->spec->env_bytes);
    const void *level = task && task->level ? (const void *)task->level : NO_LEVEL;
    call(block, env, PUF_CALL_RESET, (PufCall){.arrays = {(void *)level}});
}

static void observe(const PufBlock *block, int env) {
    const PufClass *class = block->config;
    const int agents = block->spec->agents;
    for (int agent = 0, row = env * agents; agent < agents; agent++, row++) {
        if (!block->is_unseen) {
            void *obs = memset(puf_row_obs(block, row), 0, (size_t)block->obs_bytes);
            call(block, env, PUF_CALL_OBSERVE, (PufCall){.agent = agent, .arrays = {obs}});
        }
        if (block->masks) {
            const size_t bytes = (size_t)block->mask_bytes;
            void *allowed = memset(block->masks + (size_t)row * bytes, 0, bytes);
            call(block, env, PUF_CALL_MASK, (PufCall){.agent = agent, .arrays = {allowed}});
        }
        if (has(class->methods, PUF_CALL_IS_ACTIVE)) {
            double acts = 1;
            call(block, env, PUF_CALL_IS_ACTIVE, (PufCall){.agent = agent, .result = &acts});
            block->active[row] = acts != 0;
        }
    }
}

// Actions arrive as Python's own numbers would, so that compiled code rounds as plain code does.
static inline void step_one(const PufBlock *block, int env) {
    const PufClass *class = block->config;
    const int agents = block->spec->agents, dims = block->spec->action_dims;
    union {
        int64_t choice;
        double number;
    } actions[agents * dims];
    const PufAgents own = puf_cleared_agents(block, env);
    for (int agent = 0, i = 0; agent < agents; agent++) {
        for (int dim = 0; dim < dims; dim++, i++) {
            if (block->spec->action_sizes[dim]) {
                actions[i].choice = own.actions.discrete[i];
            } else {
                actions[i].number = own.actions.box[i];
            }
        }
    }
    double result[2] = {0, 0};
    const PufCall given = {.arrays = {actions, own.rewards, own.terminated}, .result = result};
    const bool has_failed = !call(block, env, PUF_CALL_STEP, given);
    if (!class->steps_agents) *own.rewards = (float)result[0];
    block->done[env] = has_failed || result[!class->steps_agents];
    if (agents == 1) *own.terminated |= block->done[env];
}

static void step(const PufBlock *block) {
    for (int env = 0; env < block->envs; env++) {
        if (!block->running[env]) continue;
        step_one(block, env);
        observe(block, env);
    }
}

static void expert(const PufBlock *block, int env, int agent, PufChoice action) {
    double result[PUF_MAX_ACTION_DIMS];
    memset(result, 0, (size_t)block->spec->action_dims * sizeof *result);
    call(block, env, PUF_CALL_EXPERT, (PufCall){.agent = agent, .result = result});
    for (int dim = 0; dim < block->spec->action_dims; dim++) {
        const bool is_whole = fabs(result[dim]) <= INT32_MAX && result[dim] == rint(result[dim]);
        if (block->spec->action_sizes[dim]) {
            action.discrete[dim] = is_whole ? (int32_t)result[dim] : -1;  // which is refused
        } else {
            action.box[dim] = (float)result[dim];
        }
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *own) {
    own->perf = NAN;
    call(block, env, PUF_CALL_REPORT, (PufCall){.agent = episode->agent, .arrays = {own}});
}

static int winner(const PufBlock *block, int env) {
    double team = PUF_DRAW;
    call(block, env, PUF_CALL_WINNER, (PufCall){.result = &team});
    return fabs(team) <= INT32_MAX ? (int)team : INT32_MAX;
}

static void redraw(const PufBlock *block, int env, int agent) {
    call(block, env, PUF_CALL_REDRAW, (PufCall){.agent = agent});
}

PufEnv puf_class_env(uint32_t methods) {
    return (PufEnv){.flags = PUF_STATES_APART | (has(methods, PUF_CALL_MASK) ? PUF_MASKS : 0) |
                             (has(methods, PUF_CALL_IS_ACTIVE) ? PUF_IDLE_AGENTS : 0),
                    .config_size = sizeof(PufClass),
                    .describe = describe,
                    .describe_obs = describe_obs,
                    .reset = reset,
                    .step = step,
                    .observe = observe,
                    .expert = has(methods, PUF_CALL_EXPERT) ? expert : NULL,
                    .report = has(methods, PUF_CALL_REPORT) ? report : NULL,
                    .winner = has(methods, PUF_CALL_WINNER) ? winner : NULL,
                    .redraw = has(methods, PUF_CALL_REDRAW) ? redraw : NULL};
}

static _Thread_local PufTrace trace;

void puf_note_place(int32_t function, int32_t line, int32_t is_origin) {
    if (is_origin) trace.count = 0;
    if (trace.count == PUF_MOST_FRAMES) return;
    trace.places[trace.count][0] = function, trace.places[trace.count++][1] = line;
}

const PufTrace *puf_own_trace(void) { return &trace; }

uint32_t puf_next_uint32(void *rng) { return puf_rng_next(rng); }

uint64_t puf_next_uint64(void *rng) {
    const uint64_t high = puf_rng_next(rng);
    return high << 32 | puf_rng_next(rng);
}

double puf_next_double(void *rng) {
    return (double)(int64_t)(puf_next_uint64(rng) >> 11) * 0x1p-53;
}
