#include "sac.h"

#include "system/parallel.h"
#include "system/scratch.h"

typedef struct {
    const PufSac *sac;
    const PufKernels *kernels;
    PufSacResult *result;
    PufNetwork actor, critics;     // as they read records
    size_t dims, workspace_bytes;  // for either network
    uint8_t *active;               // [rows]
    int32_t *pieces;               // [rows / PUF_STRIP_ROWS] all, in order
    float *targets;                // [rows] of the critics
    float *action_gradient;  // [rows][dims] the lesser critic's at a new action, and the anchor's
    bool failed;
    // The present update's:
    size_t first;        // row, among those of all the updates
    size_t target_rows;  // in an item of their loop
    float temperature;
} Updating;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static char *record_at(const Updating *u, size_t row) {
    return u->sac->records + (u->first + row) * u->sac->record_bytes;
}

static float *action_in(const Updating *u, char *obs, size_t row) {
    return (float *)(void *)(obs + row * u->sac->record_bytes + u->sac->action_offset);
}

// `which` is 0 for the next actions, and 1 for new ones.
static const float *noise_at(const Updating *u, size_t which, size_t row) {
    return u->sac->noise + (2 * u->first + which * (size_t)u->sac->rows + row) * u->dims;
}

static float *twin_in(const Updating *u, float *outputs, int twin) {
    return outputs + u->sac->error.heads[twin].first * u->critics.tile_rows;
}

static bool find_targets(const void *context, int item) {
    const Updating *u = context;
    const PufSac *sac = u->sac;
    const size_t first = (size_t)item * u->target_rows;
    const size_t rows = least(u->target_rows, (size_t)sac->batch_size - first);
    char *next = record_at(u, first) + sac->next_offset;
    PufEvaluation at = {&u->actor, sac->actor.trained.weights, next, rows,
                        puf_scratch(u->workspace_bytes)};
    if (!at.workspace) return false;
    float log_probs[PUF_MOST_TILE_ROWS];
    u->kernels->draw_squashed(&u->actor, u->kernels->evaluate(&at, PUF_ACTOR),
                              noise_at(u, 0, first), rows, action_in(u, next, 0), log_probs);
    at.network = &u->critics, at.weights = sac->critics.target;
    float *outputs = u->kernels->evaluate(&at, PUF_ALL_HEADS);
    const float *one = twin_in(u, outputs, 0), *other = twin_in(u, outputs, 1);
    for (size_t row = 0, own = u->first + first; row < rows; row++, own++) {
        const float lesser = one[row] < other[row] ? one[row] : other[row];
        const float soft = lesser - u->temperature * log_probs[row];
        u->targets[first + row] = sac->rewards[own] + sac->discounts[own] * soft;
    }
    return true;
}

// The actor's term's `prepare`. Its room has a workspace, and then the critics' inputs' gradient.
static void find_action_gradient(const void *context, const float *actors_outputs, size_t first,
                                 size_t rows, char *room) {
    const Updating *u = context;
    const PufSac *sac = u->sac;
    const size_t dims = u->dims, size = (size_t)u->critics.obs_size;
    float *gradient = u->action_gradient + first * dims, log_probs[PUF_MOST_TILE_ROWS];
    char *obs = record_at(u, first);
    for (size_t row = 0; row < rows; row++) {  // keeps the actions that were taken
        memcpy(gradient + row * dims, action_in(u, obs, row), dims * sizeof(float));
    }
    u->kernels->draw_squashed(&u->actor, actors_outputs, noise_at(u, 1, first), rows,
                              action_in(u, obs, 0), log_probs);
    const PufEvaluation at = {&u->critics, sac->critics.trained.weights, obs, rows, room};
    float *outputs = u->kernels->evaluate(&at, PUF_ALL_HEADS);
    float *one = twin_in(u, outputs, 0), *other = twin_in(u, outputs, 1);
    for (size_t row = 0; row < rows; row++)
        one[row] = one[row] <= other[row], other[row] = 1 - one[row];
    float *slopes = (float *)(void *)(room + u->workspace_bytes);
    u->kernels->input_gradient(&at, sac->critics.transposed, slopes);
    for (size_t row = 0; row < rows; row++, gradient += dims) {
        const float *drawn = action_in(u, obs, row), *own = slopes + (row + 1) * size - dims;
        for (size_t dim = 0; dim < dims; dim++)
            gradient[dim] = own[dim] + sac->anchor * (gradient[dim] - drawn[dim]);
    }
}

// One step on the batch, after so many `earlier` ones. Gives false if it took none.
static bool descend(PufTeam *team, Updating *u, PufDescent descent, const PufNetwork *net,
                    PufTerm term, int earlier, PufDescended *done) {
    const int64_t starts[] = {0, u->sac->rows / PUF_STRIP_ROWS};
    term.source = (PufSource){1, u->sac->rows, 1, .obs = record_at(u, 0), .active = u->active};
    descent.network = net, descent.terms = &term, descent.term_count = 1;
    descent.pieces = u->pieces, descent.starts = starts, descent.minibatches = 1;
    descent.step.step += earlier;
    u->failed = !puf_descend_in(team, &descent, done);
    return !u->failed && done->finite;
}

