#include "search.h"

#include "model.h"
#include "system/activity.h"
#include "system/scratch.h"

// Trees side by side have about this many nodes in all, so that they stay in cache.
enum { CACHED_NODES = 1 << 11, MOST_TREES = 64 };

typedef struct {
    char *room;
    PufSearch *search;  // NULL: it is free
    int row, env, leaves;
} Slot;

typedef struct {
    const Slot *slot;
    int index;  // of its line
} Leaf;

typedef struct {
    PufSearcher *searcher;
    const PufVecBlock *block;
    const PufQuestion *question;
    PufModel model;
    Slot slots[MOST_TREES];
    int slot_count, next_row;
    // One tile's.
    void *workspace;
    Leaf leaves[PUF_MOST_TILE_ROWS];
    char *obs;
    uint8_t *masks;
    float *memories;
} Job;

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

// Without memory in the arena, it only measures.
static void lay_out(Job *job, PufArena *arena) {
    const PufSearcher *searcher = job->searcher;
    const PufSearchRules *rules = &searcher->rules;
    size_t workspace = 0, obs = 0;
    for (int i = 0; i < searcher->adviser_count; i++) {
        const PufPolicy *policy = &searcher->advisers[i].policy;
        workspace = larger(workspace, policy->kernels->workspace_bytes(policy->network, 1));
        obs = larger(obs, policy->network->obs_bytes);
    }
    job->workspace = puf_carve(arena, workspace);
    job->obs = puf_carve(arena, PUF_MOST_TILE_ROWS * obs);
    job->masks = puf_carve(arena, PUF_MOST_TILE_ROWS * (size_t)job->block->view.mask_bytes);
    job->memories = puf_carve(arena, PUF_MOST_TILE_ROWS * 4 * (size_t)rules->memory_floats);
    puf_model_open(&job->model, job->block, arena);
    const PufGame *game = &job->model.game;
    const size_t bytes = PUF_SEARCH_BYTES(rules->simulations, rules->most_moves, game->state_bytes,
                                          (size_t)game->agents * (size_t)rules->memory_floats);
    const size_t cached = larger(CACHED_NODES / (size_t)rules->simulations, 1);
    job->slot_count = (int)PUF_LESSER(PUF_LESSER(cached, MOST_TREES), job->block->view.envs);
    for (int i = 0; i < job->slot_count; i++) job->slots[i].room = puf_carve(arena, bytes);
}

size_t puf_search_bytes(const PufSearcher *searcher, const PufVecBlock *block) {
    PufArena arena = {0};
    lay_out(&(Job){.searcher = (PufSearcher *)searcher, .block = block}, &arena);
    return arena.used;
}

static const PufAdviser *adviser_of(const PufSearcher *searcher, int agent) {
    const PufRole *first = searcher->advisers->role;
    for (int i = 0; searcher->adviser_count > 1 && i < first->agents; i++) {
        if (first->rows[i] == agent) return searcher->advisers;
    }
    return &searcher->advisers[searcher->adviser_count - 1];
}

static void act_in_role(const void *searcher, int mover, int move, int32_t *action) {
    const PufAdviser *adviser = adviser_of(searcher, mover);
    const PufActor *actor = &adviser->policy.network->actor;
    int32_t own[PUF_MAX_ACTION_DIMS];
    puf_split_move(move, actor->dims, actor->sizes, own);
    for (int dim = 0; dim < actor->dims; dim++) action[adviser->role->dims[dim]] = own[dim];
}

// Takes up the next active row, if there is one.
static void begin_search(Job *job, Slot *slot) {
    const PufQuestion *question = job->question;
    const PufAdviser *adviser = &job->searcher->advisers[question->adviser];
    const int agents = job->model.game.agents;
    while (job->next_row < question->rows && !question->active[job->next_row]) job->next_row++;
    if (job->next_row == question->rows) return;
    const int own = slot->row = job->next_row++;
    const int row = adviser->role ? adviser->role->rows[own] : own;
    slot->env = row / agents;
    puf_model_mover(&job->model, job->block->active + slot->env * agents);  // for its faults
    const PufDraw *draw = &question->draw;
    const uint64_t seed = puf_mix64(puf_mix64(~draw->seed) + draw->step) + draw->first_agent + own;
    PufSearchRules rules = job->searcher->rules;
    rules.is_greedy = draw->noise == PUF_GREEDY;
    const size_t size = (size_t)adviser->policy.network->state_size;
    float memory[rules.memory_floats + 1];
    memset(memory, 0, sizeof memory);
    if (size) memcpy(memory, question->state + (size_t)own * size, size * sizeof(float));
    const void *state = puf_model_select(&job->model, job->block, slot->env);
    slot->search =
        puf_search_begin(slot->room, &job->model.game, rules, state, row % agents, memory, seed);
}

