// Taking a policy through a segment of a rollout, a step at a time.
#ifndef PUFFER_COLLECT_CURSOR_H
#define PUFFER_COLLECT_CURSOR_H

#include "fused.h"
#include "system/scratch.h"

typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    const PufSeating *seating;  // NULL: the policy has every seat
    PufHolds holds;
    size_t segment;
    size_t first_row;  // of those in use; 0 if there is a seating
    int rows;
    float *state;  // [rows][state_size]
    size_t obs_bytes, state_size;
    void *workspace;
    void *outgoing;     // [rows][dims] scratch
    bool values_later;  // a critic of its own, without memory, takes the whole segment at its end
    bool row_by_row;    // see PufDecision
} Cursor;

// The index of a step's first row in arrays of `horizon` steps, and in those with one step more.
static inline size_t step_index(const Cursor *cursor, int step) {
    return (cursor->segment * (size_t)cursor->rollout->horizon + (size_t)step) *
               (size_t)cursor->rollout->rows +
           cursor->first_row;
}

static inline size_t observation_index(const Cursor *cursor, int step) {
    return step_index(cursor, step) + cursor->segment * (size_t)cursor->rollout->rows;
}

static inline size_t final_index(const Cursor *cursor, int step) {
    const PufRollout *rollout = cursor->rollout;
    const size_t slot =
        cursor->segment * (size_t)rollout->final_slots + (size_t)(step / rollout->final_period);
    return slot * (size_t)rollout->rows + cursor->first_row;
}

static inline char *final_obs_at(const Cursor *cursor, int step) {
    return cursor->rollout->final_obs + final_index(cursor, step) * cursor->obs_bytes;
}

static inline uint8_t *final_masks_at(const Cursor *cursor, int step) {
    const size_t bytes = (size_t)cursor->policy->network->actor.mask_bytes;
    uint8_t *all = cursor->rollout->final_masks;
    return all ? all + final_index(cursor, step) * bytes : NULL;
}

static inline uint8_t *masks_at(const Cursor *cursor, int step) {
    const PufActor *actor = &cursor->policy->network->actor;
    return cursor->rollout->masks + observation_index(cursor, step) * (size_t)actor->mask_bytes;
}

static inline void *actions_at(const Cursor *cursor, int step) {
    const size_t row_bytes = (size_t)cursor->policy->network->actor.dims * sizeof(float);
    return cursor->rollout->actions + step_index(cursor, step) * row_bytes;
}

static inline size_t state_bytes(const Cursor *cursor) {
    return (size_t)cursor->rollout->rows * cursor->state_size * sizeof(float);
}

static inline float *initial_state(const Cursor *cursor) {
    return cursor->rollout->initial_state + cursor->segment * (state_bytes(cursor) / sizeof(float));
}

// Cursors that take turns on one thread may share their scratch memory.
static inline size_t cursor_bytes(const PufPolicy *policy, const PufRollout *rollout,
                                  const PufSeating *seating) {
    const PufNetwork *net = policy->network;
    if (!policy->weights) return 0;
    const size_t floats = (size_t)rollout->rows * (size_t)(net->state_size + net->actor.dims);
    const size_t ours = policy->kernels->workspace_bytes(net, 1);
    const size_t theirs = seating ? policy->kernels->workspace_bytes(seating->network, 1) : 0;
    return floats * sizeof(float) + (ours > theirs ? ours : theirs);
}

// `state` is carried between rollouts, as [segments][rows][state_size]; if it is NULL, the cursor
// has its own, in `scratch`.
static inline Cursor open_cursor(const PufPolicy *policy, const PufRollout *rollout,
                                 const PufSeating *seating, int segment, float *state,
                                 float *scratch) {
    const PufNetwork *net = policy->network;
    Cursor cursor = {
        .policy = policy,
        .rollout = rollout,
        .seating = seating,
        .segment = (size_t)segment,
        .rows = rollout->rows,
        .obs_bytes = net->obs_bytes,
        .state_size = (size_t)net->state_size,
        .values_later = net->has_own_critic && !net->state_size,
    };
    if (!policy->weights) return cursor;
    const size_t floats = (size_t)rollout->rows * cursor.state_size;
    cursor.state = state ? state + cursor.segment * floats : scratch;
    cursor.outgoing = scratch + floats;
    cursor.workspace = scratch + floats + (size_t)rollout->rows * (size_t)net->actor.dims;
    return cursor;
}

