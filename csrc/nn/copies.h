// The copies of a matrix that products read: its transpose for the backward pass and, if it is
// rounded, its pairs. A rounded matrix's transpose is in pairs too.
#ifndef PUFFER_NN_COPIES_H
#define PUFFER_NN_COPIES_H

#include "matmul.h"

PUF_INLINE bool is_rounded(const PufMatrix *matrix) { return HAS_PAIRS && matrix->is_rounded; }

// The words that `count` values take in the operands of a matrix's products.
PUF_INLINE size_t words_in(const PufMatrix *matrix, size_t count) {
    return is_rounded(matrix) ? pairs_in(count) : count;
}

PUF_INLINE size_t panel_floats(const PufMatrix *matrix) {
    return padded(matrix->inputs) * PUF_PANEL_WIDTH;
}

PUF_INLINE size_t transposed_panel_words(const PufMatrix *matrix) {
    return words_in(matrix, padded(matrix->outputs)) * PUF_PANEL_WIDTH;
}

static size_t transposed_words(const PufMatrix *matrix) {
    return puf_round_up((size_t)matrix->inputs, PUF_PANEL_WIDTH) / PUF_PANEL_WIDTH *
           transposed_panel_words(matrix);
}

static size_t paired_words(const PufMatrix *matrix) {
    return is_rounded(matrix) ? padded(matrix->inputs) * padded(matrix->outputs) / 2 : 0;
}

// From PUF_LANES rows of `columns`, a multiple of 4.
PUF_INLINE void transpose_block(Rows to, const float *from, size_t stride, size_t columns) {
    for (size_t j = 0; j < columns; j += 4) {
        puf_f32 turned[4];
        puf_load_columns4(from + j, stride, turned);
        UNROLLED for (size_t i = 0; i < 4; i++) puf_store(row_of(to, j + i), turned[i]);
    }
}

static void transpose_panel(const PufMatrix *matrix, float *panel, size_t columns, float *to) {
    for (size_t k = 0; k < padded(matrix->inputs); k += PUF_LANES) {
        float *block = panel + k * PUF_PANEL_WIDTH, pairs[PUF_LANES * PUF_PANEL_WIDTH / 2];
        if (is_rounded(matrix)) {
            pair_columns((Rows){pairs, 0}, (Rows){block, 0}, 1, PUF_LANES * PUF_PANEL_WIDTH);
        }
        transpose_block((Rows){to + column_at(k, transposed_panel_words(matrix)), PUF_PANEL_WIDTH},
                        is_rounded(matrix) ? pairs : block, words_in(matrix, PUF_PANEL_WIDTH),
                        words_in(matrix, columns));
    }
}

static void copy_matrix(const PufMatrix *matrix, float *weights, float *transposed,
                        PufShare share) {
    const size_t width = padded(matrix->outputs);
    const Span outputs = span_of(share, width, PUF_PANEL_WIDTH);
    for (size_t j = outputs.first; j < outputs.end; j += PUF_PANEL_WIDTH) {
        const size_t at = column_at(j, panel_floats(matrix));
        const Rows panel = {weights + matrix->weights + at, PUF_PANEL_WIDTH};
        if (is_rounded(matrix)) {
            pair_rows((Rows){weights + matrix->paired + at / 2, PUF_PANEL_WIDTH}, panel,
                      padded(matrix->inputs), PUF_PANEL_WIDTH);
        }
        if (!transposed || matrix->transposed < 0) continue;
        transpose_panel(matrix, panel.at, smaller(PUF_PANEL_WIDTH, width - j),
                        transposed + matrix->transposed + words_in(matrix, j) * PUF_PANEL_WIDTH);
    }
}

static void update_copies(const PufNetwork *net, float *weights, float *transposed,
                          PufShare share) {
    for (int i = 0; i < 2 * net->layer_count; i++) {
        const PufMatrix *matrix = &net->layers[i / 2].matrices[i % 2];
        if (matrix->transposed < 0 && !is_rounded(matrix)) continue;
        copy_matrix(matrix, weights, transposed, share);
    }
}

#endif