static void answer(const Job *job, const Slot *slot) {
    const PufQuestion *question = job->question;
    const PufAdviser *adviser = &job->searcher->advisers[question->adviser];
    const PufActor *actor = &adviser->policy.network->actor;
    const PufTree *tree = &slot->search->tree;
    const PufNode *root = tree->root;
    const int move = puf_search_move(slot->search);
    puf_split_move(move, actor->dims, actor->sizes, question->actions + slot->row * actor->dims);
    if (!question->log_probs) return;

    const float trust = puf_trust(tree);
    double top = -INFINITY, total = 0, value = 0, own = 0;
    float *chances = slot->search->noise;  // which has served
    for (int i = 0; i < root->moves; i++) top = fmax(top, puf_merit(slot->search, i, trust));
    for (int i = 0; i < root->moves; i++) {
        const PufEdge *edge = &root->edges[i];
        total += chances[i] = expf(fmaxf((float)(puf_merit(slot->search, i, trust) - top), -30));
        value += chances[i] * (edge->visits ? edge->value : root->value);
        if (edge->move == move) own = chances[i];
    }
    question->log_probs[slot->row] = logf((float)(own / total));
    if (!question->policies) return;
    question->values[slot->row] = (float)(value / total) * adviser->value_scale;
    float *policy = question->policies + (size_t)slot->row * (size_t)actor->logits;
    memset(policy, 0, (size_t)actor->logits * sizeof *policy);
    for (int i = 0; i < root->moves; i++) {
        int32_t choices[PUF_MAX_ACTION_DIMS];
        puf_split_move(root->edges[i].move, actor->dims, actor->sizes, choices);
        for (int dim = 0; dim < actor->dims; dim++)
            policy[actor->firsts[dim] + choices[dim]] += chances[i] / (float)total;
    }
}

// Gives false once no slot has leaves.
static bool gather_leaves(Job *job) {
    bool has_leaves = false;
    for (Slot *slot = job->slots; slot < job->slots + job->slot_count; slot++) {
        slot->leaves = 0;
        if (slot->search) {
            puf_model_select(&job->model, job->block, slot->env);
            if (!(slot->leaves = puf_search_wave(slot->search))) answer(job, slot);
        }
        if (!slot->leaves) {
            slot->search = NULL;
            begin_search(job, slot);
            if (slot->search) slot->leaves = puf_search_wave(slot->search);
        }
        has_leaves |= slot->leaves;
    }
    return has_leaves;
}

static PufNode *node_at(Leaf leaf) { return leaf.slot->search->lines[leaf.index].leaf; }

static float *memory_at(Leaf leaf) {
    return puf_movers_memory(&leaf.slot->search->tree, node_at(leaf));
}

static void load_leaf(Job *job, const PufAdviser *adviser, Leaf leaf, size_t place) {
    const PufNetwork *net = adviser->policy.network;
    const PufBlock *view = &job->model.view;
    PufNode *node = node_at(job->leaves[place] = leaf);
    puf_model_select(&job->model, job->block, leaf.slot->env);
    const size_t row = (size_t)(puf_model_observe(&job->model, node->state) + node->mover);
    const size_t flags = (size_t)net->actor.mask_bytes, memory = (size_t)net->state_size;
    const char *obs = (const char *)view->obs + row * (size_t)view->obs_bytes;
    const uint8_t *mask = job->model.masks + row * (size_t)view->mask_bytes;
    if (adviser->role) {
        puf_copy_pieces(adviser->role, obs, job->obs + place * net->obs_bytes);
        for (size_t i = 0; i < flags; i++)
            job->masks[place * flags + i] = mask[adviser->role->choices[i]];
    } else {
        memcpy(job->obs + place * net->obs_bytes, obs, net->obs_bytes);
        memcpy(job->masks + place * flags, mask, flags);
    }
    if (memory) memcpy(job->memories + place * memory, memory_at(leaf), 4 * memory);
}

static void judge_tile(Job *job, const PufAdviser *adviser, int rows) {
    const PufNetwork *net = adviser->policy.network;
    const size_t flags = (size_t)net->actor.mask_bytes, memory = (size_t)net->state_size;
    const PufDecision tile = {
        .rows = rows, .obs = job->obs, .masks = job->masks, .state = job->memories};
    const float *outputs =
        adviser->policy.kernels->assess(net, adviser->policy.weights, &tile, job->workspace);
    PufOpinion opinion = {net->actor.dims, net->actor.sizes, .stride = (size_t)net->tile_rows};
    for (size_t row = 0; row < (size_t)rows; row++) {
        const Leaf leaf = job->leaves[row];
        opinion.logits = outputs + row, opinion.mask = flags ? job->masks + row * flags : NULL;
        opinion.value = opinion.logits[opinion.stride * net->actor.outputs] / adviser->value_scale;
        if (memory) memcpy(memory_at(leaf), job->memories + row * memory, 4 * memory);
        puf_model_select(&job->model, job->block, leaf.slot->env);
        puf_search_judge(leaf.slot->search, leaf.index, &opinion);
    }
}

