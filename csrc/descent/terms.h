// What a descent minimizes: a sum of terms, each a source of rows and the losses at them.
#ifndef PUFFER_DESCENT_TERMS_H
#define PUFFER_DESCENT_TERMS_H

#include "losses/loss.h"
#include "nn/nn.h"

// Segments of agents, step by step. All of it is borrowed.
typedef struct {
    int32_t steps, rows;    // rows: a multiple of PUF_STRIP_ROWS
    int32_t observations;   // steps for which there is one; at least `steps`
    const char *obs;        // [segments][observations][rows][obs_size]
    const uint8_t *masks;   // [segments][observations][rows][outputs]
    const uint8_t *active;  // [segments][observations][rows] the row counts
    float *obs_gradient;    // as `obs`: receives that of the inputs which have one; or NULL
    // For a recurrent network:
    const uint8_t *terminated, *truncated;  // [segments][steps][rows] either clears the state
    const float *initial_state;             // [segments][rows][state_size]
} PufSource;

// Its losses share one pass through the network.
typedef struct {
    PufSource source;
    PufLoss losses[2];
    int loss_count;
    // May be NULL. Given each tile's outputs, it may fill in its rows of the losses' arrays. Only
    // the first term has one, and its rows must follow each other.
    void (*prepare)(const void *context, const float *outputs, size_t first, size_t rows,
                    char *room);
    const void *context;
    size_t room;  // bytes of the thread's own that it is given, in whole cache lines
} PufTerm;

// Part of a minibatch. A piece is the index of a strip in [segments][steps][rows]. For a recurrent
// network it is one at step 0, and stands for those rows over all the steps.
typedef struct PufShard {
    const PufNetwork *network;
    const float *weights, *transposed;
    const PufTerm *term;
    const int32_t *pieces;
    int piece_count;
    int later_pieces;  // that follow these, and may be prefetched
    bool counts_rows;  // into the first sum
    bool sums_only;    // there is no way back through the network
    float *gradient;   // [parameters + PUF_MOST_SUMS]: the sums follow, to be reduced with it
    uint8_t *written;  // [network->table.rows] see PufTable
} PufShard;

// Rows that follow each other, and fit in a tile. No row's result depends on the others.
typedef struct PufEvaluation {
    const PufNetwork *network;  // without recurrent state
    const float *weights;
    const char *obs;
    size_t rows;
    void *workspace;
    const uint8_t *masks;  // [rows][mask_bytes]
} PufEvaluation;

// A squashed actor's actions, for an expectation over them: its boxes are drawn, and each entry of
// a choice is weighed. All the arrays have room for whole strips.
typedef struct PufSoftDraw {
    const float *noise;         // [rows][dims] standard normal
    float *actions;             // [dims] in each row, obs_bytes apart. Only the boxes are set
    float *chances;             // [logits][tile_rows]
    float *bonuses;             // [rows] what the entropy is worth
    const float *temperatures;  // the worth of a nat in the boxes, and in the choices
} PufSoftDraw;

#endif
