#include "vec.h"

#include "system/activity.h"

bool puf_built_with_openmp(void) {
#ifdef _OPENMP
    return true;
#else
    return false;
#endif
}

int puf_count_openmp_team(int threads) {
    int team = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(threads) reduction(+ : team)
    team++;
#endif
    (void)threads;
    return team;
}

size_t puf_vec_block_bytes(const PufVariant *variant, int envs) {
    PufVecBlock block = {.variant = variant, .view.envs = envs};
    PufArena saved = {0}, scratch = {0};
    puf_block_lay_out(&block, &saved, &scratch);
    puf_block_lay_out_held(&block, &saved);
    return sizeof block + saved.used + scratch.used;
}

// Gives the scratch bytes needed. Before there is memory, it only measures.
static size_t lay_out_blocks(PufVec *vec) {
    PufArena saved = {.base = vec->memory}, scratch = {.base = vec->scratch};
    for (int i = 0, env = 0, row = 0; i < vec->plan.block_count; i++) {
        PufVecBlock *block = &vec->blocks[i];
        *block = (PufVecBlock){.variant = vec->plan.variants[i],
                               .view.envs = vec->plan.block_envs[i],
                               .view.first_env = env,
                               .autoreset = vec->plan.autoreset,
                               .first_row = row};
        puf_block_lay_out(block, &saved, &scratch);
        env += block->view.envs;
        row += block->rows;
    }
    for (int i = 0; i < vec->plan.block_count; i++) puf_block_lay_out_held(&vec->blocks[i], &saved);
    vec->memory_bytes = saved.used;
    return scratch.used;
}

PufVec *puf_vec_create(const PufVecPlan *plan) {
    PufVec *vec = puf_allocate(sizeof *vec);
    if (!vec) return NULL;
    vec->plan = *plan;
    vec->blocks = puf_allocate((size_t)plan->block_count * sizeof *vec->blocks);
    vec->buffers = puf_allocate((size_t)plan->buffer_count * sizeof *vec->buffers);
    if (vec->blocks && vec->buffers) {
        vec->scratch = puf_allocate(lay_out_blocks(vec));
        vec->memory = puf_allocate(vec->memory_bytes);
    }
    if (!vec->scratch || !vec->memory) {
        puf_vec_destroy(vec);
        return NULL;
    }
    lay_out_blocks(vec);
    for (int i = 0; i < plan->buffer_count; i++) {
        vec->buffers[i] = (PufBuffer){.vec = vec, .index = i};
    }
    const int threads = puf_pool_threads(plan->pool);
    vec->tuner = vec->rollout_tuner =
        puf_tuner(threads < plan->buffer_count ? threads : plan->buffer_count);
    return vec;
}

static void close_batch(PufVec *vec) {
    const PufEnv *env = vec->plan.variants[0]->env;
    for (int i = 0; vec->blocks && i < vec->plan.block_count; i++) puf_block_close(&vec->blocks[i]);
    if (vec->batch_is_open && env->close_batch) env->close_batch(vec->batch);
    vec->batch_is_open = false;
}

static const char *reopen_batch(PufVec *vec) {
    const PufVariant *variant = vec->plan.variants[0];
    const PufBlock *last = &vec->blocks[vec->plan.block_count - 1].view;
    close_batch(vec);
    const char *error =
        variant->env->open_batch(variant->config, last->first_env + last->envs, &vec->batch);
    vec->batch_is_open = !error;
    for (int i = 0; i < vec->plan.block_count; i++) vec->blocks[i].view.batch = vec->batch;
    return error;
}

void puf_vec_destroy(PufVec *vec) {
    if (!vec) return;
    close_batch(vec);
    free(vec->scratch);
    free(vec->memory);
    free(vec->buffers);
    free(vec->blocks);
    free(vec);
}

// ---- The two loops over blocks. Both are serial unless the build asks for OpenMP.

static void visit_serially(PufVec *vec, int buffer, int first, int end, PufBlockWork work,
                           void *context) {
    const PufFloatMode callers = puf_enter_float_mode();
    for (int block = first; block < end; block++) {
        puf_activity_mark(buffer);
        work(vec, buffer, block, context);
    }
    puf_activity_mark(PUF_NO_BUFFER);
    puf_set_float_mode(callers);
}

static void visit(PufVec *vec, int buffer, int team, PufBlockWork work, void *context) {
    const int first = vec->plan.buffer_starts[buffer], end = vec->plan.buffer_starts[buffer + 1];
#ifdef _OPENMP
    // OpenMP's threads, like the pool's, do not survive a fork; but a region would wait for them.
    if (vec->plan.openmp_threads > 1 && !puf_pool_is_orphaned(vec->plan.pool)) {
#pragma omp parallel for schedule(static) num_threads(team)
        for (int block = first; block < end; block++) {
            visit_serially(vec, buffer, block, block + 1, work, context);
        }
        return;
    }
#endif
    (void)team;
    visit_serially(vec, buffer, first, end, work, context);
}

