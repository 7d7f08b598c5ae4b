// Searches for a block's rows, on one thread. Several run side by side, so that the network takes
// their leaves together.
#ifndef PUFFER_SEARCH_SEARCH_H
#define PUFFER_SEARCH_SEARCH_H

#include "nn/kernels.h"
#include "root.h"
#include "vec/role.h"
#include "vec/vec.h"

// The policy that judges the states in which some agents are to move.
typedef struct {
    PufPolicy policy;
    const PufRole *role;  // NULL: whole rows
    float value_scale;    // of its critic, over the rewards' units
} PufAdviser;

// All of it is borrowed.
typedef struct {
    PufSearchRules rules;
    int32_t repeat;  // steps of the env in a move
    int32_t adviser_count;
    PufAdviser advisers[2];
    _Atomic int64_t evaluations;  // of the network, so far
    atomic_int faults;            // see model.h
} PufSearcher;

// One adviser's rows of a block, at one step. It writes only to those that are active.
typedef struct {
    int adviser, rows;
    const uint8_t *active;  // [rows]
    const float *state;     // [rows][state_size] recurrent, before this step
    PufDraw draw;
    int32_t *actions;  // [rows][dims]
    // These may be NULL.
    float *log_probs;  // [rows] under the improved policy
    float *values;     // [rows] in the critic's units
    float *policies;   // [rows][actor.logits] the improved one
} PufQuestion;

size_t puf_search_bytes(const PufSearcher *searcher, const PufVecBlock *block);
// `room` has that many bytes, and starts on a cache line.
void puf_search_block(PufSearcher *searcher, const PufVecBlock *block, const PufQuestion *question,
                      void *room);

// Fills actions[rows][dims] in all the active rows, on the pool. Only a policy without a role may
// have a state[rows][state_size]. Gives false when out of memory.
bool puf_search_vec(PufSearcher *searcher, PufVec *vec, const float *state, PufDraw draw,
                    int32_t *actions);

// Gives every env the same stream, and has it redraw its secrets for its mover, if it can.
void puf_redraw_vec(PufVec *vec, uint64_t seed);

#endif
