// The policy's maths: one table of kernels for each instruction set. No kernel allocates or keeps
// state, and each works in the float mode that its caller has set.
#ifndef PUFFER_NN_KERNELS_H
#define PUFFER_NN_KERNELS_H

#include "nn.h"

// In collect/rollout.h and descent/terms.h.
struct PufRollout;
struct PufDiscount;
struct PufShard;
struct PufEvaluation;
struct PufSoftDraw;

typedef struct {
    bool has_bfloat16;  // which the CPU must have too
    // NULL without AMX. It must succeed in each process before any rounded product, and gives ""
    // or the obstacle.
    const char *(*start_tiles)(void);
    void (*lay_out)(PufNetwork *network);
    // For all but `gradient`, pass a horizon of 1.
    size_t (*workspace_bytes)(const PufNetwork *network, int horizon);
    void (*decide)(const PufNetwork *network, const float *weights, const PufDecision *decision,
                   void *workspace);

    // Of at most a tile's rows, all active. Advances their state, and gives
    // outputs[outputs][tile_rows] in the workspace. A masked logit may be left unwritten.
    const float *(*assess)(const PufNetwork *network, const float *weights, const PufDecision *rows,
                           void *workspace);

    // Samples from outputs[rows][actor.outputs] that were computed elsewhere.
    void (*sample)(const PufNetwork *network, const float *outputs, const float *log_std,
                   const PufDecision *decision, void *workspace);

    // Gives outputs[outputs][tile_rows] in the workspace, of which those of `heads` are set.
    float *(*evaluate)(const struct PufEvaluation *at, uint32_t heads);
    // Once all of those are replaced by their gradient, gives that of the inputs which have one, in
    // obs_gradient[rows][obs_size].
    void (*input_gradient)(const struct PufEvaluation *at, const float *transposed,
                           float *obs_gradient);
    // From an actor's outputs at those rows, which need not lie in the workspace.
    void (*draw_softly)(const struct PufEvaluation *at, const float *outputs,
                        const struct PufSoftDraw *draw);

    // Generalized advantage estimation for one segment.
    struct PufAdvantageSums (*advantages)(const struct PufRollout *rollout, int segment,
                                          const struct PufDiscount *discount, float *advantages);

    // Must follow any change to a matrix. `transposed` is for the backward pass, or NULL.
    void (*update_copies)(const PufNetwork *network, float *weights, float *transposed,
                          PufShare share);
    int (*find_loss)(const char *name);  // -1: there is none
    // Adds the losses' gradient, summed over active rows.
    void (*gradient)(const struct PufShard *shard, void *workspace);
    // `sum` may be `a`. `size` is a whole number of padded rows.
    void (*add_floats)(float *sum, const float *a, const float *b, size_t size);
    // Adds the table's part of one gradient to another's.
    void (*add_table)(const PufTable *table, float *sum, uint8_t *written, const float *other,
                      const uint8_t *others_written);
    void (*blend_floats)(float *trailing, const float *leading, float share, size_t size);
    double (*squared_norm)(const float *values, size_t size);

    void (*adam)(const PufTrained *trained, size_t first, size_t end, const PufStep *step);
    size_t (*muon_workspace_bytes)(const PufMuonBlock *block);
    void (*muon)(const PufTrained *trained, const PufMuonBlock *block, const PufStep *step,
                 void *workspace);
} PufKernels;

typedef struct {
    const PufKernels *kernels;
    const PufNetwork *network;
    const float *weights;
} PufPolicy;

// Those of a set in puffer/envs/building/isa_table.py. Gives NULL where this CPU cannot run them.
const PufKernels *puf_find_kernels(const char *isa);

// How this CPU runs the kernels' bfloat16 products, beside their float32 ones.
typedef enum { PUF_NOT_AT_ALL, PUF_SLOWER, PUF_FASTER } PufBfloat16;
PufBfloat16 puf_bfloat16_on(const PufKernels *kernels);

#endif