static inline void run_policy(const Cursor *cursor, PufDecision *decision) {
    const PufPolicy *policy = cursor->policy;
    decision->row_by_row = cursor->row_by_row;
    policy->kernels->decide(policy->network, policy->weights, decision, cursor->workspace);
}

static inline PufDecision valuing(const Cursor *cursor, int step) {
    const PufRollout *rollout = cursor->rollout;
    return (PufDecision){
        .rows = cursor->rows,
        .obs = rollout->obs + observation_index(cursor, step) * cursor->obs_bytes,
        .active = rollout->active + observation_index(cursor, step),
        .state = cursor->state,
        .values = rollout->values + observation_index(cursor, step),
    };
}

static inline void keep_last_state(const Cursor *cursor, const uint8_t *active) {
    const size_t size = cursor->state_size;
    float *kept = cursor->rollout->last_state +
                  (cursor->segment * (size_t)cursor->rollout->rows + cursor->first_row) * size;
    for (size_t row = 0; row < (size_t)cursor->rows; row++) {
        if (active[row])
            memcpy(kept + row * size, cursor->state + row * size, size * sizeof(float));
    }
}

static inline void decide(const Cursor *cursor, int step, const PufDraw *draw) {
    PufDecision decision = valuing(cursor, step);
    if (draw && cursor->rollout->last_state) keep_last_state(cursor, decision.active);
    decision.masks = masks_at(cursor, step);
    decision.draw = draw;
    decision.actions = actions_at(cursor, step);
    decision.log_probs = cursor->rollout->log_probs + step_index(cursor, step);
    if (cursor->values_later) decision.values = NULL;
    run_policy(cursor, &decision);
}

// A step's actions in the env's units. A NaN stays in the rollout alone, where the learner finds it
// and says where it came from.
static inline void *outgoing_actions(const Cursor *cursor, int step) {
    const PufActor *actor = &cursor->policy->network->actor;
    if (!actor->has_numbers) return actions_at(cursor, step);
    const float *own = actions_at(cursor, step);
    float *outgoing = cursor->outgoing;
    for (int dim = 0; dim < actor->dims; dim++) {
        for (int at = dim; at < cursor->rows * actor->dims; at += actor->dims) {
            const float action = actor->centre[dim] + actor->radius[dim] * own[at];
            outgoing[at] = isfinite(action) ? action : 0;
        }
    }
    return outgoing;
}

static inline void finish_values(const Cursor *cursor) {
    PufDecision earlier = valuing(cursor, 0), last = valuing(cursor, cursor->rollout->horizon);
    earlier.rows = cursor->rollout->horizon * cursor->rollout->rows;
    if (cursor->values_later) run_policy(cursor, &earlier);
    run_policy(cursor, &last);
}

// Values the final observations of truncated rows, and only then clears ended rows' state.
static inline void close_episodes(const Cursor *cursor, int step) {
    const uint8_t *terminated = cursor->rollout->terminated + step_index(cursor, step);
    const uint8_t *truncated = cursor->rollout->truncated + step_index(cursor, step);
    if (memchr(truncated, 1, (size_t)cursor->rows)) {
        run_policy(cursor, &(PufDecision){
                               .rows = cursor->rows,
                               .obs = final_obs_at(cursor, step),
                               .active = truncated,
                               .state = cursor->state,
                               .values = cursor->rollout->final_values + step_index(cursor, step),
                           });
    }
    for (size_t row = 0; cursor->state_size && row < (size_t)cursor->rows; row++) {
        if (!(terminated[row] | truncated[row])) continue;
        memset(cursor->state + row * cursor->state_size, 0, cursor->state_size * sizeof(float));
    }
}

// Where the block writes when it takes `step`; -1 stands for its first observation.
static inline PufRows rows_after(const Cursor *cursor, int step) {
    const PufRollout *rollout = cursor->rollout;
    const int outcome_step = step < 0 ? 0 : step;
    return (PufRows){.obs = rollout->obs + observation_index(cursor, step + 1) * cursor->obs_bytes,
                     .masks = masks_at(cursor, step + 1),
                     .final_obs = final_obs_at(cursor, outcome_step),
                     .final_masks = final_masks_at(cursor, outcome_step),
                     .rewards = rollout->rewards + step_index(cursor, outcome_step),
                     .terminated = rollout->terminated + step_index(cursor, outcome_step),
                     .truncated = rollout->truncated + step_index(cursor, outcome_step),
                     .truncations_only = true};
}

#endif
