#include "rollout.h"

#include "system/activity.h"
#include "system/scratch.h"

const PufKernels *puf_find_kernels(const char *isa) {
#ifdef __x86_64__
    if (strcmp(isa, "avx2") == 0 && puf_cpu_has_avx2()) return &puf_kernels_avx2;
#endif
    return strcmp(isa, "baseline") == 0 ? &puf_kernels_baseline : NULL;
}

bool puf_sample(const PufKernels *kernels, const PufHead *head, const float *outputs,
                const float *log_std, const PufDecision *decision) {
    void *workspace = puf_scratch(kernels->sample_workspace_bytes(head));
    if (!workspace) return false;
    const PufFloatMode callers = puf_enter_float_mode();
    kernels->sample(head, outputs, log_std, decision, workspace);
    puf_set_float_mode(callers);
    return true;
}

// A policy moving through one segment.
typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    size_t segment;
    int rows;      // those in use
    float *state;  // [rows][state_size]
    size_t obs_bytes, state_size;
    void *workspace;
    bool values_later;  // a critic of its own, without memory, takes the whole segment at its end
} Walk;

// The index of a step's first row in arrays of `horizon` steps, and in those with one step more.
static size_t acted_at(const Walk *walk, int step) {
    return (walk->segment * (size_t)walk->rollout->horizon + (size_t)step) *
           (size_t)walk->rollout->rows;
}

static size_t seen_at(const Walk *walk, int step) {
    return acted_at(walk, step) + walk->segment * (size_t)walk->rollout->rows;
}

static char *final_obs_at(const Walk *walk, int step) {
    const PufRollout *rollout = walk->rollout;
    const size_t slot =
        walk->segment * (size_t)rollout->final_slots + (size_t)(step / rollout->final_period);
    return rollout->final_obs + slot * (size_t)rollout->rows * walk->obs_bytes;
}

static uint8_t *masks_at(const Walk *walk, int step) {
    const PufHead *head = &walk->policy->network->head;
    return walk->rollout->masks + (head->masked ? seen_at(walk, step) * (size_t)head->outputs : 0);
}

static void *actions_at(const Walk *walk, int step) {
    const size_t row_bytes = (size_t)walk->policy->network->head.dims * sizeof(float);
    return walk->rollout->actions + acted_at(walk, step) * row_bytes;
}

static size_t state_bytes(const Walk *walk) {
    return (size_t)walk->rollout->rows * walk->state_size * sizeof(float);
}

static float *initial_state(const Walk *walk) {
    return walk->rollout->initial_state + walk->segment * (state_bytes(walk) / sizeof(float));
}

// The walk's state is in its scratch memory. Gives false when there is none.
static bool begin_walk(Walk *walk, const PufPolicy *policy, const PufRollout *rollout,
                       int segment) {
    const PufNetwork *net = policy->network;
    *walk = (Walk){
        .policy = policy,
        .rollout = rollout,
        .segment = (size_t)segment,
        .rows = rollout->rows,
        .obs_bytes = puf_obs_bytes(net),
        .state_size = (size_t)net->state_size,
        .values_later = net->tower_count == 2 && !net->state_size,
    };
    walk->state = puf_scratch(state_bytes(walk) + policy->kernels->workspace_bytes(net, 1));
    if (walk->state) walk->workspace = (char *)walk->state + state_bytes(walk);
    return walk->state;
}

static void run_policy(const Walk *walk, const PufDecision *decision) {
    const PufPolicy *policy = walk->policy;
    policy->kernels->decide(policy->network, policy->weights, decision, walk->workspace);
}

static PufDecision valuing(const Walk *walk, int step) {
    const PufRollout *rollout = walk->rollout;
    return (PufDecision){
        .rows = walk->rows,
        .obs = rollout->obs + seen_at(walk, step) * walk->obs_bytes,
        .active = rollout->active + seen_at(walk, step),
        .state = walk->state,
        .values = rollout->values + seen_at(walk, step),
    };
}

static void decide(const Walk *walk, int step, const PufDraw *draw) {
    PufDecision decision = valuing(walk, step);
    decision.masks = masks_at(walk, step);
    decision.draw = draw;
    decision.actions = actions_at(walk, step);
    decision.log_probs = walk->rollout->log_probs + acted_at(walk, step);
    if (walk->values_later) decision.values = NULL;
    run_policy(walk, &decision);
}

// An agent that is waiting for its turn bootstraps from the last value too.
static void finish_values(const Walk *walk) {
    PufDecision earlier = valuing(walk, 0), last = valuing(walk, walk->rollout->horizon);
    earlier.rows = walk->rollout->horizon * walk->rollout->rows;
    last.values_idle_rows = true;
    if (walk->values_later) run_policy(walk, &earlier);
    run_policy(walk, &last);
}

