#include "fused.h"

#include "opponents.h"
#include "system/activity.h"

bool puf_sample(const PufKernels *kernels, const PufHead *head, const float *outputs,
                const float *log_std, const PufDecision *decision) {
    void *workspace = puf_scratch(kernels->sample_workspace_bytes(head));
    if (!workspace) return false;
    const PufFloatMode callers = puf_enter_float_mode();
    kernels->sample(head, outputs, log_std, decision, workspace);
    puf_set_float_mode(callers);
    return true;
}

static void record_active(const Walk *walk, const PufVecBlock *block, int step) {
    memcpy(walk->rollout->active + seen_at(walk, step), block->active, (size_t)block->rows);
    if (walk->seating) hide_opponents(walk, step);
}

static void begin_segment(const Walk *walk, PufVecBlock *block) {
    const PufRows rows = rows_after(walk, -1);
    memcpy(initial_state(walk), walk->state, state_bytes(walk));
    puf_block_observe(block, &rows);
    record_active(walk, block, 0);
}

static void take_step(const Walk *walk, PufVecBlock *block, int step, PufDraw draw) {
    const bool continuous = walk->policy->network->head.continuous;
    PufRows rows = rows_after(walk, step);
    uint8_t over[walk->rows];
    if (walk->seating) rows.over = memset(over, 0, sizeof over);
    decide(walk, step, &draw);
    if (walk->seating) decide_for_opponents(walk, step, draw);
    puf_stage_actions(block, outgoing_actions(walk, step),
                      continuous ? PUF_AS_FLOAT32 : PUF_AS_INT32, 0);
    puf_block_step(block, &rows);
    if (walk->seating) follow_games(walk, step, over);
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
    if (!begin_walk(&walk, &collection->policy, collection->rollout, collection->seating, segment,
                    collection->state)) {
        collecting->failed = true;
        return;
    }
    walk.rows = block->rows;
    const int horizon = walk.rollout->horizon;
    int step = collection->progress[segment];
    if (step == 0) begin_segment(&walk, block);
    for (; step < horizon && !puf_hand_is_short(&block->hand, block->view.envs); step++) {
        puf_activity_mark(buffer);
        take_step(
            &walk, block, step,
            (PufDraw){collection->seed, collection->steps[segment] + (uint64_t)step,
                      collection->first_agent + (uint32_t)block->first_row, collection->greedy});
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
        puf_run_loop(plan->pool, PUF_MAX_TEAM, collect_buffer, &collecting, plan->buffer_count);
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
    if (!begin_walk(&walk, job->policy, job->rollout, NULL, segment, NULL)) {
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
    puf_run_loop(pool, PUF_MAX_TEAM, reassess_segment, &job, rollout->segments);
    return !job.failed;
}
