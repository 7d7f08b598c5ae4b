#include "fused.h"

#include "roles.h"
#include "system/activity.h"

enum { PREFETCHED_BYTES = 1 << 15 };

bool puf_sample(const PufKernels *kernels, const PufNetwork *network, const float *outputs,
                const float *log_std, const PufDecision *decision) {
    void *workspace = puf_scratch(kernels->workspace_bytes(network, 1));
    if (!workspace) return false;
    const PufFloatMode callers = puf_enter_float_mode();
    kernels->sample(network, outputs, log_std, decision, workspace);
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

// One block on its way through a rollout.
typedef struct {
    const PufCollection *collection;
    PufVecBlock *block;
    Cursor *cursors;  // [side_count]
    bool has_roles;
    Whole whole;  // where it has roles
    void *search_room;
} Play;

static PufRows rows_for_block(const Play *play, int step) {
    return play->has_roles ? play->whole.rows : rows_after(play->cursors, step);
}

static void record_observation(const Play *play, int side, int step) {
    const Cursor *cursor = &play->cursors[side];
    const PufRole *role = play->collection->sides[side].role;
    const PufGames *games = play->collection->games;
    if (role) {
        take_observation(cursor, role, play->block, &play->whole, step);
        if (games) exchange_seats(cursor, role, play->block, &games->seats);
    } else {
        memcpy(cursor->rollout->active + observation_index(cursor, step), play->block->active,
               (size_t)cursor->rows);
    }
    hide_holders(cursor, step);
    if (games) hide_opponents(cursor, step);
}

static void begin_segment(const Play *play) {
    const PufRows rows = rows_for_block(play, -1);
    puf_block_observe(play->block, &rows);
    for (int side = 0; side < play->collection->side_count; side++) {
        const Cursor *cursor = &play->cursors[side];
        memcpy(initial_state(cursor), cursor->state, state_bytes(cursor));
        record_observation(play, side, 0);
    }
}

// A rollout is too large to stay in a core's cache. The lines that the envs are about to write can
// arrive while the policy runs. Unless it is inlined, GCC drops the call.
__attribute__((always_inline)) static inline void prefetch_for_writing(const char *first,
                                                                       size_t bytes) {
    for (size_t at = 0; at < bytes && at < PREFETCHED_BYTES; at += 64) {
        __builtin_prefetch(first + at, 1, 2);
    }
}

// The policy acts as well, which advances its recurrent state.
static void decide_by_search(const Play *play, int side, int step, const PufDraw *draw) {
    const Cursor *cursor = &play->cursors[side];
    const PufRollout *rollout = cursor->rollout;
    const size_t at = step_index(cursor, step), seen = observation_index(cursor, step);
    const size_t logits = (size_t)cursor->policy->network->actor.logits;
    float *before = play->search_room;
    memcpy(before, cursor->state, state_bytes(cursor));
    decide(cursor, step, draw);
    const PufQuestion question = {
        .adviser = side,
        .rows = cursor->rows,
        .active = rollout->active + seen,
        .state = before,
        .draw = *draw,
        .actions = actions_at(cursor, step),
        .log_probs = rollout->log_probs + at,
        .values = rollout->values + seen,
        .policies = rollout->improved ? rollout->improved + at * logits : NULL,
    };
    puf_search_block(play->collection->searcher, play->block, &question,
                     (char *)before + puf_round_up(state_bytes(cursor), PUF_CACHE_LINE));
}

static void decide_for_side(const Play *play, int index, int step) {
    const PufCollection *collection = play->collection;
    const PufSide *side = &collection->sides[index];
    const Cursor *cursor = &play->cursors[index];
    const int first_row =
        side->role ? play->block->view.first_env * side->role->agents : play->block->first_row;
    const PufDraw draw = {collection->seed, collection->steps[cursor->segment] + (uint64_t)step,
                          side->first_agent + (uint32_t)first_row, collection->noise};
    prefetch_for_writing(rows_after(cursor, step).obs, cursor->obs_bytes * (size_t)cursor->rows);
    if (collection->searcher) {
        decide_by_search(play, index, step, &draw);
    } else {
        decide(cursor, step, &draw);
    }
    if (cursor->seating) decide_for_opponents(cursor, step, draw);
}

static void act_alone(const Play *play, int step) {
    const Cursor *cursor = play->cursors;
    const PufActor *actor = &cursor->policy->network->actor;
    float *experts = cursor->rollout->expert_actions;
    if (experts && play->collection->asks_expert)
        puf_ask_expert(play->block, experts + step_index(cursor, step) * (size_t)actor->dims);
    decide_for_side(play, 0, step);
    void *actions = outgoing_actions(cursor, step);
    hold_actions(cursor, actions);
    puf_stage_actions(play->block, actions, actor->has_numbers ? PUF_AS_FLOAT32 : PUF_AS_INT32, 0);
}

// Gives false if an expert's action is refused.
static bool act_by_role(const Play *play, int step) {
    const bool has_expert = play->cursors->rollout->expert_actions && play->collection->asks_expert;
    if (has_expert) puf_ask_expert(play->block, play->whole.experts);
    for (int index = 0; index < play->collection->side_count; index++) {
        const PufSide *side = &play->collection->sides[index];
        const Cursor *cursor = &play->cursors[index];
        decide_for_side(play, index, step);
        give_actions(cursor, side->role, play->block, &play->whole, step);
        if (has_expert && !take_experts(cursor, side, play->block, &play->whole, step))
            return false;
    }
    puf_stage_actions(play->block, play->whole.actions, PUF_AS_FLOAT32, 0);
    return true;
}

static void take_step(const Play *play, int step) {
    const PufCollection *collection = play->collection;
    PufVecBlock *block = play->block;
    PufRows rows = rows_for_block(play, step);
    uint8_t over[block->rows];
    int32_t verdict[block->rows];
    if (collection->games) {
        rows.over = memset(over, 0, sizeof over);
        rows.verdict = memset(verdict, 0, sizeof verdict);
    }
    puf_block_step(block, &rows);
    if (collection->games)
        puf_follow_games(collection->games, play->cursors->segment, block->rows, &rows);
    for (int side = 0; side < collection->side_count; side++) {
        const Cursor *cursor = &play->cursors[side];
        const PufRole *role = collection->sides[side].role;
        if (role) take_outcome(cursor, role, block, &play->whole, step);
        if (cursor->seating) close_opponents_episodes(cursor, step);
        record_observation(play, side, step + 1);
        close_episodes(cursor, step);
        if (step == cursor->rollout->horizon - 1) finish_values(cursor);
    }
}

// Gives false when there is no scratch memory.
static bool open_play(Play *play, int segment) {
    const PufSide *sides = play->collection->sides;
    const PufVecBlock *block = play->block;
    size_t shared = 0, states = 0;
    for (const PufSide *side = sides; side < sides + play->collection->side_count; side++) {
        const size_t bytes = cursor_bytes(&side->policy, side->rollout, side->seating);
        if (bytes > shared) shared = bytes;
        states += 4 * (size_t)side->rollout->rows * (size_t)side->policy.network->state_size;
    }
    PufArena arena = {.used = shared};
    if (play->has_roles) carve_whole(block, &arena);
    const PufSearcher *searcher = play->collection->searcher;
    const size_t search_at = puf_round_up(arena.used, PUF_CACHE_LINE);
    const size_t search_bytes =
        searcher ? states + PUF_CACHE_LINE + puf_search_bytes(searcher, block) : 0;
    void *scratch = puf_scratch(search_at + search_bytes);
    if (!scratch) return false;
    play->search_room = (char *)scratch + search_at;
    if (play->has_roles) {  // a dimension that an agent's role lacks stays 0
        play->whole = carve_whole(block, &(PufArena){.base = scratch, .used = shared});
        memset(play->whole.actions, 0,
               (size_t)block->rows * (size_t)block->variant->spec.action_dims * sizeof(float));
    }
    for (int index = 0; index < play->collection->side_count; index++) {
        const PufSide *side = &sides[index];
        play->cursors[index] =
            open_cursor(&side->policy, side->rollout, side->seating, segment, side->state, scratch);
        play->cursors[index].holds = side->holds;
        play->cursors[index].row_by_row = side->row_by_row;
        play->cursors[index].values_later &= !searcher;  // which gives better ones
        play->cursors[index].rows =
            side->role ? block->view.envs * side->role->agents : block->rows;
    }
    return true;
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
    Cursor cursors[collection->side_count];
    Play play = {.collection = collection,
                 .block = block,
                 .cursors = cursors,
                 .has_roles = collection->sides->role};
    if (!open_play(&play, segment)) {
        collecting->failed = true;
        return;
    }
    const int horizon = collection->sides->rollout->horizon;
    int step = collection->progress[segment];
    if (step == 0) begin_segment(&play);
    for (; step < horizon && !puf_queue_is_short(&block->queue, block->view.envs); step++) {
        puf_activity_mark(buffer);
        if (!play.has_roles) {
            act_alone(&play, step);
        } else if (!act_by_role(&play, step)) {
            break;
        }
        take_step(&play, step);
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
        puf_run_tuned_loop(plan->pool, &collection->vec->rollout_tuner, collect_buffer, &collecting,
                           plan->buffer_count);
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
    float *scratch = puf_scratch(cursor_bytes(job->policy, job->rollout, NULL));
    if (!scratch) {
        job->failed = true;
        return;
    }
    const Cursor cursor =
        open_cursor(job->policy, job->rollout, NULL, segment, job->final_state, scratch);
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
