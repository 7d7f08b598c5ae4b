#include "sac.h"

#include "system/parallel.h"
#include "system/scratch.h"

enum { PART_FLOATS = 16384 };  // of the target's weights; fewer do not repay a thread

typedef struct {
    const PufSac *sac;
    PufSacResult *result;
    PufNetwork actor, critic;  // as they read records
    PufSacBatch batch;
    size_t target_rows;  // in an item of their loop
    int parts;           // of the loops over the target's weights
    uint8_t *active;     // [rows]
    int32_t *pieces;     // [rows / PUF_STRIP_ROWS] all, in order
    bool failed;
} Updating;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static bool find_targets(const void *context, int item) {
    const Updating *u = context;
    const PufKernels *kernels = u->sac->actor.kernels;
    const size_t first = (size_t)item * u->target_rows;
    const size_t count = least(u->target_rows, (size_t)u->sac->batch_size - first);
    void *workspace = puf_scratch(kernels->workspace_bytes(&u->actor, 1));
    if (workspace) kernels->sac_targets(&u->batch, first, count, workspace);
    return workspace;
}

static bool trail_part(const void *context, int part) {
    const Updating *u = context;
    const PufSac *sac = u->sac;
    const size_t size = u->critic.parameters, share = puf_round_up(size / (size_t)u->parts + 1, 32);
    const size_t first = least((size_t)part * share, size), end = least(first + share, size);
    sac->critic.kernels->blend_floats(sac->target_weights + first,
                                      sac->critic.trained.weights + first, sac->tau, end - first);
    return true;
}

static bool copy_target_part(const void *context, int part) {
    const Updating *u = context;
    const PufShare share = {(double)part / u->parts, (double)(part + 1) / u->parts};
    u->sac->critic.kernels->update_copies(&u->critic, u->sac->target_weights, NULL, share);
    return true;
}

// One step on the batch. Gives false if it took none.
static bool descend(PufTeam *team, Updating *u, PufDescent descent, const PufNetwork *net,
                    PufLoss loss, PufDescended *done) {
    const PufSac *sac = u->sac;
    const PufTerm term = {.source = {.steps = 1,
                                     .rows = sac->rows,
                                     .observations = 1,
                                     .obs = u->batch.obs,
                                     .active = u->active},
                          .losses = {loss},
                          .loss_count = 1,
                          .prepare = net == &u->actor ? descent.kernels->sac_gains : NULL,
                          .context = &u->batch};
    const int64_t starts[] = {0, sac->rows / PUF_STRIP_ROWS};
    descent.network = net, descent.terms = &term, descent.term_count = 1;
    descent.pieces = u->pieces, descent.starts = starts, descent.minibatches = 1;
    descent.step.step += net == &u->actor ? u->result->actor_updates : u->result->updates;
    u->failed = !puf_descend_in(team, &descent, done);
    return !u->failed && done->finite;
}

static bool update_once(PufTeam *team, Updating *u) {
    const PufSac *sac = u->sac;
    PufSacBatch *batch = &u->batch;
    PufSacResult *result = u->result;
    const size_t first = (size_t)result->updates * batch->rows, dims = (size_t)u->actor.actor.dims;
    const size_t threads = (size_t)puf_team_size(team), rows = (size_t)sac->batch_size;
    u->parts = (int)least(u->critic.parameters / PART_FLOATS + 1, threads);
    u->target_rows = least(puf_round_up((rows + threads - 1) / threads, PUF_STRIP_ROWS),
                           (size_t)u->actor.tile_rows);
    const int items = (int)((rows + u->target_rows - 1) / u->target_rows);
    batch->obs = sac->records + first * sac->record_bytes;
    batch->next_obs = batch->obs + sac->next_offset;
    batch->rewards = sac->rewards + first, batch->discounts = sac->discounts + first;
    batch->noise = sac->noise + 2 * first * dims;
    batch->temperature = (float)exp(result->log_temperature);

    PufDescended done;
    if ((u->failed = !parallel_for_in(team, find_targets, u, items))) return false;
    const PufLoss error = {sac->critic.kernels->find_loss("twin_error"), 1,
                           .heads = {{0, 1}, {1, 1}}, .arrays = {batch->targets}};
    if (!descend(team, u, sac->critic, &u->critic, error, &done)) return false;
    result->error += done.sums[1] / sac->batch_size;
    result->estimate += done.sums[2] / sac->batch_size;
    parallel_for_in(team, trail_part, u, u->parts);
    if (u->critic.pair_words) parallel_for_in(team, copy_target_part, u, u->parts);
    const int64_t number = sac->critic.step.step + result->updates;
    if (!sac->actor_interval || number % sac->actor_interval) return true;

    const PufLoss cost = {sac->actor.kernels->find_loss("soft_policy"), 1,
                          .arrays = {batch->noise + batch->rows * dims, batch->gains},
                          .numbers = {batch->temperature}};
    if (!descend(team, u, sac->actor, &u->actor, cost, &done)) return false;
    const double entropy = done.sums[1] / sac->batch_size,
                 lack = (sac->target_entropy - entropy) / (double)dims;
    result->log_temperature += sac->temperature_rate * fmax(-1, fmin(lack, 1));
    result->entropy += entropy, result->actor_updates++;
    return true;
}

