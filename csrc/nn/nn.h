// A network as a graph of layers, and what it is asked to do. Python builds the graph.
#ifndef PUFFER_NN_NN_H
#define PUFFER_NN_NN_H

#include <puffer/abi.h>

enum {
    PUF_PANEL_WIDTH = 16,  // columns of a matrix that lie together
    PUF_MOST_TILE_ROWS = 128,
    PUF_STRIP_ROWS = 16,  // minibatches are shuffled in strips of rows, which lie together
};

// A network ends in heads, each a run of its outputs. Python knows their names.
typedef struct {
    int32_t first, size;
} PufHead;

// A policy's first two heads, as bits. The actor's outputs come first, and then the value.
enum { PUF_ACTOR = 1 << 0, PUF_CRITIC = 1 << 1, PUF_ALL_HEADS = -1 };

// How the actor's outputs give actions. A network that does not act has no dimensions.
// They are all the choices' logits, then each box's mean, then two for each angle. So a mask
// covers the first of them, and a box's log_std is at its output's place less `logits`.
typedef struct {
    int32_t dims, outputs, logits;
    int32_t mask_bytes;  // `logits`, or 0 without masks
    bool has_numbers;    // a box or an angle: actions are then floats, and so are their choices
    bool is_squashed;    // there is no angle, and the boxes' means are followed by their log stds
    PufActionType types[PUF_MAX_ACTION_DIMS];
    int32_t sizes[PUF_MAX_ACTION_DIMS];   // of a choice
    int32_t firsts[PUF_MAX_ACTION_DIMS];  // of its outputs
    // With numbers, the env gets centre + radius * action.
    float centre[PUF_MAX_ACTION_DIMS], radius[PUF_MAX_ACTION_DIMS];
} PufActor;

// The place of a squashed box's log std, among the outputs.
static inline int32_t puf_log_std_of(const PufActor *actor, int dim) {
    return actor->firsts[dim] + (actor->outputs - actor->logits) / 2;
}

// Its weights are [outputs / PUF_PANEL_WIDTH][inputs][PUF_PANEL_WIDTH], with the outputs padded to
// whole panels and the inputs to PUF_WIDTH_UNIT. So a product reads them in order, and so does a
// sparse row.
typedef struct {
    int32_t inputs, outputs;
    int64_t weights, bias;  // places in the network's weights; -1: none
    bool is_rounded;        // its products take their operands in bfloat16
    // Set by `lay_out`:
    int64_t transposed;  // its place among the learner's copies; -1: none
    int64_t paired;      // that of its rounded copy, in the weights
} PufMatrix;

typedef enum {
    PUF_INPUT,
    PUF_JOIN,
    PUF_LINEAR,
    PUF_CONV,
    PUF_EMBEDDING,
    PUF_NORM,
    PUF_MINGRU,
    PUF_LSTM,
    PUF_OUTPUT,
    PUF_PAD,
    PUF_SUM,
    PUF_SET,
    PUF_PICK,
    PUF_STAMP,
    PUF_SEPARABLE,
    PUF_SURVEY,
    PUF_THINGS,
    PUF_NEAR,
    PUF_ATTEND,
    PUF_LAYER_KINDS,
} PufLayerKind;

typedef enum { PUF_IDENTITY, PUF_RELU, PUF_TANH, PUF_GELU } PufActivation;

// Row i's logit from query j is the layer's output i * row_stride + j * query_stride.
typedef struct {
    int32_t rows, each, row_stride, query_stride;
    bool is_declared;  // they stand alone, and are not added to those of an output layer
} PufPick;

// A declared pick's logit for an empty slot. It is far above a masked one, so a mask still binds,
// and far below the others, whose common level is free and may reach thousands.
#define PUF_EMPTY_LOGIT (-1e8f)

