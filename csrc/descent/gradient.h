// A shard's gradient: its active rows are packed into tiles, and each goes forward, through the
// loss and back while it is in cache.
#ifndef PUFFER_DESCENT_GRADIENT_H
#define PUFFER_DESCENT_GRADIENT_H

#include "losses/ppo.h"

_Static_assert(PUF_STRIP_ROWS % PUF_LANES == 0, "a strip is whole groups");

// A recurrent network keeps the tiles of a whole piece, for the way back.
static size_t workspace_bytes(const PufNetwork *net, int horizon) {
    const size_t rows = net->state_size ? (size_t)horizon * PUF_STRIP_ROWS : 1;
    const size_t tiles = puf_round_up(rows, (size_t)net->tile_rows) / (size_t)net->tile_rows;
    return place_workspace(net, NULL, &(Workspace){0}) + tiles * tile_bytes(net);
}

// A row's index in the rollout's arrays of `horizon` steps, and in those with one step more.
typedef struct {
    size_t acted, seen;
} Place;

static Place place_of(const PufRollout *rollout, int32_t strip) {
    const int32_t segment = strip / (rollout->horizon * (rollout->rows / PUF_STRIP_ROWS));
    const size_t row = (size_t)strip * PUF_STRIP_ROWS;
    return (Place){row, row + (size_t)segment * (size_t)rollout->rows};
}

// A bit for each of a strip's rows whose flag is set.
PUF_INLINE unsigned strip_bits(const uint8_t *flags) {
    unsigned bits = 0;
    UNROLLED for (unsigned i = 0; i < PUF_STRIP_ROWS; i += PUF_LANES) {
        bits |= puf_mask_bits(puf_load_flags(flags + i)) << i;
    }
    return bits;
}

static Tile *empty_tile(void *memory) {
    Tile *tile = memory;
    tile->rows = 0;
    return tile;
}

// Takes the strip's `wanted` rows until the tile is full, and gives those that are left.
PUF_INLINE unsigned pack_rows(Loss *loss, Tile *tile, Place strip, unsigned wanted,
                              unsigned fresh) {
    const size_t room = (size_t)loss->pass.net->tile_rows;
    size_t row = tile->rows;
    if (wanted == (1u << PUF_STRIP_ROWS) - 1 && !fresh && row + PUF_STRIP_ROWS <= room) {
        // The usual case, as loops that the compiler vectorizes.
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) tile->places[row + i] = strip.seen + i;
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) loss->acted[row + i] = strip.acted + i;
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) tile->slots[row + i] = i;
        memset(tile->fresh + row, 0, PUF_STRIP_ROWS);
        tile->rows += PUF_STRIP_ROWS;
        return 0;
    }
    for (; wanted && row < room; wanted &= wanted - 1, row++) {
        const unsigned slot = (unsigned)__builtin_ctz(wanted);
        tile->places[row] = strip.seen + slot, loss->acted[row] = strip.acted + slot;
        tile->slots[row] = slot, tile->fresh[row] = fresh >> slot & 1;
    }
    tile->rows = row;
    return wanted;
}

// Leaves the tile ready for `backward`.
static void forward_to_loss(Loss *loss, Tile *tile) {
    forward(&loss->pass, tile, loss->rollout->obs, 0, loss->pass.net->tower_count);
    for (size_t row = 0; row < tile->rows; row += PUF_LANES) differentiate_loss(loss, tile, row);
}

// Shuffled strips defeat the hardware's prefetcher. Unless it is inlined, GCC drops the call.
PUF_INLINE void prefetch_strip(const Loss *loss, Place at) {
    const PufRollout *rollout = loss->rollout;
    const size_t row_bytes = puf_obs_bytes(loss->pass.net);
    for (size_t byte = 0; byte < PUF_STRIP_ROWS * row_bytes && byte < 512; byte += 64) {
        __builtin_prefetch(rollout->obs + at.seen * row_bytes + byte);
    }
    __builtin_prefetch(rollout->active + at.seen);
    __builtin_prefetch(rollout->values + at.seen);
    __builtin_prefetch(rollout->actions + at.acted * (size_t)loss->pass.net->head.dims * 4);
    __builtin_prefetch(rollout->log_probs + at.acted);
    __builtin_prefetch(loss->objective->advantages + at.acted);
}

static void add_strips(Loss *loss, const int32_t *pieces, int count) {
    const int ahead = loss->pass.net->tile_rows / PUF_STRIP_ROWS;
    Tile *tile = empty_tile(loss->space.tiles);
    for (int i = 0; i < count; i++) {
        const Place strip = place_of(loss->rollout, pieces[i]);
        if (i + ahead < count) prefetch_strip(loss, place_of(loss->rollout, pieces[i + ahead]));
        unsigned left = strip_bits(loss->rollout->active + strip.seen);
        do {
            left = pack_rows(loss, tile, strip, left, 0);
            if (!left && (i + 1 < count || !tile->rows)) break;
            forward_to_loss(loss, tile);
            backward(&loss->pass, tile);
            tile->rows = 0;
        } while (left);
    }
}

// Backpropagation through one strip's whole horizon.
static void add_sequence(Loss *loss, int32_t piece) {
    const PufRollout *rollout = loss->rollout;
    const PufNetwork *net = loss->pass.net;
    const size_t rows = (size_t)rollout->rows, horizon = (size_t)rollout->horizon;
    const size_t state_bytes = PUF_STRIP_ROWS * (size_t)net->state_size * sizeof(float);
    Place strip = place_of(rollout, piece);
    const size_t segment = strip.acted / (horizon * rows),
                 agent = segment * rows + strip.acted % rows;
    memcpy(loss->space.state, rollout->initial_state + agent * (size_t)net->state_size,
           state_bytes);
    Tile *tile = empty_tile(loss->space.tiles);
    unsigned fresh = 0;
    for (size_t step = 0; step < horizon; step++, strip.acted += rows, strip.seen += rows) {
        const unsigned active = strip_bits(rollout->active + strip.seen);
        for (unsigned left = active; (left = pack_rows(loss, tile, strip, left, fresh));) {
            forward_to_loss(loss, tile);
            tile = empty_tile((char *)tile + tile_bytes(net));
        }
        fresh = (fresh & ~active) | strip_bits(rollout->terminated + strip.acted) |
                strip_bits(rollout->truncated + strip.acted);
    }
    if (!tile->rows) return;  // the whole strip was idle
    forward_to_loss(loss, tile);
    memset(loss->space.state, 0, state_bytes);
    for (;; tile = (Tile *)(void *)((char *)tile - tile_bytes(net))) {
        backward(&loss->pass, tile);
        if ((char *)tile == loss->space.tiles) return;
    }
}

static void add_gradient(const PufShard *shard, void *workspace) {
    const PufNetwork *net = shard->network;
    Loss loss = {.rollout = shard->rollout, .objective = shard->objective};
    place_workspace(net, workspace, &loss.space);
    loss.pass = (NetworkPass){.net = net,
                              .weights = shard->weights,
                              .scratch = loss.space.scratch,
                              .state = {loss.space.state, (size_t)net->state_size},
                              .transposed = shard->transposed,
                              .gradient = shard->gradient,
                              .deltas = loss.space.deltas};
    if (net->state_size) {
        for (int i = 0; i < shard->piece_count; i++) add_sequence(&loss, shard->pieces[i]);
    } else {
        add_strips(&loss, shard->pieces, shard->piece_count);
    }
    float *sums = shard->gradient + net->parameters;
    for (int i = 0; i < PUF_LOSS_SUMS; i++) sums[i] += puf_sum(loss.sums[i]);
}

#endif
