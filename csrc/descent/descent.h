// A whole update, as one parallel region. A minibatch is cut into shards by the arguments alone,
// and they are summed as a fixed binary tree, so results never depend on the number of threads.
#ifndef PUFFER_DESCENT_DESCENT_H
#define PUFFER_DESCENT_DESCENT_H

#include "nn/kernels.h"
#include "system/team.h"
#include "terms.h"

// Adds the gradient over the ranks, on the caller's thread. Gives 0 to end the update.
typedef int (*PufReduce)(void *context);

// All of it is borrowed.
typedef struct {
    PufPool *pool;
    PufTuner *tuner;
    const PufKernels *kernels;
    const PufNetwork *network;
    // Its gradient is [shard_count][shard_stride]. The first shard receives the sum of all: that of
    // the parameters, then PUF_MOST_SUMS, of which the first counts the first term's rows.
    PufTrained trained;
    size_t shard_stride;
    int shard_count;    // a power of two
    float *transposed;  // [network->transposed_floats] scratch
    double *squares;    // [puf_gradient_chunks] scratch
    const PufMuonBlock *muon_blocks;
    int muon_count;
    size_t first_for_adam;  // beside Muon, it takes the parameters from here on
    float
        *target;  // NULL, or other weights that move this share of the way to these after each step
    float tau;

    const PufTerm *terms;  // their sources have the same steps and rows
    int term_count;
    const int32_t *pieces;  // of all the minibatches; see PufShard
    const int64_t *starts;  // [minibatches + 1] in `pieces`
    int minibatches;
    int probed_pieces;  // the first term's sums are taken again at so many, after the last step
    float max_norm;
    // A minibatch after the first ends the update if its mean of this sum is above the limit.
    int limited_sum;
    float limit;
    PufStep step;  // the first, but for gradient_scale
    bool tapers;   // the rate falls in equal steps, toward 0 after the last minibatch

    PufReduce reduce;  // may be NULL
    void *context;
} PufDescent;

typedef struct {
    int steps;    // fewer than the minibatches if it ended at `limit`, or is not `finite`
    bool finite;  // a gradient that is not changes nothing
    double norms, sums[PUF_MOST_SUMS];  // totals over those steps
    double after[PUF_MOST_SUMS];        // at the probed pieces
} PufDescended;

size_t puf_gradient_chunks(const PufNetwork *network);

// For each minibatch: averages the gradient over its rows, clips it and takes a step.
// Gives false when out of memory, or when `reduce` ends it.
bool puf_descend(const PufDescent *descent, PufDescended *result);

// The same for the leader of a team. If anything else has changed the weights since the last
// descent, their copies must first be refreshed.
bool puf_descend_in(PufTeam *team, const PufDescent *descent, PufDescended *result);
void puf_refresh_copies(PufTeam *team, const PufDescent *descent);

#endif
