// The memory that one thread needs to act or to learn.
#ifndef PUFFER_NN_WORKSPACE_H
#define PUFFER_NN_WORKSPACE_H

#include "heads/distribution.h"
#include "network.h"
#include "system/system.h"

typedef struct {
    float *scratch, *pairs, *deltas;  // see NetworkPass
    float *state;                     // [tile_rows][state_size]
    // One group's. The gradient is the sum of its losses', at all the network's outputs.
    Distribution policy;
    int32_t sizes[PUF_MAX_ACTION_DIMS];  // of its choices, as they are listed
    float *actions;                      // [PUF_LANES][dims]
    char *tiles;
} Workspace;

// With NULL memory it only measures. Gives the bytes before the tiles.
static size_t place_workspace(const PufNetwork *net, char *memory, Workspace *space) {
    const size_t rows = (size_t)net->tile_rows, bytes = (size_t)net->outputs * sizeof(puf_f32);
    PufArena arena = {.base = memory};
    space->scratch = puf_carve(&arena, 2 * net->widest * sizeof(float));
    space->pairs = puf_carve(&arena, net->pair_words * sizeof(float));
    space->deltas =
        puf_carve(&arena, (size_t)net->delta_buffers * rows * net->widest * sizeof(float));
    space->state = puf_carve(&arena, rows * (size_t)net->state_size * sizeof(float));
    space->policy.gradient = puf_carve(&arena, bytes);
    space->policy.outputs = puf_carve(&arena, bytes);
    space->policy.probabilities = puf_carve(&arena, bytes);
    space->policy.allowed = puf_carve(&arena, bytes);
    space->policy.entries = puf_carve(&arena, net->legal_at ? bytes : 0);
    space->actions = puf_carve(&arena, (size_t)net->actor.dims * sizeof(puf_f32));
    space->tiles = puf_carve(&arena, 0);
    return arena.used;
}

static NetworkPass start_pass(const PufNetwork *net, const float *weights, const char *obs,
                              void *memory, Workspace *space) {
    place_workspace(net, memory, space);
    space->policy.actor = &net->actor;
    return (NetworkPass){.net = net,
                         .weights = weights,
                         .obs = obs,
                         .scratch = space->scratch,
                         .pairs = space->pairs,
                         .state = {space->state, (size_t)net->state_size},
                         .deltas = space->deltas};
}

// From each lane's row of flags, four at a time.
PUF_INLINE void load_masks(puf_i32 *allowed, const uint8_t *const masks[PUF_LANES], size_t size) {
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
        puf_u32 words = {0};
        UNROLLED for (size_t lane = 0; lane < PUF_LANES; lane++) {
            const uint8_t *at = masks[lane] + i;
            words[lane] = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
        }
        UNROLLED for (size_t n = 0; n < 4; n++) allowed[i + n] = (words & 0xffu << 8 * n) != 0;
    }
    for (; i < size; i++) {
        for (size_t lane = 0; lane < PUF_LANES; lane++) allowed[i][lane] = -(masks[lane][i] != 0);
    }
}

static void load_listed(Workspace *space, const Tile *tile, size_t first, Rows outputs) {
    const Legal *legal = tile->legal;
    const Distribution *d = &space->policy;
    const size_t rows = smaller(PUF_LANES, tile->rows - first);
    for (size_t lane = 0; lane < rows; lane++) {
        const Listed *end = legal->list + legal->starts[first + lane + 1];
        for (const Listed *each = legal->list + legal->starts[first + lane]; each < end; each++) {
            d->outputs[each->place][lane] = row_of(outputs, each->output)[lane];
            d->entries[each->place][lane] = (int32_t)each->output;
        }
    }
    for (int dim = 0; dim < d->actor->dims; dim++) {
        if (d->actor->types[dim] != PUF_DISCRETE) continue;
        const puf_i32 is_row = puf_lane_numbers() < (int)rows;
        const puf_i32 count = puf_load_int(legal->counts[dim] + first) & is_row;
        const puf_i32 listed = count + (d->actor->sizes[dim] & (count == 0) & is_row);
        int i = 0;
        for (int place = d->actor->firsts[dim]; puf_any(i < listed); i++, place++) {
            d->allowed[place] = i < count, d->entries[place] |= i >= listed;
        }
        space->sizes[dim] = i;
    }
}

