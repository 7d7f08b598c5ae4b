// A shard's gradient: its active rows are packed into tiles, and each goes forward, through the
// losses and back while it is in cache.
#ifndef PUFFER_DESCENT_GRADIENT_H
#define PUFFER_DESCENT_GRADIENT_H

#include "losses/kinds.h"
#include "terms.h"

_Static_assert(PUF_STRIP_ROWS % PUF_LANES == 0, "a strip is whole groups");

// A recurrent network keeps the tiles of a whole piece, for the way back.
static size_t workspace_bytes(const PufNetwork *net, int horizon) {
    const size_t rows = net->state_size ? (size_t)horizon * PUF_STRIP_ROWS : 1;
    const size_t tiles = puf_round_up(rows, (size_t)net->tile_rows) / (size_t)net->tile_rows;
    return place_workspace(net, NULL, &(Workspace){0}) + tiles * tile_bytes(net);
}

typedef struct {
    const PufTerm *term;
    const PufSource *source;
    bool sums_only;
    NetworkPass pass;
    Workspace space;
    char *room;                        // the term's
    size_t steps[PUF_MOST_TILE_ROWS];  // see Place; the tile has each row's `observation`
    puf_f32 sums[PUF_MOST_SUMS];
} Learning;

// A row's index in the source's arrays of `steps` steps, and in those of `observations`.
typedef struct {
    size_t step, observation;
} Place;

static Place place_of(const PufSource *source, int32_t strip) {
    const int32_t segment = strip / (source->steps * (source->rows / PUF_STRIP_ROWS));
    const size_t row = (size_t)strip * PUF_STRIP_ROWS;
    const size_t extra_rows = (size_t)((source->observations - source->steps) * source->rows);
    return (Place){row, row + (size_t)segment * extra_rows};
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
PUF_INLINE unsigned pack_rows(Learning *learning, Tile *tile, Place strip, unsigned wanted,
                              unsigned fresh) {
    const size_t room = (size_t)learning->pass.net->tile_rows;
    size_t row = tile->rows;
    if (wanted == (1u << PUF_STRIP_ROWS) - 1 && !fresh && row + PUF_STRIP_ROWS <= room) {
        // The usual case, as loops that the compiler vectorizes.
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) tile->places[row + i] = strip.observation + i;
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) learning->steps[row + i] = strip.step + i;
        for (unsigned i = 0; i < PUF_STRIP_ROWS; i++) tile->slots[row + i] = i;
        memset(tile->fresh + row, 0, PUF_STRIP_ROWS);
        tile->rows += PUF_STRIP_ROWS;
        return 0;
    }
    for (; wanted && row < room; wanted &= wanted - 1, row++) {
        const unsigned slot = (unsigned)__builtin_ctz(wanted);
        tile->places[row] = strip.observation + slot, learning->steps[row] = strip.step + slot;
        tile->slots[row] = slot, tile->fresh[row] = fresh >> slot & 1;
    }
    tile->rows = row;
    return wanted;
}

// Replaces the outputs of the group that starts at `first` by the gradient of all the losses.
static void differentiate_group(Learning *learning, Tile *tile, size_t first) {
    const NetworkPass *pass = &learning->pass;
    Distribution *policy = &learning->space.policy;
    const size_t *places = tile->places + first;
    const Group steps = group_at(learning->steps, first, tile->rows);
    const bool adjacent = steps.adjacent && places[PUF_LANES - 1] - places[0] == PUF_LANES - 1;
    const Rows outputs = from_column(outputs_of(pass->net, tile), first);
    LossGroup group = {steps, {places, steps.count, adjacent}, outputs, policy,
                       NULL,  learning->space.actions};
    policy->active = puf_lane_numbers() < (int)steps.count;
    load_distribution(pass, &learning->space, tile, first);
    learning->sums[0] += puf_where(policy->active, puf_splat(1));
    for (int index = 0; index < learning->term->loss_count; index++) {
        const PufLoss *loss = &learning->term->losses[index];
        group.sums = learning->sums + loss->first_sum;
        LOSSES[loss->kind].differentiate(loss, &group);
    }
    store_gradients(pass->net, policy, tile, first);
}

// Leaves the tile ready for `backward`.
static void forward_to_loss(Learning *learning, Tile *tile) {
    forward(&learning->pass, tile, PUF_ALL_HEADS);
    const PufTerm *term = learning->term;
    const float *outputs = outputs_of(learning->pass.net, tile).at;
    if (term->prepare)
        term->prepare(term->context, outputs, tile->places[0], tile->rows, learning->room);
    for (size_t row = 0; row < tile->rows; row += PUF_LANES)
        differentiate_group(learning, tile, row);
}

enum { PREFETCHED_BYTES = 8192 };  // of a strip's observations

