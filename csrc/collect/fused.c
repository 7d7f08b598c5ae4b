#include "fused.h"

#include "opponents.h"
#include "system/activity.h"

enum { PREFETCHED_BYTES = 1 << 15 };

bool puf_sample(const PufKernels *kernels, const PufHead *head, const float *outputs,
                const float *log_std, const PufDecision *decision) {
    void *workspace = puf_scratch(kernels->sample_workspace_bytes(head));
    if (!workspace) return false;
    const PufFloatMode callers = puf_enter_float_mode();
    kernels->sample(head, outputs, log_std, decision, workspace);
    puf_set_float_mode(callers);
    return true;
}

bool puf_decide(const PufPolicy *policy, const PufDecision *decision) {
    void *workspace = puf_scratch(policy->kernels->workspace_bytes(policy->network, 1));
    if (!workspace) return false;
    const PufFloatMode callers = puf_enter_float_mode();
    policy->kernels->decide(policy->network, policy->weights, decision, workspace);
    puf_set_float_mode(callers);
    return true;
}

static void record_active(const Cursor *cursor, const PufVecBlock *block, int step) {
    memcpy(cursor->rollout->active + observation_index(cursor, step), block->active,
           (size_t)block->rows);
    if (cursor->seating) hide_opponents(cursor, step);
}

static void begin_segment(const Cursor *cursor, PufVecBlock *block) {
    const PufRows rows = rows_after(cursor, -1);
    memcpy(initial_state(cursor), cursor->state, state_bytes(cursor));
    puf_block_observe(block, &rows);
    record_active(cursor, block, 0);
}

// A rollout is too large to stay in a core's cache. The lines that the envs are about to write can
// arrive while the policy runs. Unless it is inlined, GCC drops the call.
__attribute__((always_inline)) static inline void prefetch_for_writing(const char *first,
                                                                       size_t bytes) {
    for (size_t at = 0; at < bytes && at < PREFETCHED_BYTES; at += 64) {
        __builtin_prefetch(first + at, 1, 2);
    }
}

static void take_step(const Cursor *cursor, PufVecBlock *block, int step, PufDraw draw) {
    const bool has_numbers = cursor->policy->network->head.has_numbers;
    PufRows rows = rows_after(cursor, step);
    uint8_t over[cursor->rows];
    int32_t verdict[cursor->rows];
    if (cursor->seating) {
        rows.over = memset(over, 0, sizeof over);
        rows.verdict = memset(verdict, 0, sizeof verdict);
    }
    if (cursor->rollout->expert_actions) {
        const size_t dims = (size_t)cursor->policy->network->head.dims;
        puf_ask_expert(block, cursor->rollout->expert_actions + step_index(cursor, step) * dims);
    }
    prefetch_for_writing(rows.obs, cursor->obs_bytes * (size_t)cursor->rows);
    decide(cursor, step, &draw);
    if (cursor->seating) decide_for_opponents(cursor, step, draw);
    puf_stage_actions(block, outgoing_actions(cursor, step),
                      has_numbers ? PUF_AS_FLOAT32 : PUF_AS_INT32, 0);
    puf_block_step(block, &rows);
    if (cursor->seating) follow_opponents(cursor, step, over, verdict);
    record_active(cursor, block, step + 1);
    close_episodes(cursor, step);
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
    Cursor cursor;
    if (!open_cursor(&cursor, &collection->policy, collection->rollout, collection->seating,
                     segment, collection->state)) {
        collecting->failed = true;
        return;
    }
    cursor.rows = block->rows;
    const int horizon = cursor.rollout->horizon;
    int step = collection->progress[segment];
    if (step == 0) begin_segment(&cursor, block);
    for (; step < horizon && !puf_queue_is_short(&block->queue, block->view.envs); step++) {
        puf_activity_mark(buffer);
        take_step(
            &cursor, block, step,
            (PufDraw){collection->seed, collection->steps[segment] + (uint64_t)step,
                      collection->first_agent + (uint32_t)block->first_row, collection->noise});
        if (step == horizon - 1) finish_values(&cursor);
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
        puf_run_loop(plan->pool, PUF_MAX_TEAM, collect_buffer, &collecting, plan->buffer_count);
    } else {
        collect_buffer(&collecting, buffer);
    }
    return !collecting.failed;
}

typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    float *final_state;
    atomic_bool failed;
} Reassessing;

static void reassess_segment(void *context, int segment) {
    Reassessing *job = context;
    Cursor cursor;
    if (!open_cursor(&cursor, job->policy, job->rollout, NULL, segment, job->final_state)) {
        job->failed = true;
        return;
    }
    const PufFloatMode callers = puf_enter_float_mode();
    puf_activity_mark(PUF_COMPUTING);
    memcpy(cursor.state, initial_state(&cursor), state_bytes(&cursor));
    for (int step = 0; step < job->rollout->horizon; step++) {
        decide(&cursor, step, NULL);
        close_episodes(&cursor, step);
    }
    finish_values(&cursor);
    puf_activity_mark(PUF_NO_BUFFER);
    puf_set_float_mode(callers);
}

bool puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout,
                  float *final_state) {
    Reassessing job = {.policy = policy, .rollout = rollout, .final_state = final_state};
    puf_run_loop(pool, PUF_MAX_TEAM, reassess_segment, &job, rollout->segments);
    return !job.failed;
}