// Takes the outputs and masks of the group that starts at `first`. Its lanes may pass the last row.
static void load_distribution(const NetworkPass *pass, Workspace *space, Tile *tile, size_t first) {
    Distribution *d = &space->policy;
    const size_t size = (size_t)d->actor->outputs, flags = (size_t)d->actor->mask_bytes;
    const Rows outputs = from_column(outputs_of(pass->net, tile), first);
    d->is_listed = tile->legal, d->sizes = tile->legal ? space->sizes : d->actor->sizes;
    if (tile->legal) {
        load_listed(space, tile, first, outputs);
    } else {
        for (size_t i = 0; i < size; i++) d->outputs[i] = puf_load(row_of(outputs, i));
        const uint8_t *rows[PUF_LANES];
        for (size_t lane = 0; flags && lane < PUF_LANES; lane++) {
            rows[lane] = pass->masks + tile->places[smaller(first + lane, tile->rows - 1)] * flags;
        }
        load_masks(d->allowed, rows, flags);
    }
    normalize_choices(d);
}

// Replaces the group's outputs by their gradient, which it clears.
static void store_gradients(const PufNetwork *net, const Distribution *d, Tile *tile,
                            size_t first) {
    const Rows outputs = from_column(outputs_of(net, tile), first);
    const Legal *legal = tile->legal;
    for (size_t row = first; legal && row < smaller(first + PUF_LANES, tile->rows); row++) {
        const Listed *each = legal->list + legal->starts[row];
        for (; each->output < (uint32_t)net->actor.logits; each++) {
            row_of(outputs, each->output)[row - first] = d->gradient[each->place][row - first];
        }
    }
    for (int dim = 0; legal && dim < net->actor.dims; dim++) {
        if (net->actor.types[dim] != PUF_DISCRETE) continue;
        memset(d->gradient + net->actor.firsts[dim], 0, (size_t)d->sizes[dim] * sizeof(puf_f32));
    }
    for (size_t i = legal ? (size_t)net->actor.logits : 0; i < (size_t)net->outputs; i++) {
        puf_store(row_of(outputs, i), puf_where(d->active, d->gradient[i]));
        d->gradient[i] = puf_splat(0);
    }
}

// Where a group's rows lie in some arrays.
typedef struct {
    const size_t *places;
    size_t count;
    bool adjacent;  // all PUF_LANES of them, as they mostly are
} Group;

PUF_INLINE Group group_at(const size_t *places, size_t first, size_t rows) {
    places += first;
    if (rows - first < PUF_LANES) return (Group){places, rows - first, false};
    size_t gaps = 0;
    UNROLLED for (size_t lane = 1; lane < PUF_LANES; lane++) {
        gaps |= places[lane] - places[0] - lane;
    }
    return (Group){places, PUF_LANES, !gaps};
}

// From rows of `size` 32-bit values to lanes[PUF_LANES][size], and back.
PUF_INLINE void gather_group(Group group, const void *rows, size_t size, float *lanes) {
    if (size == 1 && group.adjacent) {
        puf_store(lanes, puf_load((const float *)rows + group.places[0]));
        return;
    }
    for (size_t lane = 0; lane < group.count; lane++) {
        const float *row = (const float *)rows + group.places[lane] * size;
        for (size_t i = 0; i < size; i++) memcpy(lanes + lane * size + i, row + i, 4);
    }
}

PUF_INLINE void scatter_group(Group group, const float *lanes, size_t size, void *rows) {
    if (size == 1 && group.adjacent) {
        puf_store((float *)rows + group.places[0], puf_load(lanes));
        return;
    }
    for (size_t lane = 0; lane < group.count; lane++) {
        float *row = (float *)rows + group.places[lane] * size;
        for (size_t i = 0; i < size; i++) memcpy(row + i, lanes + lane * size + i, 4);
    }
}

PUF_INLINE puf_f32 load_lanes(Group group, const float *values) {
    if (group.adjacent) return puf_load(values + group.places[0]);
    float lanes[PUF_LANES] = {0};
    gather_group(group, values, 1, lanes);
    return puf_load(lanes);
}

#endif