void puf_vec_visit(PufVec *vec, int buffer, PufBlockWork work, void *context) {
    const int share = vec->plan.openmp_threads / vec->plan.buffer_count;
    visit(vec, buffer, share > 2 ? share : 2, work, context);
}

static void visit_from_caller(PufVec *vec, PufBlockWork work, void *context) {
    for (int buffer = 0; buffer < vec->plan.buffer_count; buffer++) {
        visit(vec, buffer, vec->plan.openmp_threads, work, context);
    }
}

// ---- The caller's rows

static PufRows callers_rows(const PufVec *vec, const PufVecBlock *block) {
    const PufRows *all = &vec->plan.rows;
    const size_t row = (size_t)block->first_row;
    return (PufRows){.obs = all->obs + row * (size_t)block->view.obs_bytes,
                     .final_obs = all->final_obs + row * (size_t)block->view.obs_bytes,
                     .masks = all->masks + row * (size_t)block->view.mask_bytes,
                     .final_masks = all->final_masks + row * (size_t)block->view.mask_bytes,
                     .rewards = all->rewards + row,
                     .terminated = all->terminated + row,
                     .truncated = all->truncated + row,
                     .over = all->over ? all->over + row : NULL,
                     .verdict = all->verdict ? all->verdict + row : NULL};
}

// A block that needs padding works in its spare rows, lest it write over the next block's.
static PufRows working_rows(const PufVec *vec, const PufVecBlock *block) {
    const PufRows callers = callers_rows(vec, block);
    if (block->rows == block->padded_rows) return callers;
    PufRows spare = block->spare;
    spare.final_obs = callers.final_obs, spare.final_masks = callers.final_masks;
    spare.over = callers.over, spare.verdict = callers.verdict;
    return spare;
}

static void publish(const PufVec *vec, const PufVecBlock *block, bool stepped) {
    const size_t rows = (size_t)block->rows;
    memcpy(vec->plan.active + block->first_row, block->active, rows);
    if (block->rows == block->padded_rows) return;
    const PufRows to = callers_rows(vec, block);
    memcpy(to.obs, block->spare.obs, rows * (size_t)block->view.obs_bytes);
    memcpy(to.masks, block->spare.masks, rows * (size_t)block->view.mask_bytes);
    if (!stepped) return;
    memcpy(to.rewards, block->spare.rewards, rows * sizeof(float));
    memcpy(to.terminated, block->spare.terminated, rows);
    memcpy(to.truncated, block->spare.truncated, rows);
}

// ---- Resetting and stepping

typedef struct {
    const uint8_t *chosen;
    const PufSeed *seeds;
    _Atomic(const char *) error;
} Start;

static void start_block(PufVec *vec, int buffer, int index, void *context) {
    (void)buffer;
    Start *start = context;
    PufVecBlock *block = &vec->blocks[index];
    const PufRows rows = working_rows(vec, block);
    const char *error =
        puf_block_reset(block, &rows, start->chosen ? start->chosen + block->view.first_env : NULL,
                        start->seeds ? start->seeds + block->view.first_env : NULL);
    if (error) start->error = error;
    publish(vec, block, false);
}

const char *puf_env_start(PufVec *vec, const uint8_t *chosen, const PufSeed *seeds) {
    Start start = {.chosen = chosen, .seeds = seeds};
    if (seeds && !chosen && vec->plan.variants[0]->env->open_batch) start.error = reopen_batch(vec);
    if (!start.error) visit_from_caller(vec, start_block, &start);
    return start.error;
}

static void observe_block(PufVec *vec, int buffer, int index, void *context) {
    (void)buffer, (void)context;
    const PufRows rows = working_rows(vec, &vec->blocks[index]);
    puf_block_observe(&vec->blocks[index], &rows);
    publish(vec, &vec->blocks[index], false);
}

void puf_vec_observe(PufVec *vec) { visit_from_caller(vec, observe_block, NULL); }

int64_t puf_vec_stage(PufVec *vec, int buffer, const void *actions, PufNumberType type) {
    const PufSpan span = puf_vec_span(vec, buffer);
    size_t offset = 0;
    for (int i = span.first; i < span.end; i++) {
        PufVecBlock *block = &vec->blocks[i];
        const int64_t illegal = puf_stage_actions(block, actions, type, offset);
        if (illegal >= 0) return illegal;
        offset += (size_t)block->rows * (size_t)block->variant->spec.action_dims;
    }
    return -1;
}

static void step_block(PufVec *vec, int buffer, int index, void *context) {
    (void)buffer, (void)context;
    const PufRows rows = working_rows(vec, &vec->blocks[index]);
    puf_block_step(&vec->blocks[index], &rows);
    publish(vec, &vec->blocks[index], true);
}

static void step_buffer(void *vec, int buffer) { puf_vec_visit(vec, buffer, step_block, NULL); }