// Shuffled strips defeat the hardware's prefetcher. Unless it is inlined, GCC drops the call.
PUF_INLINE void prefetch_strip(const Learning *learning, Place at) {
    const PufSource *source = learning->source;
    const size_t row_bytes = learning->pass.net->obs_bytes;
    for (size_t byte = 0; byte < PUF_STRIP_ROWS * row_bytes && byte < PREFETCHED_BYTES;
         byte += 64) {
        __builtin_prefetch(source->obs + at.observation * row_bytes + byte, 0, 2);
    }
    __builtin_prefetch(source->active + at.observation);
    for (int i = 0; i < learning->term->loss_count; i++) {
        const PufLoss *each = &learning->term->losses[i];
        for (int j = 0; j < each->array_count; j++) {
            const size_t row = each->by_observation[j] ? at.observation : at.step;
            if (each->arrays[j])
                __builtin_prefetch((const char *)each->arrays[j] + row * each->row_bytes[j]);
        }
    }
}

static void add_strips(Learning *learning, const int32_t *pieces, int count, int readable) {
    const int ahead = learning->pass.net->tile_rows / PUF_STRIP_ROWS;
    Tile *tile = empty_tile(learning->space.tiles);
    for (int i = 0; i < count; i++) {
        const Place strip = place_of(learning->source, pieces[i]);
        if (i + ahead < readable)
            prefetch_strip(learning, place_of(learning->source, pieces[i + ahead]));
        unsigned left = strip_bits(learning->source->active + strip.observation);
        do {
            left = pack_rows(learning, tile, strip, left, 0);
            if (!left && (i + 1 < count || !tile->rows)) break;
            forward_to_loss(learning, tile);
            if (!learning->sums_only) backward(&learning->pass, tile);
            tile->rows = 0;
        } while (left);
    }
}

// Backpropagation through one strip's whole horizon.
static void add_sequence(Learning *learning, int32_t piece) {
    const PufSource *source = learning->source;
    const PufNetwork *net = learning->pass.net;
    const size_t rows = (size_t)source->rows, horizon = (size_t)source->steps;
    const size_t state_bytes = PUF_STRIP_ROWS * (size_t)net->state_size * sizeof(float);
    Place strip = place_of(source, piece);
    const size_t segment = strip.step / (horizon * rows),
                 agent = segment * rows + strip.step % rows;
    memcpy(learning->space.state, source->initial_state + agent * (size_t)net->state_size,
           state_bytes);
    Tile *tile = empty_tile(learning->space.tiles);
    unsigned fresh = 0;
    for (size_t step = 0; step < horizon; step++, strip.step += rows, strip.observation += rows) {
        const unsigned active = strip_bits(source->active + strip.observation);
        for (unsigned left = active; (left = pack_rows(learning, tile, strip, left, fresh));) {
            forward_to_loss(learning, tile);
            tile = empty_tile((char *)tile + tile_bytes(net));
        }
        fresh = (fresh & ~active) | strip_bits(source->terminated + strip.step) |
                strip_bits(source->truncated + strip.step);
    }
    if (!tile->rows) return;  // the whole strip was idle
    forward_to_loss(learning, tile);
    if (learning->sums_only) return;
    memset(learning->space.state, 0, state_bytes);
    for (;; tile = (Tile *)(void *)((char *)tile - tile_bytes(net))) {
        backward(&learning->pass, tile);
        if ((char *)tile == learning->space.tiles) return;
    }
}

static void add_gradient(const PufShard *shard, void *workspace) {
    const PufNetwork *net = shard->network;
    Learning learning = {
        .term = shard->term, .source = &shard->term->source, .sums_only = shard->sums_only};
    NetworkPass *pass = &learning.pass;
    learning.room = workspace;
    *pass = start_pass(net, shard->weights, learning.source->obs, learning.room + shard->term->room,
                       &learning.space);
    pass->transposed = shard->transposed, pass->gradient = shard->gradient,
    pass->written = shard->written;
    pass->masks = learning.source->masks, pass->obs_gradient = learning.source->obs_gradient;
    learning.space.policy.log_std = shard->weights + net->log_std;
    learning.space.policy.log_std_gradient = shard->gradient + net->log_std;
    memset(learning.space.policy.gradient, 0, (size_t)net->outputs * sizeof(puf_f32));
    if (net->state_size) {
        for (int i = 0; i < shard->piece_count; i++) add_sequence(&learning, shard->pieces[i]);
    } else {
        add_strips(&learning, shard->pieces, shard->piece_count,
                   shard->piece_count + shard->later_pieces);
    }
    float *sums = shard->gradient + net->parameters;
    for (int i = !shard->counts_rows; i < PUF_MOST_SUMS; i++) sums[i] += puf_sum(learning.sums[i]);
}

#endif
