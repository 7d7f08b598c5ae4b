#include "sac.h"

#include "system/parallel.h"
#include "system/scratch.h"

typedef struct {
    const PufSac *sac;
    const PufKernels *kernels;
    PufSacResult *result;
    PufNetwork actor, critics;  // as they read records
    size_t dims, choices, logits;
    size_t workspace_bytes;  // for either network
    uint8_t *active;         // [rows]
    int32_t *pieces;         // [rows / PUF_STRIP_ROWS] all, in order
    float *targets;          // [rows] of the critics
    int32_t *entries;        // [rows][choices] the logits of what was taken
    // The lesser critic's at a new action, with the anchor's:
    float *action_gradient;  // [rows][dims]
    float *entry_values;     // [rows][logits]
    bool failed;
    // The present update's:
    size_t first;        // row, among those of all the updates
    size_t target_rows;  // in an item of their loop
    float temperatures[2];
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

static const uint8_t *masks_at(const Updating *u, size_t which, size_t row) {
    const size_t all = (size_t)u->sac->updates * (size_t)u->sac->rows;
    return u->sac->masks + (which * all + u->first + row) * (size_t)u->actor.actor.mask_bytes;
}

// [logits + 1][tile_rows]
static float *twin_in(const Updating *u, float *outputs, int twin) {
    return outputs + u->sac->error.heads[twin].first * u->critics.tile_rows;
}

// Each thread's room has a workspace, and then these two.
static float *chances_in(const Updating *u, char *room) {
    return (float *)(void *)(room + u->workspace_bytes);
}

static float *slopes_in(const Updating *u, char *room) {
    return chances_in(u, room) + u->logits * (size_t)u->actor.tile_rows;
}

static size_t room_bytes(const Updating *u) {
    const size_t floats = (u->logits + (size_t)u->critics.obs_size) * (size_t)u->actor.tile_rows;
    return u->workspace_bytes + floats * sizeof(float);
}

// Draws the boxes in those observations, and runs the critics there. Each twin's last output
// becomes its expectation over the choices.
static float *value_drawn_actions(const Updating *u, PufEvaluation *at, const float *actors_outputs,
                                  const float *critics_weights, const PufSoftDraw *draw) {
    u->kernels->draw_softly(at, actors_outputs, draw);
    at->network = &u->critics, at->weights = critics_weights;
    float *outputs = u->kernels->evaluate(at, PUF_ALL_HEADS);
    const size_t stride = (size_t)u->critics.tile_rows;
    for (int twin = 0; twin < 2; twin++) {
        float *own = twin_in(u, outputs, twin), *sums = own + u->logits * stride;
        for (size_t i = 0; i < u->logits; i++, own += stride) {
            const float *chances = draw->chances + i * (size_t)u->actor.tile_rows;
            for (size_t row = 0; row < at->rows; row++) sums[row] += chances[row] * own[row];
        }
    }
    return outputs;
}

static float *values_in(const Updating *u, float *outputs, int twin) {
    return twin_in(u, outputs, twin) + u->logits * (size_t)u->critics.tile_rows;
}

static void find_entries(const Updating *u, size_t first, size_t rows) {
    const PufActor *actor = &u->actor.actor;
    int32_t *entry = u->entries + first * u->choices;
    for (size_t row = 0; u->choices && row < rows; row++) {
        const float *taken = action_in(u, record_at(u, first), row);
        for (size_t dim = 0; dim < u->dims; dim++) {
            if (actor->types[dim] != PUF_DISCRETE) continue;
            *entry++ = actor->firsts[dim] +
                       (int32_t)least((size_t)taken[dim], (size_t)actor->sizes[dim] - 1);
        }
    }
}

static bool find_targets(const void *context, int item) {
    const Updating *u = context;
    const PufSac *sac = u->sac;
    const size_t first = (size_t)item * u->target_rows;
    const size_t rows = least(u->target_rows, (size_t)sac->batch_size - first);
    char *next = record_at(u, first) + sac->next_offset, *room = puf_scratch(room_bytes(u));
    if (!room) return false;
    PufEvaluation at = {&u->actor, sac->actor.trained.weights, next, rows,
                        room,      masks_at(u, 0, first)};
    float bonuses[PUF_MOST_TILE_ROWS];
    const PufSoftDraw draw = {noise_at(u, 0, first), action_in(u, next, 0), chances_in(u, room),
                              bonuses, u->temperatures};
    float *outputs = value_drawn_actions(u, &at, u->kernels->evaluate(&at, PUF_ACTOR),
                                         sac->critics.target, &draw);
    const float *one = values_in(u, outputs, 0), *other = values_in(u, outputs, 1);
    for (size_t row = 0, own = u->first + first; row < rows; row++, own++) {
        const float lesser = one[row] < other[row] ? one[row] : other[row];
        const float soft = lesser + bonuses[row];
        u->targets[first + row] = sac->rewards[own] + sac->discounts[own] * soft;
    }
    find_entries(u, first, rows);
    return true;
}

// Keeps the lesser twin's value of each entry, and replaces the outputs by its value's gradient.
static void follow_lesser(const Updating *u, float *outputs, const float *chances, size_t first,
                          size_t rows) {
    float *one = values_in(u, outputs, 0), *other = values_in(u, outputs, 1);
    for (size_t row = 0; row < rows; row++)
        one[row] = one[row] <= other[row], other[row] = 1 - one[row];
    for (size_t i = 0; i < u->logits; i++, chances += u->actor.tile_rows) {
        float *ones = twin_in(u, outputs, 0) + i * (size_t)u->critics.tile_rows;
        float *others = twin_in(u, outputs, 1) + i * (size_t)u->critics.tile_rows;
        for (size_t row = 0; row < rows; row++) {
            u->entry_values[(first + row) * u->logits + i] = one[row] ? ones[row] : others[row];
            ones[row] = one[row] * chances[row], others[row] = other[row] * chances[row];
        }
    }
    for (size_t i = first * u->choices; i < (first + rows) * u->choices; i++)
        u->entry_values[i / u->choices * u->logits + (size_t)u->entries[i]] += u->sac->anchor;
}

// The actor's term's `prepare`.
static void ask_critics(const void *context, const float *actors_outputs, size_t first, size_t rows,
                        char *room) {
    const Updating *u = context;
    const PufSac *sac = u->sac;
    const size_t dims = u->dims, size = (size_t)u->critics.obs_size;
    float *gradient = u->action_gradient + first * dims, bonuses[PUF_MOST_TILE_ROWS];
    char *obs = record_at(u, first);
    for (size_t row = 0; row < rows; row++) {  // keeps the actions that were taken
        memcpy(gradient + row * dims, action_in(u, obs, row), dims * sizeof(float));
    }
    PufEvaluation at = {&u->actor, NULL, obs, rows, room, masks_at(u, 1, first)};
    const PufSoftDraw draw = {noise_at(u, 1, first), action_in(u, obs, 0), chances_in(u, room),
                              bonuses, u->temperatures};
    float *outputs =
        value_drawn_actions(u, &at, actors_outputs, sac->critics.trained.weights, &draw);
    follow_lesser(u, outputs, draw.chances, first, rows);
    if (u->choices == dims) return;
    float *slopes = slopes_in(u, room);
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
    term.source = (PufSource){1,
                              u->sac->rows,
                              1,
                              .obs = record_at(u, 0),
                              .masks = masks_at(u, 1, 0),
                              .active = u->active};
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
    term.losses->arrays[0] = u->targets, term.losses->arrays[1] = u->entries;
    term.losses->numbers[0] = (float)u->choices;
    PufDescended done;
    if (!descend(team, u, sac->critics, &u->critics, term, u->result->updates, &done)) return false;
    u->result->error += done.sums[1] / sac->batch_size;
    u->result->estimate += done.sums[2] / sac->batch_size;
    return true;
}

static void steer(Updating *u, int kind, double lack, size_t dims) {
    const double each = dims ? fmax(-1, fmin(lack / (double)dims, 1)) : 0;
    u->result->log_temperatures[kind] += u->sac->temperature_rate * each;
}

static bool update_actor(PufTeam *team, Updating *u) {
    const PufSac *sac = u->sac;
    PufSacResult *result = u->result;
    PufTerm term = {.losses = {sac->cost, sac->imitation},
                    .loss_count = sac->imitation.array_count ? 2 : 1,
                    .prepare = ask_critics,
                    .context = u,
                    .room = room_bytes(u)};
    PufLoss *cost = &term.losses[0], *imitation = &term.losses[1];
    cost->arrays[0] = noise_at(u, 1, 0), cost->arrays[1] = u->action_gradient;
    cost->arrays[2] = u->entry_values;
    memcpy(cost->numbers, u->temperatures, sizeof u->temperatures);
    for (int i = 0; i < imitation->array_count; i++)
        imitation->arrays[i] =
            (const char *)imitation->arrays[i] + u->first * imitation->row_bytes[i];
    PufDescended done;
    if (!descend(team, u, sac->actor, &u->actor, term, result->actor_updates, &done)) return false;
    const double boxes = done.sums[1] / sac->batch_size, choices = done.sums[2] / sac->batch_size;
    steer(u, 0, sac->box_entropy - boxes, u->dims - u->choices);
    steer(u, 1, sac->choice_share * done.sums[3] / sac->batch_size - choices, u->choices);
    if (imitation->array_count)
        result->imitation += done.sums[imitation->first_sum] / sac->batch_size;
    result->entropy += boxes + choices, result->actor_updates++;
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
        for (int kind = 0; kind < 2; kind++)
            u->temperatures[kind] = (float)exp(result->log_temperatures[kind]);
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
    u->entries = puf_carve(&arena, rows * u->choices * sizeof(int32_t));
    u->entry_values = puf_carve(&arena, rows * u->logits * sizeof(float));
    u->pieces = puf_carve(&arena, rows / PUF_STRIP_ROWS * sizeof(int32_t));
    u->active = puf_carve(&arena, rows);
    return arena.used;
}

bool puf_update_sac(const PufSac *sac, PufSacResult *result) {
    *result =
        (PufSacResult){.log_temperatures = {sac->log_temperatures[0], sac->log_temperatures[1]}};
    Updating u = {sac,
                  sac->actor.kernels,
                  result,
                  *sac->actor.network,
                  *sac->critics.network,
                  .dims = (size_t)sac->actor.network->actor.dims,
                  .logits = (size_t)sac->actor.network->actor.logits};
    for (size_t dim = 0; dim < u.dims; dim++) u.choices += u.actor.actor.types[dim] == PUF_DISCRETE;
    u.actor.legal_at = 0, u.actor.table = (PufTable){0};  // the critics give every entry anyway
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
