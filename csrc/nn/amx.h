// Products of pairs on AMX. Its registers are tiles of 16 x 16 words, and so is 16 deep of a panel.
// Every row takes this way, padded with zeros, so no result depends on how rows are grouped.
#ifndef PUFFER_NN_AMX_H
#define PUFFER_NN_AMX_H

#include "copies.h"

enum { SIDE = 16, TILE_WORDS = SIDE * SIDE, MOST_TILE_STEPS = 32 };

// ---- The instructions. Strides count words.

#ifndef PUF_SIMDE
#include <sys/syscall.h>
#include <unistd.h>

// As bytes, since assemblers before binutils 2.36 lack the names. GCC's intrinsics would not tell
// the compiler which memory they touch.
#define AMX(bytes, ...) __asm__ volatile(".byte 0xc4, 0xe2, " bytes : : __VA_ARGS__ : "memory")
#define ldtilecfg(from) AMX("0x78, 0x49, 0", "a"(from))
#define sttilecfg(to) AMX("0x79, 0x49, 0", "a"(to))
#define tilezero(t) AMX("0x7b, 0x49, 0xc0 + 8 * " #t, )
#define tileloadd(t, from, stride) AMX("0x7b, 0x4b, 4 + 8 * " #t ", 0x90", "a"(from), "d"(stride))
#define tilestored(t, to, stride) AMX("0x7a, 0x4b, 4 + 8 * " #t ", 0x90", "a"(to), "d"(stride))
#define tdpbf16ps(sum, a, b) AMX("0x7a - 8 * " #b ", 0x5c, 0xc0 + 8 * " #sum " + " #a, )

// It holds for all threads and for later forks. Linux refuses while any thread's signal stack is
// too small for a frame with tiles, which is about 12 KiB.
static bool ask_for_tiles(void) {
    enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
    return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
}
#endif