// A round has as many updates as earn the actor one, so that the tuner compares like with like.
static bool take_round(PufTeam *team, void *context) {
    Updating *u = context;
    PufSacResult *result = u->result;
    if (!result->updates) {
        puf_refresh_copies(team, &u->sac->actor);
        puf_refresh_copies(team, &u->sac->critic);
    }
    const int end = result->updates + (u->sac->actor_interval ? u->sac->actor_interval : 1);
    while (result->updates < u->sac->updates && update_once(team, u)) {
        if (++result->updates == end) return end < u->sac->updates;
    }
    return false;
}

static size_t place_scratch(Updating *u, char *memory) {
    const size_t rows = u->batch.rows;
    PufArena arena = {.base = memory};
    u->batch.targets = puf_carve(&arena, rows * sizeof(float));
    u->batch.gains = puf_carve(&arena, rows * (size_t)u->actor.actor.dims * sizeof(float));
    u->pieces = puf_carve(&arena, rows / PUF_STRIP_ROWS * sizeof(int32_t));
    u->active = puf_carve(&arena, rows);
    return arena.used;
}

static void make_room_for_critics(Updating *u) {
    PufNetwork *actor = &u->actor;
    actor->tile_rows = (int)least((size_t)actor->tile_rows, (size_t)u->critic.tile_rows);
    u->batch.slopes_at = actor->tile_floats;
    u->batch.workspace_at = actor->tile_floats + (size_t)(actor->tile_rows * u->critic.obs_size);
    actor->tile_floats = u->batch.workspace_at +
                         u->sac->critic.kernels->workspace_bytes(&u->critic, 1) / sizeof(float);
}

bool puf_update_sac(const PufSac *sac, PufSacResult *result) {
    *result = (PufSacResult){.log_temperature = sac->log_temperature};
    Updating u = {
        .sac = sac, .result = result, .actor = *sac->actor.network, .critic = *sac->critic.network};
    u.actor.obs_bytes = u.critic.obs_bytes = sac->record_bytes;
    u.batch = (PufSacBatch){.actor = &u.actor,
                            .critic = &u.critic,
                            .actor_weights = sac->actor.trained.weights,
                            .critic_weights = sac->critic.trained.weights,
                            .critic_transposed = sac->critic.transposed,
                            .target_weights = sac->target_weights,
                            .action_offset = sac->action_offset,
                            .anchor = sac->anchor,
                            .rows = (size_t)sac->rows};
    make_room_for_critics(&u);
    char *memory = puf_allocate(place_scratch(&u, NULL));
    if (!memory) return false;
    place_scratch(&u, memory);
    memset(u.active, 1, (size_t)sac->batch_size);
    for (int piece = 0; piece < sac->rows / PUF_STRIP_ROWS; piece++) u.pieces[piece] = piece;
    puf_team_repeat(sac->critic.pool, sac->critic.tuner, take_round, &u);
    free(memory);
    return !u.failed;
}
