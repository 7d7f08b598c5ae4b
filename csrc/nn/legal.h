// Lists of a tile's legal choices, so that a large table costs what its legal entries do. Each
// logit keeps its place among the tile's outputs, but one that is not listed is never written or
// read. A row's results are the same to the bit, whether its tile is listed or not.
#ifndef PUFFER_NN_LEGAL_H
#define PUFFER_NN_LEGAL_H

#include "tile.h"

// A listed output costs several of a dense product's. So a tile is listed if at most one of its
// first row's logits in LISTED_COST is legal, unless the whole turns out to have twice that share.
enum { LEAST_LISTED_LOGITS = 32, LISTED_COST = 5 };

static size_t most_listed(const PufNetwork *net, size_t rows) {
    return 2 * rows * (size_t)net->outputs / LISTED_COST;
}

static size_t legal_floats(const PufNetwork *net) {
    const size_t entries = most_listed(net, (size_t)net->tile_rows) + (size_t)net->outputs;
    return (sizeof(Legal) + entries * sizeof(Listed)) / sizeof(float);
}

// A bit for each of 64 flags that is not 0.
PUF_INLINE uint64_t flag_bits(const uint8_t *flags) {
    uint64_t bits = 0;
#if PUF_LANES == 8 || defined(REAL_AVX512)
    UNROLLED for (int i = 0; i < 64; i += 32) {
        const __m256i zeros = _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)(flags + i)),
                                                _mm256_setzero_si256());
        bits |= (uint64_t)~(uint32_t)_mm256_movemask_epi8(zeros) << i;
    }
#else
    UNROLLED for (int i = 0; i < 64; i += 8) {
        const uint64_t low = 0x7f7f7f7f7f7f7f7f;
        uint64_t word;
        memcpy(&word, flags + i, sizeof word);
        bits |= ((word | ((word & low) + low)) & ~low) * 0x0002040810204081 >> 56 << i;
    }
#endif
    return bits;
}

// Gives their number. No predictor could follow the flags, so it never branches on them: it keeps
// the words of bits that are not 0, and then takes one bit at each turn.
PUF_INLINE uint32_t list_flags(const uint8_t *mask, uint32_t first, uint32_t end, Listed *list) {
    uint32_t count = 0, at = first;
    for (; end - first < 64 && at < end; at++) list[count].output = at, count += mask[at] != 0;
    while (at < end) {
        uint64_t words[66];
        uint32_t starts[66];
        size_t kept = 0;
        for (size_t left = smaller(64, (end - at) / 64); left; left--, at += 64) {
            const uint64_t bits = flag_bits(mask + at);
            words[kept] = bits, starts[kept] = at, kept += bits != 0;
        }
        if (at < end && end - at < 64) {
            words[kept] = flag_bits(mask + end - 64) >> (64 - (end - at));
            starts[kept++] = at, at = end;
        }
        words[kept] = 0;
        uint32_t word = 0;
        for (uint64_t bits = words[0]; bits; count++) {
            list[count].output = starts[word] + (uint32_t)__builtin_ctzll(bits);
            bits &= bits - 1;
            const bool is_spent = !bits;
            bits |= words[word + 1] & -(uint64_t)is_spent, word += is_spent;
        }
    }
    return count;
}

// Gives NULL if the table is small, or much of it is legal. Without `masks`, no logit is wanted.
static Legal *list_legal(const PufNetwork *net, Tile *tile, const uint8_t *masks) {
    if (!net->legal_at) return NULL;
    const PufActor *actor = &net->actor;
    const size_t flags = masks ? (size_t)actor->mask_bytes : 0;
    uint32_t sample = 0;
    for (size_t i = 0; i < flags; i++) sample += masks[tile->places[0] * flags + i] != 0;
    if (LISTED_COST * sample > flags) return NULL;
    Legal *legal = (void *)(tile->floats + net->legal_at);
    Listed *list = legal->list;
    for (size_t row = 0; row < tile->rows; row++) {
        legal->starts[row] = (uint32_t)(list - legal->list);
        for (int dim = 0; masks && dim < actor->dims; dim++) {
            if (actor->types[dim] != PUF_DISCRETE) continue;
            const uint32_t first = (uint32_t)actor->firsts[dim], size = (uint32_t)actor->sizes[dim];
            const uint32_t count =
                list_flags(masks + tile->places[row] * flags, first, first + size, list);
            legal->counts[dim][row] = (int32_t)count;
            for (uint32_t i = 0; !count && i < size; i++) list[i].output = first + i;
            for (uint32_t i = 0; i < (count ? count : size); i++) list++->place = first + i;
        }
        for (uint32_t i = (uint32_t)actor->logits; i < (uint32_t)net->outputs; i++)
            *list++ = (Listed){i, i};
        if (list > legal->list + most_listed(net, tile->rows)) return NULL;
    }
    legal->starts[tile->rows] = (uint32_t)(list - legal->list);
    return legal;
}

// Those of a row that lie from `first` to `end` among the outputs.
PUF_INLINE Span listed_in(const Legal *legal, size_t row, size_t first, size_t end) {
    Span span = {legal->starts[row], legal->starts[row + 1]};
    while (span.first < span.end && legal->list[span.first].output < first) span.first++;
    while (span.first < span.end && legal->list[span.end - 1].output >= end) span.end--;
    return span;
}

#endif
