// Copying between a block's whole rows and the share of them that one policy plays.
// puffer/teams/envs.py does the same for the stepped collector.
#ifndef PUFFER_COLLECT_ROLES_H
#define PUFFER_COLLECT_ROLES_H

#include "holds.h"
#include "opponents.h"

// A block's rows for one step, in scratch memory.
typedef struct {
    PufRows rows;
    float *actions, *experts;  // [rows][action_dims] in the env's units
} Whole;

// Without memory in the arena, it only measures.
static inline Whole carve_whole(const PufVecBlock *block, PufArena *arena) {
    const size_t rows = (size_t)block->padded_rows;
    const size_t action_bytes = rows * (size_t)block->variant->spec.action_dims * sizeof(float);
    Whole whole = {.rows.truncations_only = true};
    whole.rows.obs = puf_carve(arena, rows * (size_t)block->view.obs_bytes);
    whole.rows.final_obs = puf_carve(arena, rows * (size_t)block->view.obs_bytes);
    whole.rows.masks = puf_carve(arena, rows * (size_t)block->view.mask_bytes);
    whole.rows.final_masks = puf_carve(arena, rows * (size_t)block->view.mask_bytes);
    whole.rows.rewards = puf_carve(arena, rows * sizeof(float));
    whole.rows.terminated = puf_carve(arena, rows);
    whole.rows.truncated = puf_carve(arena, rows);
    whole.actions = puf_carve(arena, action_bytes);
    whole.experts = puf_carve(arena, action_bytes);
    return whole;
}

// From the whole's masks at a row, to the role's own.
static inline void take_mask(const Cursor *cursor, const PufRole *role, const uint8_t *mask,
                             uint8_t *masks, size_t own) {
    const size_t choices = (size_t)cursor->policy->network->actor.mask_bytes;
    for (size_t i = 0; i < choices; i++) masks[own * choices + i] = mask[role->choices[i]];
}

static inline void take_observation(const Cursor *cursor, const PufRole *role,
                                    const PufVecBlock *block, const Whole *whole, int step) {
    const PufRows to = rows_after(cursor, step - 1);
    uint8_t *active = cursor->rollout->active + observation_index(cursor, step);
    for (size_t own = 0; own < (size_t)cursor->rows; own++) {
        const size_t row = (size_t)role->rows[own];
        puf_copy_pieces(role, whole->rows.obs + row * (size_t)block->view.obs_bytes,
                        to.obs + own * cursor->obs_bytes);
        const uint8_t *mask = whole->rows.masks + row * (size_t)block->view.mask_bytes;
        take_mask(cursor, role, mask, to.masks, own);
        active[own] = block->active[row];
    }
}

static inline void take_outcome(const Cursor *cursor, const PufRole *role, const PufVecBlock *block,
                                const Whole *whole, int step) {
    const PufRows to = rows_after(cursor, step), from = whole->rows;
    for (size_t own = 0; own < (size_t)cursor->rows; own++) {
        const size_t row = (size_t)role->rows[own];
        to.rewards[own] = from.rewards[row];
        to.terminated[own] = from.terminated[row];
        to.truncated[own] = from.truncated[row];
        if (!from.truncated[row]) continue;
        puf_copy_pieces(role, from.final_obs + row * (size_t)block->view.obs_bytes,
                        to.final_obs + own * cursor->obs_bytes);
        const uint8_t *mask = from.final_masks + row * (size_t)block->view.mask_bytes;
        if (to.final_masks) take_mask(cursor, role, mask, to.final_masks, own);
    }
}

// Tells the policy's opponents which rows are theirs, and the games which rows act.
static inline void exchange_seats(const Cursor *cursor, const PufRole *role,
                                  const PufVecBlock *block, const PufSeats *all) {
    const size_t first = cursor->segment * (size_t)all->rows;
    int32_t *players = cursor->seating->seats.players + first_seat(cursor);
    for (int own = 0; own < cursor->rows; own++) {
        const size_t row = (size_t)role->rows[own];
        players[own] = all->players[first + row];
        all->acting[first + row] = block->active[row];
    }
}

static inline void give_actions(const Cursor *cursor, const PufRole *role, const PufVecBlock *block,
                                const Whole *whole, int step) {
    const PufActor *actor = &cursor->policy->network->actor;
    void *from = outgoing_actions(cursor, step);
    hold_actions(cursor, from);
    for (int own = 0, at = 0; own < cursor->rows; own++) {
        float *to = whole->actions + role->rows[own] * block->variant->spec.action_dims;
        for (int dim = 0; dim < actor->dims; dim++, at++) {
            to[role->dims[dim]] =
                actor->has_numbers ? ((const float *)from)[at] : (float)((const int32_t *)from)[at];
        }
    }
}

static inline bool is_legal(const PufActor *actor, const float *action, const uint8_t *mask) {
    for (int dim = 0; dim < actor->dims; dim++) {
        if (!isfinite(action[dim])) return false;
        if (actor->types[dim] != PUF_DISCRETE) continue;
        if (action[dim] < 0 || action[dim] >= (float)actor->sizes[dim]) return false;
        if (actor->mask_bytes && !mask[actor->firsts[dim] + (int)action[dim]]) return false;
    }
    return true;
}

// Records the expert's actions, and gives them in place of the policy's in the seats that it plays.
// Gives false if one of those is illegal.
static inline bool take_experts(const Cursor *cursor, const PufSide *side, const PufVecBlock *block,
                                const Whole *whole, int step) {
    const PufActor *actor = &cursor->policy->network->actor;
    const PufRole *role = side->role;
    float *action =
        cursor->rollout->expert_actions + step_index(cursor, step) * (size_t)actor->dims;
    bool are_legal = true;
    for (size_t own = 0; own < (size_t)cursor->rows; own++, action += actor->dims) {
        const size_t seat = first_seat(cursor) + own;
        const int first = role->rows[own] * block->variant->spec.action_dims;
        const bool is_opponent = cursor->seating && cursor->seating->seats.players[seat];
        const bool plays = block->active[role->rows[own]] && side->expert_plays[is_opponent];
        for (int dim = 0; dim < actor->dims; dim++) {
            action[dim] = whole->experts[first + role->dims[dim]];
            if (plays) whole->actions[first + role->dims[dim]] = action[dim];
        }
        const uint8_t *mask = masks_at(cursor, step) + own * (size_t)actor->mask_bytes;
        if (plays && !is_legal(actor, action, mask)) side->refused[seat] = true, are_legal = false;
    }
    return are_legal;
}

#endif