static bool update_critics(PufTeam *team, Updating *u) {
    const PufSac *sac = u->sac;
    const size_t threads = (size_t)puf_team_size(team), rows = (size_t)sac->batch_size;
    u->target_rows = least(puf_round_up((rows + threads - 1) / threads, PUF_STRIP_ROWS),
                           (size_t)u->actor.tile_rows);
    const int items = (int)((rows + u->target_rows - 1) / u->target_rows);
    if ((u->failed = !parallel_for_in(team, find_targets, u, items))) return false;
    PufTerm term = {.losses = {sac->error}, .loss_count = 1};
    term.losses->arrays[0] = u->targets;
    PufDescended done;
    if (!descend(team, u, sac->critics, &u->critics, term, u->result->updates, &done)) return false;
    u->result->error += done.sums[1] / sac->batch_size;
    u->result->estimate += done.sums[2] / sac->batch_size;
    return true;
}

static bool update_actor(PufTeam *team, Updating *u) {
    const PufSac *sac = u->sac;
    PufSacResult *result = u->result;
    const size_t slopes = (size_t)(u->actor.tile_rows * u->critics.obs_size) * sizeof(float);
    PufTerm term = {.losses = {sac->cost},
                    .loss_count = 1,
                    .prepare = find_action_gradient,
                    .context = u,
                    .room = u->workspace_bytes + slopes};
    term.losses->arrays[0] = noise_at(u, 1, 0), term.losses->arrays[1] = u->action_gradient;
    term.losses->numbers[0] = u->temperature;
    PufDescended done;
    if (!descend(team, u, sac->actor, &u->actor, term, result->actor_updates, &done)) return false;
    const double entropy = done.sums[1] / sac->batch_size;
    const double lack = (sac->target_entropy - entropy) / (double)u->dims;
    result->log_temperature += sac->temperature_rate * fmax(-1, fmin(lack, 1));
    result->entropy += entropy, result->actor_updates++;
    return true;
}

// A round has as many updates as earn the actor one, so that the tuner compares like with like.
static bool take_round(PufTeam *team, void *context) {
    Updating *u = context;
    const PufSac *sac = u->sac;
    PufSacResult *result = u->result;
    if (!result->updates)
        puf_refresh_copies(team, &sac->actor), puf_refresh_copies(team, &sac->critics);
    for (int i = 0; i < sac->actor_interval && result->updates < sac->updates; i++) {
        u->first = (size_t)result->updates * (size_t)sac->rows;
        u->temperature = (float)exp(result->log_temperature);
        const bool is_due = (sac->critics.step.step + result->updates) % sac->actor_interval == 0;
        if (!update_critics(team, u) || (is_due && !update_actor(team, u))) return false;
        result->updates++;
    }
    return result->updates < sac->updates;
}

static size_t place_scratch(Updating *u, char *memory) {
    const size_t rows = (size_t)u->sac->rows;
    PufArena arena = {.base = memory};
    u->targets = puf_carve(&arena, rows * sizeof(float));
    u->action_gradient = puf_carve(&arena, rows * u->dims * sizeof(float));
    u->pieces = puf_carve(&arena, rows / PUF_STRIP_ROWS * sizeof(int32_t));
    u->active = puf_carve(&arena, rows);
    return arena.used;
}

bool puf_update_sac(const PufSac *sac, PufSacResult *result) {
    *result = (PufSacResult){.log_temperature = sac->log_temperature};
    Updating u = {sac,
                  sac->actor.kernels,
                  result,
                  *sac->actor.network,
                  *sac->critics.network,
                  .dims = (size_t)sac->actor.network->actor.dims};
    u.actor.obs_bytes = u.critics.obs_bytes = sac->record_bytes;
    if (u.critics.tile_rows < u.actor.tile_rows) u.actor.tile_rows = u.critics.tile_rows;
    const size_t actors = u.kernels->workspace_bytes(&u.actor, 1),
                 critics = u.kernels->workspace_bytes(&u.critics, 1);
    u.workspace_bytes = actors > critics ? actors : critics;
    char *memory = puf_allocate(place_scratch(&u, NULL));
    if (!memory) return false;
    place_scratch(&u, memory);
    memset(u.active, 1, (size_t)sac->batch_size);
    for (int piece = 0; piece < sac->rows / PUF_STRIP_ROWS; piece++) u.pieces[piece] = piece;
    puf_team_repeat(sac->critics.pool, sac->critics.tuner, take_round, &u);
    free(memory);
    return !u.failed;
}