// Gives their number.
static int judge_leaves(Job *job, const PufAdviser *adviser) {
    int rows = 0, total = 0;
    for (const Slot *slot = job->slots; slot < job->slots + job->slot_count; slot++) {
        for (Leaf leaf = {slot, 0}; leaf.index < slot->leaves; leaf.index++) {
            if (adviser_of(job->searcher, node_at(leaf)->mover) != adviser) continue;
            load_leaf(job, adviser, leaf, (size_t)rows++), total++;
            if (rows == adviser->policy.network->tile_rows)
                judge_tile(job, adviser, rows), rows = 0;
        }
    }
    if (rows) judge_tile(job, adviser, rows);
    return total;
}

void puf_search_block(PufSearcher *searcher, const PufVecBlock *block, const PufQuestion *question,
                      void *room) {
    Job job = {.searcher = searcher, .block = block, .question = question};
    lay_out(&job, &(PufArena){.base = room});
    job.model.repeat = searcher->repeat;
    if (searcher->advisers->role) job.model.to_action = act_in_role, job.model.owner = searcher;
    int64_t evaluations = 0;
    while (gather_leaves(&job)) {
        puf_activity_mark(puf_activity_own_buffer());
        for (int i = 0; i < searcher->adviser_count; i++)
            evaluations += judge_leaves(&job, &searcher->advisers[i]);
    }
    searcher->evaluations += evaluations;
    searcher->faults |= job.model.faults;
}

// ---- Whole batches

typedef struct {
    PufSearcher *searcher;
    PufVec *vec;
    const float *state;
    PufDraw draw;
    int32_t *actions;
    atomic_bool failed;
} Asking;

static void ask_adviser(const Asking *asking, const PufVecBlock *block, int adviser, void *room) {
    const PufRole *role = asking->searcher->advisers[adviser].role;
    const PufNetwork *net = asking->searcher->advisers[adviser].policy.network;
    const int rows = role ? block->view.envs * role->agents : block->rows, dims = net->actor.dims;
    const size_t first = (size_t)block->first_row,
                 all_dims = (size_t)block->variant->spec.action_dims;
    uint8_t active[rows];
    int32_t actions[rows * dims];
    for (int own = 0; own < rows; own++) active[own] = block->active[role ? role->rows[own] : own];
    PufQuestion question = {adviser,      rows,
                            active,       asking->state + first * (size_t)net->state_size,
                            asking->draw, .actions = actions};
    question.draw.first_agent = (uint32_t)first;
    puf_search_block(asking->searcher, block, &question, room);
    for (int own = 0; own < rows; own++) {
        int32_t *action = asking->actions + (first + (role ? role->rows[own] : own)) * all_dims;
        for (int dim = 0; active[own] && dim < dims; dim++)
            action[role ? role->dims[dim] : dim] = actions[own * dims + dim];
    }
}

static void ask_block(PufVec *vec, int buffer, int index, void *context) {
    (void)buffer;
    Asking *asking = context;
    void *room = puf_scratch(puf_search_bytes(asking->searcher, &vec->blocks[index]));
    if (!room) asking->failed = true;
    for (int adviser = 0; room && adviser < asking->searcher->adviser_count; adviser++)
        ask_adviser(asking, &vec->blocks[index], adviser, room);
}

static void ask_buffer(void *context, int buffer) {
    puf_vec_visit(((Asking *)context)->vec, buffer, ask_block, context);
}

bool puf_search_vec(PufSearcher *searcher, PufVec *vec, const float *state, PufDraw draw,
                    int32_t *actions) {
    Asking asking = {searcher, vec, state, draw, .actions = actions};
    puf_run_loop(vec->plan.pool, PUF_MAX_TEAM, ask_buffer, &asking, vec->plan.buffer_count);
    return !asking.failed;
}

void puf_redraw_vec(PufVec *vec, uint64_t seed) {
    for (PufVecBlock *block = vec->blocks; block < vec->blocks + vec->plan.block_count; block++) {
        const int agents = block->variant->spec.agents;
        for (int env = 0; env < block->view.envs; env++)
            block->view.rngs[env] = puf_rng_seeded(seed, 0);
        for (int row = 0; block->variant->env->redraw && row < block->rows; row++) {
            if (block->active[row])
                block->variant->env->redraw(&block->view, row / agents, row % agents);
        }
    }
    puf_vec_observe(vec);
}
