// Products of pairs against doubles, at every tail of a tile and at depths of several parts. Each
// array has only the words that its product may touch, so that ASan sees a tile that reaches out.
#include <stdio.h>

#include "nn/amx.h"

static uint32_t draw(uint32_t below) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % below;
}

// As pairs, both halves of a word are between 1 and 2 in size.
static float *random_words(size_t count) {
    float *words = malloc(count * sizeof *words);
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = ((draw(1 << 16) << 16 | draw(1 << 16)) & 0x807f807f) | 0x3f803f80;
        memcpy(words + i, &bits, sizeof bits);
    }
    return words;
}

static double half_of(const float *word, int half) {
    uint32_t bits;
    memcpy(&bits, word, sizeof bits);
    bits = half ? bits & 0xffff0000 : bits << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static size_t out_at(const Product *p, size_t row, size_t column) {
    return row * p->out.row + column_at(column, p->out.panel);
}

static size_t out_words(const Product *p) { return out_at(p, p->rows - 1, p->columns - 1) + 1; }

// Each operand lies in either of the ways that the layers have.
static Product random_product(size_t rows, size_t runs, size_t depth) {
    Product p = {.rows = rows, .columns = SIDE * (1 + draw(5)), .runs = runs, .depth = depth};
    p.of_pairs = true, p.adds = draw(2), p.relu = draw(2);
    const bool is_turned = draw(2), in_panels = draw(2), out_in_panels = draw(2);
    p.left.row = is_turned ? 1 : runs * depth + 3, p.left.k = is_turned ? rows + 3 : 1;
    p.right.k = in_panels ? SIDE : p.columns,
    p.right.panel = in_panels ? runs * depth * SIDE : SIDE;
    p.left.run = depth * p.left.k, p.right.run = depth * p.right.k;
    p.out.row = out_in_panels ? SIDE : p.columns + 5,
    p.out.panel = out_in_panels ? rows * SIDE : SIDE;
    p.left.at = random_words((rows - 1) * p.left.row + (runs * depth - 1) * p.left.k + 1);
    p.right.at = random_words(runs * depth * p.columns);
    p.out.at = random_words(out_words(&p));
    p.bias = draw(2) ? random_words(p.columns) : NULL;
    p.mask = draw(2) ? random_words(out_words(&p)) : NULL;
    return p;
}

static double expected_at(const Product *p, size_t row, size_t column) {
    const size_t at = out_at(p, row, column);
    double sum = (p->bias ? p->bias[column] : 0) + (p->adds ? p->out.at[at] : 0);
    for (size_t k = 0; k < p->runs * p->depth; k++) {
        const float *left = p->left.at + row * p->left.row + k * p->left.k;
        const float *right = p->right.at + column_at(column, p->right.panel) + k * p->right.k;
        sum += half_of(left, 0) * half_of(right, 0) + half_of(left, 1) * half_of(right, 1);
    }
    return (p->relu && sum < 0) || (p->mask && p->mask[at] <= 0) ? 0 : sum;
}

static void require(bool holds, const char *what, const Product *p) {
    if (holds) return;
    printf("tiles_test: %s: %zu rows, %zu runs of %zu\n", what, p->rows, p->runs, p->depth);
    exit(1);
}

static void check(size_t rows, size_t runs, size_t depth) {
    const Product p = random_product(rows, runs, depth);
    const size_t words = out_words(&p), bytes = words * sizeof(float);
    float *expected = memcpy(malloc(bytes), p.out.at, bytes);
    float *singly = memcpy(malloc(bytes), p.out.at, bytes);
    for (size_t row = 0; row < rows; row++) {
        for (size_t j = 0; j < p.columns; j++) {
            expected[out_at(&p, row, j)] = (float)expected_at(&p, row, j);
        }
        Product one = p;
        one.rows = 1, one.left.at += row * p.left.row, one.out.at = singly + row * p.out.row;
        one.mask = p.mask ? p.mask + row * p.out.row : NULL;
        multiply_pairs(&one);
    }
    tiles.products = 0;
    multiply_pairs(&p);
    const size_t area = puf_round_up(rows, SIDE) * p.columns / TILE_WORDS;
    require(tiles.products == area * runs * (puf_round_up(depth, SIDE) / SIDE), "not on tiles", &p);
    for (size_t i = 0; i < words; i++) {
        require(fabsf(p.out.at[i] - expected[i]) < 1e-3f, "a wrong sum", &p);
    }
    require(!memcmp(singly, p.out.at, bytes), "a row depends on its neighbours", &p);
    const void *arrays[] = {p.left.at, p.right.at, p.out.at, p.bias, p.mask, expected, singly};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free((void *)arrays[i]);
}

int main(void) {
    const char *obstacle = start_tiles();
    require(!*obstacle, obstacle, &(Product){0});
    for (size_t rows = 1; rows <= 4 * SIDE + 1; rows++)
        check(rows, 1 + draw(3), 1 + draw(3 * SIDE));
    for (size_t depth = 1; depth <= 4 * SIDE + 1; depth++) check(1 + draw(3 * SIDE), 1, depth);
    for (size_t more = 0; more < 12; more++) {
        check(1 + draw(2 * SIDE), MOST_TILE_STEPS - 1 + more, 1 + draw(3 * SIDE));
        check(1 + draw(2 * SIDE), 1 + draw(2), BLOCK_DEPTH + more * 61);
    }
    puts("tiles_test passed");
}