void puf_vec_step(PufVec *vec) {
    puf_run_tuned_loop(vec->plan.pool, &vec->tuner, step_buffer, vec, vec->plan.buffer_count);
}

static void step_sent_buffer(void *context) {
    const PufBuffer *buffer = context;
    step_buffer(buffer->vec, buffer->index);
}

void puf_vec_send(PufVec *vec, int buffer) {
    PufBuffer *sent = &vec->buffers[buffer];
    sent->errand = (PufErrand){.run = step_sent_buffer, .context = sent};
    puf_pool_post(vec->plan.pool, &sent->errand, buffer);
}

void puf_vec_recv(PufVec *vec, int buffer) {
    if (puf_pool_recall(vec->plan.pool, &vec->buffers[buffer].errand)) step_buffer(vec, buffer);
}

// ---- Reading

void puf_vec_drain_logs(PufVec *vec, int buffer, double *logs) {
    const PufSpan span = puf_vec_span(vec, buffer);
    for (int block = span.first; block < span.end; block++, logs += PUF_LOG_SIZE) {
        puf_block_take_own_logs(&vec->blocks[block]);
        memcpy(logs, vec->blocks[block].log, PUF_LOG_SIZE * sizeof *logs);
        memset(vec->blocks[block].log, 0, PUF_LOG_SIZE * sizeof *logs);
    }
}

void puf_vec_set_queues(PufVec *vec, PufTaskQueue queue, int max_envs) {
    for (int i = 0; i < vec->plan.block_count; i++) {
        vec->blocks[i].queue = queue;
        queue.counts++;
        queue.waiting += queue.capacity;
        queue.running += max_envs;
        queue.finished += queue.capacity + max_envs;
    }
}

void puf_vec_set_variant(PufVec *vec, int index, const PufVariant *variant) {
    PufVecBlock *block = &vec->blocks[index];
    block->variant = variant;
    block->view.config = variant->config;
    block->view.spec = &variant->spec;
}

void puf_vec_set_quota(PufVec *vec, int32_t episodes) {
    for (int i = 0; i < vec->plan.block_count; i++) vec->blocks[i].quota = episodes;
}

void puf_vec_spread_phases(PufVec *vec, int32_t horizon) {
    for (int i = 0; i < vec->plan.block_count; i++) vec->blocks[i].horizon = horizon;
}

bool puf_vec_repeat_actions(PufVec *vec, int32_t repeat) {
    const PufVariant *variant = vec->blocks->variant;
    const bool goes_its_way = variant->env->flags & (PUF_IDLE_AGENTS | PUF_RESETS_ITSELF);
    if (variant->spec.agents > 1 || goes_its_way || variant->env->take_log) return false;
    for (int i = 0; i < vec->plan.block_count; i++) vec->blocks[i].repeat = repeat;
    return true;
}

void puf_vec_keep_scores(PufVec *vec, double *scores, int32_t *counts, int room) {
    const size_t size = (size_t)room * (size_t)(PUF_LOG_OWN + vec->blocks->variant->metric_count);
    for (int i = 0; i < vec->plan.block_count; i++) {
        vec->blocks[i].scores = (PufScores){scores + (size_t)i * size, &counts[i], room};
    }
}

void puf_vec_keep_agent_logs(PufVec *vec, double *logs) {
    for (int i = 0; i < vec->plan.block_count; i++) {
        vec->blocks[i].agent_logs = logs;
        logs += (size_t)vec->blocks[i].variant->spec.agents * PUF_LOG_SIZE;
    }
}

void puf_vec_cut_episodes(PufVec *vec) {
    for (int i = 0; i < vec->plan.block_count; i++) puf_block_cut_episodes(&vec->blocks[i]);
}

int64_t puf_vec_count_resting(const PufVec *vec) {
    int64_t envs = 0;
    for (int i = 0; i < vec->plan.block_count; i++) envs += *vec->blocks[i].resting;
    return envs;
}

bool puf_vec_met_quota(const PufVec *vec) {
    for (int i = 0; i < vec->plan.block_count; i++) {
        if (!puf_block_met_quota(&vec->blocks[i])) return false;
    }
    return true;
}

static void ask_block(PufVec *vec, int buffer, int index, void *actions) {
    PufVecBlock *block = &vec->blocks[index];
    const int row = block->first_row - vec->blocks[vec->plan.buffer_starts[buffer]].first_row;
    puf_ask_expert(block,
                   (float *)actions + (size_t)row * (size_t)block->variant->spec.action_dims);
}

void puf_vec_ask_expert(PufVec *vec, int buffer, float *actions) {
    puf_vec_visit(vec, buffer, ask_block, actions);
}

void puf_vec_render(PufVec *vec, int block, int env, PufFrame frame) {
    vec->blocks[block].variant->env->render(&vec->blocks[block].view, env, frame);
}