// Another library on this thread, such as oneDNN, may have set other shapes.
static void configure_tiles(void) {
    typedef struct {
        uint8_t palette, unused[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } Shapes;
    static const _Alignas(64) Shapes wanted = {
        1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _Alignas(64) Shapes present;
    sttilecfg(&present);
    if (memcmp(&present, &wanted, sizeof wanted)) ldtilecfg(&wanted);
}

// ---- The operands

typedef struct {
    const float *at;
    size_t stride;
} TileSource;

// Up to SIDE words of a product's depth, and where they start in each operand.
typedef struct {
    size_t depth, left, right;
} TileStep;

__attribute__((noinline)) static void pad_tile(TileSource from, size_t rows, size_t width,
                                               float *to) {
    const __mmask16 lanes = (__mmask16)((1u << width) - 1);
    for (size_t i = 0; i < SIDE; i++) {
        puf_f32 words = puf_splat(0);
        if (i < rows) words = _mm512_maskz_loadu_ps(lanes, from.at + i * from.stride);
        puf_store(to + i * SIDE, words);
    }
}

// The first `rows` of `width` words. Less than a whole tile is copied to `spare`, among zeros.
PUF_INLINE TileSource whole_tile(TileSource from, size_t rows, size_t width, float *spare) {
    if (rows == SIDE && width == SIDE) return from;
    pad_tile(from, rows, width, spare);
    return (TileSource){spare, SIDE};
}

// A left tile's depth runs along its rows. An operand that lies the other way is turned.
static TileSource left_tile(const Product *p, size_t row, TileStep step, float *spare) {
    const size_t rows = smaller(SIDE, p->rows - row);
    const float *at = p->left.at + row * p->left.row + step.left;
    if (p->left.k == 1) return whole_tile((TileSource){at, p->left.row}, rows, step.depth, spare);
    _Alignas(64) float part[TILE_WORDS];
    const TileSource from = whole_tile((TileSource){at, p->left.k}, step.depth, rows, part);
    transpose_block((Rows){spare, SIDE}, from.at, from.stride, SIDE);
    return (TileSource){spare, SIDE};
}

PUF_INLINE TileSource right_tile(const Product *p, size_t column, TileStep step, float *spare) {
    const float *at = p->right.at + column_at(column, p->right.panel) + step.right;
    return whole_tile((TileSource){at, p->right.k}, step.depth, SIDE, spare);
}

// ---- Blocks of two tiles by two. Registers 0 to 3 are the sums, 4 and 5 left, 6 and 7 right.

// A block's sums are finished on the vector units, a tile at each step of the next block.
typedef struct {
    _Alignas(64) float sums[4][TILE_WORDS];
    size_t row, column;
    unsigned waiting;  // a bit for each tile
} LastBlock;

// Inlined, it would take the registers of the loop over steps.
__attribute__((noinline)) static void finish_tile(const Product *p, LastBlock *last) {
    const size_t tile = (size_t)__builtin_ctz(last->waiting);
    last->waiting &= last->waiting - 1;
    const size_t row = last->row + tile / 2 * SIDE, column = last->column + tile % 2 * SIDE;
    const size_t rows = smaller(SIDE, p->rows - row), stride = p->out.row;
    const size_t first = row * stride + column_at(column, p->out.panel);
    const puf_f32 bias = p->bias ? puf_load(p->bias + column) : puf_splat(0);
    const bool adds = p->adds, relu = p->relu;
    float *out = p->out.at + first;
    const float *mask = p->mask ? p->mask + first : NULL;
    // A gradient is seldom in the cache, and the hardware does not foresee a jump between panels.
    const float *in_next_block = (mask ? mask : out) + 2 * p->out.panel;
    for (size_t i = 0, at = 0; i < rows; i++, at += stride) {
        __builtin_prefetch(in_next_block + at, 0, 2);
        puf_f32 sum = puf_load(last->sums[tile] + i * SIDE) + bias;
        if (adds) sum += puf_load(out + at);
        if (relu) sum = puf_max(puf_splat(0), sum);
        if (mask) sum = puf_where(puf_load(mask + at) > 0, sum);
        puf_store(out + at, sum);
    }
}

PUF_INLINE void take_step(const Product *p, const TileSource left[2], size_t column, TileStep step,
                          bool is_tall, bool is_wide) {
    _Alignas(64) float spare[2][TILE_WORDS];
    const TileSource first = right_tile(p, column, step, spare[0]);
    tileloadd(4, left[0].at, left[0].stride);
    tileloadd(6, first.at, first.stride);
    tdpbf16ps(0, 4, 6);
    if (is_wide) {
        const TileSource second = right_tile(p, column + SIDE, step, spare[1]);
        tileloadd(7, second.at, second.stride);
        tdpbf16ps(1, 4, 7);
    }
    if (!is_tall) return;
    tileloadd(5, left[1].at, left[1].stride);
    tdpbf16ps(2, 5, 6);
    if (is_wide) tdpbf16ps(3, 5, 7);
}

PUF_INLINE void store_block(LastBlock *to, size_t row, size_t column, bool is_tall, bool is_wide) {
    const size_t stride = SIDE;
    tilestored(0, to->sums[0], stride);
    if (is_wide) tilestored(1, to->sums[1], stride);
    if (is_tall) tilestored(2, to->sums[2], stride);
    if (is_tall && is_wide) tilestored(3, to->sums[3], stride);
    to->row = row, to->column = column, to->waiting = (is_wide ? 3u : 1u) * (is_tall ? 5u : 1u);
}

// The part of a product that `steps` cover.
__attribute__((noinline)) static void multiply_steps(const Product *part, const TileStep *steps,
                                                     size_t count) {
    const Product p = *part;  // a copy, which the instructions cannot change
    _Alignas(64) float spare[MOST_TILE_STEPS][2][TILE_WORDS];
    TileSource lefts[MOST_TILE_STEPS][2];
    LastBlock last;
    last.waiting = 0;
    for (size_t row = 0; row < p.rows; row += 2 * SIDE) {
        const bool is_tall = row + SIDE < p.rows;
        for (size_t i = 0; i < count; i++) {
            lefts[i][0] = left_tile(part, row, steps[i], spare[i][0]);
            if (is_tall) lefts[i][1] = left_tile(part, row + SIDE, steps[i], spare[i][1]);
        }
        for (size_t column = 0; column < p.columns; column += 2 * SIDE) {
            const bool is_wide = column + SIDE < p.columns;
            tilezero(0);
            tilezero(1);
            tilezero(2);
            tilezero(3);
            for (size_t i = 0; i < count || last.waiting; i++) {
                if (i < count) take_step(&p, lefts[i], column, steps[i], is_tall, is_wide);
                if (last.waiting) finish_tile(part, &last);
            }
            store_block(&last, row, column, is_tall, is_wide);
        }
    }
    while (last.waiting) finish_tile(part, &last);
}

// One of the left operand's `row` and `k` must be 1.
static void multiply_pairs(const Product *whole) {
    configure_tiles();
    Product part = *whole;
    TileStep steps[MOST_TILE_STEPS];
    for (size_t run = 0, count = 0; run < whole->runs; run++) {
        for (size_t k = 0; k < whole->depth; k += SIDE) {
            steps[count++] = (TileStep){smaller(SIDE, whole->depth - k),
                                        run * whole->left.run + k * whole->left.k,
                                        run * whole->right.run + k * whole->right.k};
            const bool is_last = run + 1 == whole->runs && k + SIDE >= whole->depth;
            if (!is_last && count < MOST_TILE_STEPS) continue;
            part.relu = is_last && whole->relu, part.mask = is_last ? whole->mask : NULL;
            multiply_steps(&part, steps, count);
            part.bias = NULL, part.adds = true, count = 0;
        }
    }
}

// ---- Start-up

// Small whole numbers lose nothing to rounding, so a product of them has one right answer. This one
// has whole tiles and parts of them, in all the registers.
static bool tiles_match_floats(void) {
    enum { ROWS = SIDE + 3, COLUMNS = 2 * SIDE, DEPTH = 3 * SIDE };
    float values[DEPTH][DEPTH], left[ROWS][COLUMNS], right[DEPTH / 2][COLUMNS], out[ROWS][COLUMNS];
    for (int i = 0; i < DEPTH * DEPTH; i++)
        values[i / DEPTH][i % DEPTH] = (float)(i * i % 101 - 50);
    pair_columns((Rows){left[0], COLUMNS}, (Rows){values[0], DEPTH}, ROWS, DEPTH);
    pair_rows((Rows){right[0], COLUMNS}, (Rows){values[0], DEPTH}, DEPTH, COLUMNS);
    multiply_pairs(&(Product){
        .rows = ROWS,
        .columns = COLUMNS,
        .runs = 1,
        .depth = DEPTH / 2,
        .left = {.at = left[0], .row = COLUMNS, .k = 1},
        .right = {.at = right[0], .panel = PUF_PANEL_WIDTH, .k = COLUMNS},
        .out = {.at = out[0], .row = COLUMNS, .panel = PUF_PANEL_WIDTH},
    });
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        float sum = 0;
        for (int k = 0; k < DEPTH; k++) sum += values[i / COLUMNS][k] * values[k][i % COLUMNS];
        if (out[i / COLUMNS][i % COLUMNS] != sum) return false;
    }
    return true;
}

static const char *start_tiles(void) {
    if (!ask_for_tiles()) return "the system refused it (Linux allows it from 5.16)";
    return tiles_match_floats() ? "" : "it gave a wrong result in a test product";
}

#endif
