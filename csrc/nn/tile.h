// A tile of rows on its way through a network, and what one layer sees of it.
#ifndef PUFFER_NN_TILE_H
#define PUFFER_NN_TILE_H

#include "lanes.h"

// A listed row is its scaled inputs' differences from the usual row's, which comes last.
typedef struct {
    enum { PLAIN_ROWS, LISTED_ROWS, SHIFTED_ROWS } form;  // shifted: only the usual row is listed
    uint32_t starts[PUF_MOST_TILE_ROWS + 2];
    uint32_t *inputs;  // of each entry
    float *values;
} SparseRows;

typedef struct {
    uint32_t output;
    uint32_t place;  // in a Distribution, where a choice's legal entries come first
} Listed;

// A row lists its legal logits, all those of a choice that has none, and then every other output.
typedef struct {
    uint32_t starts[PUF_MOST_TILE_ROWS + 1];
    int32_t counts[PUF_MAX_ACTION_DIMS][PUF_MOST_TILE_ROWS];  // that are legal
    Listed list[];
} Legal;

// It holds active rows alone. The rows of one agent follow each other in time.
typedef struct {
    size_t rows;
    const Legal *legal;                  // NULL: it has all its outputs
    size_t places[PUF_MOST_TILE_ROWS];   // of each row's observation
    uint32_t slots[PUF_MOST_TILE_ROWS];  // of its recurrent state; they rise within one step
    bool fresh[PUF_MOST_TILE_ROWS];      // an episode has ended since the slot's last row
    _Alignas(64) float floats[];         // [tile_floats]
} Tile;

static size_t tile_bytes(const PufNetwork *net) {
    return sizeof(Tile) + net->tile_floats * sizeof(float);
}

typedef struct {
    const PufNetwork *net;
    const PufLayer *layer, *source;
    bool is_second_source;
    Tile *tile;
    const uint8_t *masks;  // at the tile's places
    size_t rows;
    const float *weights;
    Rows in, out;
    Rows beside;               // a set's second source, or a pick's first; or NULL
    Rows kept;                 // the layer's own, from the forward pass to the backward
    const SparseRows *sparse;  // NULL if `in` holds plain rows
    Rows state;                // by slot. Going backward, its gradient
    float *scratch;            // [2][widest]
    float *pairs;              // [pair_words] for a rounded matrix's operands
    // Going backward:
    const float *transposed;
    float *gradient;   // NULL: only the gradient at the inputs is wanted
    uint8_t *written;  // see PufTable
    Rows delta;        // the gradient at `out`, before its activation; it may be overwritten
    Rows in_delta;     // receives the gradient at `in`; NULL if that is not wanted
    bool after_relu;   // `in` came from a ReLU
} LayerPass;

typedef struct {
    void (*forward)(const LayerPass *pass);
    void (*backward)(const LayerPass *pass);
    int kept_widths;     // a row of `kept` is this many rows of outputs
    bool applies_relu;   // its own, going forward
    bool reverses_relu;  // that of the layer before, going backward
    bool groups_things;  // it goes by the tile's rows, although it or a source has things'
    bool multiplies;     // its matrices are laid out as PufMatrix says
} LayerKind;

// A row's part of the recurrent state, padded. It is 0 at the start of an episode.
static void load_state(const LayerPass *pass, size_t row, size_t part, bool is_zero, float *to) {
    const size_t size = (size_t)pass->layer->outputs;
    if (is_zero) {
        memset(to, 0, size * sizeof *to);
    } else {
        memcpy(to, row_of(pass->state, pass->tile->slots[row]) + part * size, size * sizeof *to);
    }
    clear_padding(to, pass->layer->outputs);
}

static void store_state(const LayerPass *pass, size_t row, size_t part, bool is_zero,
                        const float *from) {
    const size_t size = (size_t)pass->layer->outputs;
    float *to = row_of(pass->state, pass->tile->slots[row]) + part * size;
    if (is_zero) {
        memset(to, 0, size * sizeof *to);
    } else {
        memcpy(to, from, size * sizeof *to);
    }
}

#endif
