// Taking a policy through a segment of a rollout, a step at a time.
#ifndef PUFFER_COLLECT_WALK_H
#define PUFFER_COLLECT_WALK_H

#include "fused.h"
#include "system/scratch.h"

typedef struct {
    const PufPolicy *policy;
    const PufRollout *rollout;
    const PufSeating *seating;  // NULL: the policy has every seat
    size_t segment;
    int rows;      // those in use
    float *state;  // [rows][state_size]
    size_t obs_bytes, state_size;
    void *workspace;
    void *outgoing;     // [rows][dims] scratch
    bool values_later;  // a critic of its own, without memory, takes the whole segment at its end
} Walk;

// The index of a step's first row in arrays of `horizon` steps, and in those with one step more.
static inline size_t acted_at(const Walk *walk, int step) {
    return (walk->segment * (size_t)walk->rollout->horizon + (size_t)step) *
           (size_t)walk->rollout->rows;
}

static inline size_t seen_at(const Walk *walk, int step) {
    return acted_at(walk, step) + walk->segment * (size_t)walk->rollout->rows;
}

static inline char *final_obs_at(const Walk *walk, int step) {
    const PufRollout *rollout = walk->rollout;
    const size_t slot =
        walk->segment * (size_t)rollout->final_slots + (size_t)(step / rollout->final_period);
    return rollout->final_obs + slot * (size_t)rollout->rows * walk->obs_bytes;
}

static inline uint8_t *masks_at(const Walk *walk, int step) {
    const PufHead *head = &walk->policy->network->head;
    return walk->rollout->masks + (head->masked ? seen_at(walk, step) * (size_t)head->outputs : 0);
}

static inline void *actions_at(const Walk *walk, int step) {
    const size_t row_bytes = (size_t)walk->policy->network->head.dims * sizeof(float);
    return walk->rollout->actions + acted_at(walk, step) * row_bytes;
}

static inline size_t state_bytes(const Walk *walk) {
    return (size_t)walk->rollout->rows * walk->state_size * sizeof(float);
}

static inline float *initial_state(const Walk *walk) {
    return walk->rollout->initial_state + walk->segment * (state_bytes(walk) / sizeof(float));
}

// `state` is carried between rollouts, as [segments][rows][state_size]; if it is NULL, the walk has
// its own. Gives false when there is no scratch memory.
static inline bool begin_walk(Walk *walk, const PufPolicy *policy, const PufRollout *rollout,
                              const PufSeating *seating, int segment, float *state) {
    const PufNetwork *net = policy->network;
    *walk = (Walk){
        .policy = policy,
        .rollout = rollout,
        .seating = seating,
        .segment = (size_t)segment,
        .rows = rollout->rows,
        .obs_bytes = puf_obs_bytes(net),
        .state_size = (size_t)net->state_size,
        .values_later = net->has_own_critic && !net->state_size,
    };
    if (!policy->weights) return true;
    const size_t own_bytes =
        state_bytes(walk) + (size_t)rollout->rows * (size_t)net->head.dims * sizeof(float);
    const size_t ours = policy->kernels->workspace_bytes(net, 1);
    const size_t theirs = seating ? policy->kernels->workspace_bytes(seating->network, 1) : 0;
    char *scratch = puf_scratch(own_bytes + (ours > theirs ? ours : theirs));
    if (!scratch) return false;
    walk->outgoing = scratch + state_bytes(walk);
    walk->workspace = scratch + own_bytes;
    walk->state =
        (float *)(void *)(state ? (char *)state + walk->segment * state_bytes(walk) : scratch);
    return true;
}

static inline void run_policy(const Walk *walk, const PufDecision *decision) {
    const PufPolicy *policy = walk->policy;
    policy->kernels->decide(policy->network, policy->weights, decision, walk->workspace);
}

static inline PufDecision valuing(const Walk *walk, int step) {
    const PufRollout *rollout = walk->rollout;
    return (PufDecision){
        .rows = walk->rows,
        .obs = rollout->obs + seen_at(walk, step) * walk->obs_bytes,
        .active = rollout->active + seen_at(walk, step),
        .state = walk->state,
        .values = rollout->values + seen_at(walk, step),
    };
}

static inline void keep_last_state(const Walk *walk, const uint8_t *active) {
    const size_t size = walk->state_size;
    float *kept = walk->rollout->last_state + walk->segment * (size_t)walk->rollout->rows * size;
    for (size_t row = 0; row < (size_t)walk->rows; row++) {
        if (active[row]) memcpy(kept + row * size, walk->state + row * size, size * sizeof(float));
    }
}

static inline void decide(const Walk *walk, int step, const PufDraw *draw) {
    PufDecision decision = valuing(walk, step);
    if (draw && walk->rollout->last_state) keep_last_state(walk, decision.active);
    decision.masks = masks_at(walk, step);
    decision.draw = draw;
    decision.actions = actions_at(walk, step);
    decision.log_probs = walk->rollout->log_probs + acted_at(walk, step);
    if (walk->values_later) decision.values = NULL;
    run_policy(walk, &decision);
}

// A step's actions in the env's units. A NaN stays in the rollout alone, where the learner finds it
// and says where it came from.
static inline const void *outgoing_actions(const Walk *walk, int step) {
    const PufHead *head = &walk->policy->network->head;
    if (!head->continuous) return actions_at(walk, step);
    const float *own = actions_at(walk, step);
    float *outgoing = walk->outgoing;
    for (int dim = 0; dim < head->dims; dim++) {
        for (int at = dim; at < walk->rows * head->dims; at += head->dims) {
            const float action = head->centre[dim] + head->radius[dim] * own[at];
            outgoing[at] = isfinite(action) ? action : 0;
        }
    }
    return outgoing;
}

static inline void finish_values(const Walk *walk) {
    PufDecision earlier = valuing(walk, 0), last = valuing(walk, walk->rollout->horizon);
    earlier.rows = walk->rollout->horizon * walk->rollout->rows;
    if (walk->values_later) run_policy(walk, &earlier);
    run_policy(walk, &last);
}

// Values the final observations of truncated rows, and only then clears ended rows' state.
static inline void close_episodes(const Walk *walk, int step) {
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
static inline PufRows rows_after(const Walk *walk, int step) {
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

#endif
