#include "novelty.h"

#include <puffer/rng.h>

#include "system/parallel.h"

#define FARTHEST_CELL 1e6f

static inline uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, size_t size) {
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = mixed(hash, word);
    }
    for (; at < size; at++) hash = mixed(hash, bytes[at]);
    return hash;
}

// In runs, so that rounding can take vectors. A NaN falls in the farthest cell.
static uint64_t hash_sides(uint64_t hash, const PufGrid *grid, const float *sides) {
    enum { RUN = 64 };
    uint16_t places[RUN];
    for (size_t first = 0; first < grid->sides; first += RUN) {
        const size_t count = grid->sides - first < RUN ? grid->sides - first : RUN;
        for (size_t i = 0; i < count; i++) {
            float place = (sides[first + i] - grid->origins[first + i]) * grid->scales[first + i];
            place = place < FARTHEST_CELL ? place : FARTHEST_CELL;
            place = place > -FARTHEST_CELL ? place : -FARTHEST_CELL;
            const int32_t whole = (int32_t)place;
            places[i] = (uint16_t)(whole - (place < (float)whole));
        }
        hash = hash_bytes(hash, (const uint8_t *)places, count * sizeof *places);
    }
    return hash;
}

static uint64_t hash_part(uint64_t hash, const PufGrid *grid, const void *part) {
    const bool bytes = grid->type == PUF_UINT8;
    if (!grid->pools) {
        return bytes ? hash_bytes(hash, part, grid->size) : hash_sides(hash, grid, part);
    }
    float sums[PUF_MOST_POOLS] = {0};
    for (size_t i = 0; i < grid->size; i++) {
        sums[grid->pools[i]] += bytes ? ((const uint8_t *)part)[i] : ((const float *)part)[i];
    }
    return hash_sides(hash, grid, sums);
}

typedef struct {
    const PufRollout *rollout;
    PufGrid grid;
    uint64_t *cells;
} Search;

static bool find_in_segment(const void *context, int segment) {
    const Search job = *(const Search *)context;
    const size_t rows = (size_t)job.rollout->rows, steps = rows * (size_t)job.rollout->horizon;
    const size_t first = (size_t)segment * steps, ahead = ((size_t)segment + 1) * rows;
    for (size_t at = first; at < first + steps; at++) {
        if (!job.rollout->active[at + ahead]) continue;
        const char *obs = job.rollout->obs + (at + ahead) * job.grid.row_bytes;
        job.cells[at] = hash_part(job.cells[at] + 1, &job.grid, obs + job.grid.offset);
    }
    return true;
}

void puf_find_cells(PufPool *pool, const PufRollout *rollout, PufGrid grid, uint64_t *cells) {
    const Search job = {rollout, grid, cells};
    parallel_for(pool, find_in_segment, &job, rollout->segments, true);
}

static float visit(PufVisits visits, uint16_t *recent, uint64_t cell) {
    const uint64_t hash = puf_mix64(cell);
    const uint16_t mark = (uint16_t)(hash >> 48) | 1;  // 0 is an empty place
    uint16_t *place = recent + (hash >> 32) % PUF_RECENT_CELLS;
    if (*place == mark) return 0;
    *place = mark;
    uint32_t *count = visits.counts + (hash & (visits.slots - 1));
    *count += *count < UINT32_MAX;
    return 1 / sqrtf((float)*count);
}

void puf_count_visits(const PufRollout *rollout, const int32_t *blocks, const uint64_t *cells,
                      PufVisits visits, float *novelty) {
    const size_t rows = (size_t)rollout->rows;
    for (size_t segment = 0, at = 0; segment < (size_t)rollout->segments; segment++) {
        const uint8_t *active = rollout->active + (segment + 1) * rows;
        for (int step = 0; step < rollout->horizon; step++) {
            uint16_t *recent = visits.recent + (size_t)blocks[segment] * rows * PUF_RECENT_CELLS;
            for (size_t row = 0; row < rows; row++, at++, recent += PUF_RECENT_CELLS) {
                const bool has_ended = rollout->terminated[at] | rollout->truncated[at];
                if (has_ended) memset(recent, 0, PUF_RECENT_CELLS * sizeof *recent);
                const float earned = active[at] ? visit(visits, recent, cells[at]) : 0;
                novelty[at] = has_ended ? 0 : earned;  // no action led to the next episode's start
            }
        }
    }
}