// Values the final observations of truncated rows, and only then clears ended rows' state.
static void close_episodes(const Walk *walk, int step) {
    const uint8_t *terminated = walk->rollout->terminated + acted_at(walk, step);
    const uint8_t *truncated = walk->rollout->truncated + acted_at(walk, step);
    if (memchr(truncated, 1, (size_t)walk->rows)) {
        run_policy(walk, &(PufDecision){
                             .rows = walk->rows,
                             .obs = final_obs_at(walk, step),
                             .active = truncated,
                             .state = walk->state,
                             .values = walk->rollout->final_values + acted_at(walk, step),
                         });
    }
    for (size_t row = 0; walk->state_size && row < (size_t)walk->rows; row++) {
        if (!(terminated[row] | truncated[row])) continue;
        memset(walk->state + row * walk->state_size, 0, walk->state_size * sizeof(float));
    }
}

// Where the block writes when it takes `step`; -1 stands for its first observation.
static PufRows rows_after(const Walk *walk, int step) {
    const PufRollout *rollout = walk->rollout;
    const int acted = step < 0 ? 0 : step;
    return (PufRows){.obs = rollout->obs + seen_at(walk, step + 1) * walk->obs_bytes,
                     .masks = masks_at(walk, step + 1),
                     .final_obs = final_obs_at(walk, acted),
                     .rewards = rollout->rewards + acted_at(walk, acted),
                     .terminated = rollout->terminated + acted_at(walk, acted),
                     .truncated = rollout->truncated + acted_at(walk, acted),
                     .truncations_only = true};
}

static void record_active(const Walk *walk, const PufVecBlock *block, int step) {
    memcpy(walk->rollout->active + seen_at(walk, step), block->active, (size_t)block->rows);
}

static void begin_segment(const Walk *walk, PufVecBlock *block) {
    const PufRows rows = rows_after(walk, -1);
    memcpy(initial_state(walk), walk->state, state_bytes(walk));
    puf_block_observe(block, &rows);
    record_active(walk, block, 0);
}

static void take_step(const Walk *walk, PufVecBlock *block, int step, PufDraw draw) {
    const bool continuous = walk->policy->network->head.continuous;
    const PufRows rows = rows_after(walk, step);
    decide(walk, step, &draw);
    puf_stage_actions(block, actions_at(walk, step), continuous ? PUF_AS_FLOAT32 : PUF_AS_INT32, 0);
    puf_block_step(block, &rows);
    record_active(walk, block, step + 1);
    close_episodes(walk, step);
}

typedef struct {
    const PufCollection *collection;
    int first_block;
    atomic_bool failed;
} Collecting;

static void collect_block(PufVec *vec, int buffer, int index, void *context) {
    Collecting *collecting = context;
    const PufCollection *collection = collecting->collection;
    PufVecBlock *block = &vec->blocks[index];
    const int segment = index - collecting->first_block;
    Walk walk;
    if (!begin_walk(&walk, &collection->policy, collection->rollout, segment)) {
        collecting->failed = true;
        return;
    }
    walk.rows = block->rows;
    walk.state = collection->state + walk.segment * (state_bytes(&walk) / sizeof(float));
    const int horizon = walk.rollout->horizon;
    int step = collection->progress[segment];
    if (step == 0) begin_segment(&walk, block);
    for (; step < horizon && !puf_hand_is_short(&block->hand, block->view.envs); step++) {
        puf_activity_mark(buffer);
        take_step(&walk, block, step,
                  (PufDraw){collection->seed, collection->steps[segment] + (uint64_t)step,
                            collection->first_agent + (uint32_t)block->first_row});
        if (step == horizon - 1) finish_values(&walk);
    }
    collection->progress[segment] = step;
}

static void collect_buffer(void *context, int buffer) {
    puf_vec_visit(((Collecting *)context)->collection->vec, buffer, collect_block, context);
}

bool puf_collect(const PufCollection *collection, int buffer) {
    const PufVecPlan *plan = &collection->vec->plan;
    Collecting collecting = {.collection = collection,
                             .first_block = puf_vec_span(collection->vec, buffer).first};
    if (buffer == PUF_ALL_BUFFERS) {
        puf_pool_run(plan->pool, collect_buffer, &collecting, plan->buffer_count);
    } else {
        collect_buffer(&collecting, buffer);
    }
    return !collecting.failed;
}

typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    atomic_bool failed;
} Reassessing;

static void reassess_segment(void *context, int segment) {
    Reassessing *job = context;
    Walk walk;
    if (!begin_walk(&walk, job->policy, job->rollout, segment)) {
        job->failed = true;
        return;
    }
    const PufFloatMode callers = puf_enter_float_mode();
    puf_activity_mark(PUF_COMPUTING);
    memcpy(walk.state, initial_state(&walk), state_bytes(&walk));
    for (int step = 0; step < job->rollout->horizon; step++) {
        decide(&walk, step, NULL);
        close_episodes(&walk, step);
    }
    finish_values(&walk);
    puf_activity_mark(PUF_NO_BUFFER);
    puf_set_float_mode(callers);
}

bool puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout) {
    Reassessing job = {.policy = policy, .rollout = rollout};
    puf_pool_run(pool, reassess_segment, &job, rollout->segments);
    return !job.failed;
}
