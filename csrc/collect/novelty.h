// How new each observation of a rollout is. An observation falls in a cell, which is known by a
// hash. Arrays of [segments][horizon][rows] are of the observation that each step leads to.
#ifndef PUFFER_COLLECT_NOVELTY_H
#define PUFFER_COLLECT_NOVELTY_H

#include "fused.h"

enum { PUF_MOST_POOLS = 256, PUF_RECENT_CELLS = 256 };

// How one part of the observations is cut into cells.
typedef struct {
    PufObsType type;
    size_t row_bytes, offset, size;
    const uint8_t *pools;  // [size] the sum that each element adds to; NULL: each stands alone
    size_t sides;          // the pools, or else the elements
    // [sides] a cell spans one unit after these. NULL for bytes that stand alone: each is a cell.
    const float *origins, *scales;
} PufGrid;

// Mixes the part's cell into `cells`, which start at 0.
void puf_find_cells(PufPool *pool, const PufRollout *rollout, PufGrid grid, uint64_t *cells);

// Cells that collide share a count, or push each other out of an episode's memory.
typedef struct {
    uint32_t *counts;  // [slots] the episodes that have reached each cell
    size_t slots;      // a power of two
    uint16_t *recent;  // [blocks][rows][PUF_RECENT_CELLS] those of each agent's present episode
} PufVisits;

// An episode's first visit to a cell earns 1 over the root of its count, and any other step 0.
// Serial, so that no count depends on the threads. `blocks` has that of each segment.
void puf_count_visits(const PufRollout *rollout, const int32_t *blocks, const uint64_t *cells,
                      PufVisits visits, float *novelty);

#endif