// The kind's file in layers/ says how it uses the matrices.
typedef struct {
    PufLayerKind kind;
    PufActivation activation;
    int32_t sources[2];  // the earlier layers that it reads; -1: none
    uint32_t serves;     // a bit for each head that depends on it
    bool has_gradient;   // false only where it holds just the observation
    int32_t outputs;     // floats in a row
    int32_t first;       // of its observation's elements, recurrent state, outputs or ids
    // Of a convolution's or a pad's input, or of a grid:
    int32_t height, width, channels, kernel, stride;
    int32_t slots;  // of a set
    int32_t set;    // the set of whose things it has a row each; 0: it has the tile's rows
    PufPick pick;
    // Of an input:
    PufObsType obs_type;
    int32_t offset;  // of its first element, in bytes
    int32_t planes;  // a picture lies as [planes][pixels][channels / planes]
    PufMatrix matrices[2];
    // Set by `lay_out`:
    size_t out, kept, slopes;  // places among a tile's floats
    int32_t last_reader;
    bool is_picked;       // a pick reads it, or the set whose input it is
    bool shows_things;    // a set whose things have other readers than its pooling
    bool leads_to_input;  // going backward, to one that has a gradient
    int32_t delta;        // the buffer that holds the gradient at `out`
} PufLayer;

// The matrix of many masked logits. A minibatch's rows may touch little of it, so a gradient has a
// flag for each of its rows: one that is not `written` stands for 0, whatever it holds.
typedef struct {
    size_t first, rows, width;  // first: its place in the weights. Most networks have no rows
} PufTable;

// Its weights are one array: the `parameters` that are trained, what PufScaling points to, and
// the rounded copies.
typedef struct {
    int32_t obs_size;
    size_t obs_bytes;
    float obs_clip;   // bounds the scaled observations
    int32_t outputs;  // of all the heads
    PufActor actor;
    PufLayer *layers;  // each comes after its sources
    int32_t layer_count, state_size;
    size_t parameters, log_std;  // log_std: its place, if there are boxes
    // Set by `lay_out`. Rows go through all the layers a tile at a time, while it is in cache.
    int32_t tile_rows, delta_buffers;
    bool has_own_critic;  // no layer but an input serves both actor and critic
    PufTable table;
    size_t tile_floats, outputs_at, legal_at, widest, pair_words;
    size_t weight_floats, transposed_floats;
} PufNetwork;

typedef struct {
    const float *offset, *scale;  // [obs_size]
} PufScaling;

static inline PufScaling puf_scaling(const PufNetwork *net, const float *weights) {
    const float *first = weights + net->parameters;
    return (PufScaling){first, first + net->obs_size};
}

typedef enum {
    PUF_FRESH,
    PUF_GREEDY,    // nothing is drawn: the likeliest action is taken
    PUF_DRIFTING,  // a squashed action's noise changes slowly. Any other's is fresh
    PUF_STEADY,    // a box takes its mean. Any other action's noise is fresh
} PufNoise;

// Names one random draw of each row. A draw is a hash of these, so sampling carries no state.
typedef struct {
    uint64_t seed, step;
    uint32_t first_agent;
    PufNoise noise;
} PufDraw;

// One step of some rows. Inactive rows cost nothing: their results are 0, and their state stays.
typedef struct {
    int rows;
    const void *obs;        // [rows][obs_size]
    const uint8_t *masks;   // [rows][mask_bytes]
    const uint8_t *active;  // [rows]
    float *state;           // [rows][state_size]
    const PufDraw *draw;    // NULL: `actions` are given
    void *actions;          // [rows][dims] NULL: give the values alone, and keep the state
    float *log_probs;       // [rows]
    float *values;          // [rows] NULL: a critic of its own does not run
    float *outputs;         // [rows][actor.outputs] from which it acted; or NULL
    bool row_by_row;  // no row's result depends on which come with it, so none is taken as sparse
} PufDecision;

// The weights with their gradient and optimizer state, all laid out alike.
typedef struct {
    float *weights, *momentum, *variance, *gradient;
} PufTrained;

// Some columns of a matrix, as Muon takes them. They lie in panels, and are padded to
// PUF_WIDTH_UNIT.
typedef struct {
    int64_t first;  // the matrix's place in the weights
    int32_t rows, first_column, columns, row_stride, panel_stride;
    float gain;   // multiplies the learning rate
    float floor;  // see Cut in layers.py
} PufMuonBlock;

// One thread's part of some work, of which the whole is 0 to 1.
typedef struct {
    double from, to;
} PufShare;

typedef struct {
    float learning_rate, momentum, beta2, eps;
    float gradient_scale;
    int64_t step;  // from 1
} PufStep;

#endif
