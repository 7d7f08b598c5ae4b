#include "block.h"

// With its seed, this gives a task the same start in any env of any run.
#define TASK_STREAM UINT64_MAX

enum { YET_TO_ACT = -1 };  // in `lengths`
enum { NO_AGENT = -1 };    // an env's own log does not tell them apart

void puf_block_lay_out(PufVecBlock *block, PufArena *saved, PufArena *scratch) {
    const PufVariant *variant = block->variant;
    const PufSpec *spec = &variant->spec;
    PufBlock *view = &block->view;
    block->rows = view->envs * spec->agents;
    const size_t envs = puf_round_up((size_t)view->envs, PUF_ROW_PADDING);
    const size_t rows = puf_round_up((size_t)block->rows, PUF_ROW_PADDING);
    block->padded_rows = (int)rows;

    const size_t start = saved->used;
    block->memory = puf_carve(saved, 0);
    block->resting = puf_carve(saved, sizeof(int32_t));
    block->log = puf_carve(saved, PUF_LOG_SIZE * sizeof(double));
    block->returns = puf_carve(saved, rows * sizeof(double));
    block->lengths = puf_carve(saved, rows * sizeof(int32_t));
    block->finished = puf_carve(saved, rows * sizeof(int32_t));
    block->env_steps = puf_carve(saved, envs * sizeof(int32_t));
    block->rounds = puf_carve(saved, envs * sizeof(int32_t));
    view->running = block->running = puf_carve(saved, envs);
    view->active = block->active = puf_carve(saved, rows);
    view->rngs = puf_carve(saved, envs * sizeof(PufRng));
    view->state = puf_carve(saved, spec->block_bytes + (size_t)view->envs * spec->env_bytes);
    saved->used = puf_round_up(saved->used, PUF_CACHE_LINE);
    block->memory_bytes = saved->used - start;

    view->actions.discrete = block->actions =
        puf_carve(scratch, rows * (size_t)spec->action_dims * sizeof(int32_t));
    view->done = puf_carve(scratch, envs);
    block->acted = puf_carve(scratch, rows);
    if (block->rows != block->padded_rows) {
        block->spare.obs = puf_carve(scratch, rows * (size_t)variant->obs_bytes);
        block->spare.masks = puf_carve(scratch, rows * (size_t)variant->mask_bytes);
        block->spare.rewards = puf_carve(scratch, rows * sizeof(float));
        block->spare.terminated = puf_carve(scratch, rows);
        block->spare.truncated = puf_carve(scratch, rows);
    }
    scratch->used = puf_round_up(scratch->used, PUF_CACHE_LINE);

    view->config = variant->config;
    view->spec = spec;
    view->obs_bytes = variant->obs_bytes;
    view->mask_bytes = variant->mask_bytes;
}

void puf_block_lay_out_held(PufVecBlock *block, PufArena *saved) {
    const PufVariant *variant = block->variant;
    if (variant->spec.agents > 1 && variant->env->flags & PUF_IDLE_AGENTS &&
        variant->metric_count) {
        const size_t bytes = (size_t)block->rows * sizeof *block->held;
        block->held = puf_carve(saved, puf_round_up(bytes, PUF_CACHE_LINE));
    }
}

static void bind(PufVecBlock *block, const PufRows *out) {
    block->view.obs = out->obs;
    block->view.masks = block->view.mask_bytes ? out->masks : NULL;
    block->view.rewards = out->rewards;
    block->view.terminated = out->terminated;
}

static void set_running(PufVecBlock *block, int env, bool running) {
    const size_t agents = (size_t)block->variant->spec.agents;
    *block->resting += block->running[env] - running;
    block->running[env] = running;
    memset(block->active + (size_t)env * agents, running, agents);
}

static void observe(PufVecBlock *block, int env) {
    block->variant->env->observe(&block->view, env);
    if (!block->running[env]) set_running(block, env, false);  // whatever the env said of `active`
}

// Resets an env that has a queue of tasks, or levels to draw from.
static void reset_to_task(PufVecBlock *block, int env, const PufDealt *dealt) {
    const PufLevels *levels = &block->variant->levels;
    const bool given = dealt && dealt->kind != PUF_ORDINARY_EPISODE;
    PufRng *rng = &block->view.rngs[env];
    PufTask task = {.seed = given ? dealt->seed : 0};
    if (given && dealt->kind == PUF_SEED_TASK) *rng = puf_rng_seeded(task.seed, TASK_STREAM);
    if (given && dealt->kind == PUF_LEVEL_TASK) {
        task.level = (const uint8_t *)(uintptr_t)dealt->level;
        task.level_size = dealt->level_size;
    } else if (levels->count) {
        const int index = puf_rng_below(rng, (int)levels->count);
        task.level = levels->bytes + levels->offsets[index];
        task.level_size = (size_t)(levels->offsets[index + 1] - levels->offsets[index]);
    }
    block->variant->env->reset(&block->view, env, given || task.level ? &task : NULL);
}

static inline bool lacks_task(const PufVecBlock *block) {
    return block->queue.counts && puf_queue_is_empty(&block->queue);
}

// An env that lacks a task is reset all the same, so that it has a state to show while it rests.
static inline void begin_episode(PufVecBlock *block, int env) {
    const PufEnv *functions = block->variant->env;
    const bool plays = !lacks_task(block);
    if (block->running[env] != plays) set_running(block, env, plays);
    block->env_steps[env] = 0;
    if (functions->flags & PUF_IDLE_AGENTS) {
        const int agents = block->variant->spec.agents;
        for (int i = 0; i < agents; i++) block->lengths[env * agents + i] = YET_TO_ACT;
    }
    if (block->queue.counts || block->variant->levels.count) {
        reset_to_task(block, env,
                      block->queue.counts && plays ? puf_queue_take(&block->queue, env) : NULL);
    } else {
        functions->reset(&block->view, env, NULL);
    }
    observe(block, env);
}

void puf_block_close(PufVecBlock *block) {
    if (block->initialised && block->variant->env->close) block->variant->env->close(&block->view);
    block->initialised = false;
}

const char *puf_block_reset(PufVecBlock *block, const PufRows *out, const uint8_t *chosen,
                            const PufSeed *seeds) {
    const PufEnv *functions = block->variant->env;
    const int envs = block->view.envs, agents = block->variant->spec.agents;
    bind(block, out);
    if (seeds && !chosen) {
        puf_block_close(block);
        memset(block->memory, 0, block->memory_bytes);
        *block->resting = envs;
    }
    for (int env = 0; seeds && env < envs; env++) {
        if (chosen && !chosen[env]) continue;
        block->view.rngs[env] = puf_rng_seeded(seeds[env].seed, seeds[env].stream);
    }
    if (!block->initialised) {
        block->initialised = true;
        const char *error = functions->init ? functions->init(&block->view) : NULL;
        if (error) return error;
    }
    for (int env = 0; env < envs; env++) {
        if (chosen && !chosen[env]) {
            observe(block, env);
            continue;
        }
        memset(block->returns + env * agents, 0, (size_t)agents * sizeof(double));
        memset(block->lengths + env * agents, 0, (size_t)agents * sizeof(int32_t));
        if (block->held) memset(block->held + env * agents, 0, (size_t)agents * sizeof(PufHeld));
        begin_episode(block, env);
    }
    return NULL;
}

void puf_block_observe(PufVecBlock *block, const PufRows *out) {
    bind(block, out);
    for (int env = 0; env < block->view.envs; env++) observe(block, env);
}

static inline void add_sums(double *log, int metrics, double count, double total_reward,
                            double length, const PufReport *report) {
    log[PUF_LOG_COUNT] += count;
    log[PUF_LOG_RETURN] += count * total_reward;
    log[PUF_LOG_LENGTH] += count * length;
    log[PUF_LOG_SCORE] += count * report->score;
    log[PUF_LOG_PERF] += count * report->perf;
    for (int i = 0; i < metrics; i++) log[PUF_LOG_OWN + i] += count * report->metrics[i];
}

static inline void add_to_log(PufVecBlock *block, int env, int agent, double count,
                              double total_reward, double length, const PufReport *report) {
    const int metrics = block->variant->metric_count;
    add_sums(block->log, metrics, count, total_reward, length, report);
    if (block->agent_logs && agent != NO_AGENT) {
        add_sums(block->agent_logs + agent * PUF_LOG_SIZE, metrics, count, total_reward, length,
                 report);
    }
    const PufScores *kept = &block->scores;
    for (int i = 0; i < count && kept->values && *kept->count < kept->room; i++) {
        const size_t size = (size_t)(PUF_LOG_OWN + metrics);
        double *own = memset(kept->values + size * (size_t)(*kept->count)++, 0, size * sizeof *own);
        add_sums(own, metrics, 1, total_reward, length, report);
        own[PUF_LOG_COUNT] = env * block->variant->spec.agents + (agent == NO_AGENT ? 0 : agent);
        if (count != 1) own[PUF_LOG_SCORE] = NAN;  // a mean hides each
    }
}

// A quota is then met by the env's own count, since it may never raise an end flag.
void puf_block_take_own_logs(PufVecBlock *block) {
    const PufEnv *functions = block->variant->env;
    if (!functions->take_log || !block->initialised) return;
    const int agents = block->variant->spec.agents;
    for (int env = 0; env < block->view.envs; env++) {
        PufOwnLog own;
        if (!functions->take_log(&block->view, env, &own)) continue;
        if (block->quota && block->rounds[env] >= block->quota) continue;
        add_to_log(block, env, NO_AGENT, own.count, own.total_reward, own.length, &own.report);
        if (!block->quota) continue;
        block->finished[env * agents] += (int32_t)ceilf(own.count);
        block->rounds[env] = block->finished[env * agents] / agents;
    }
}

static inline void ask_for_report(const PufVecBlock *block, int env, const PufEpisode *episode,
                                  PufReport *report) {
    const PufVariant *variant = block->variant;
    report->score = (float)episode->total_reward;
    report->perf = variant->env->report ? 0 : NAN;
    for (int i = 0; i < variant->metric_count; i++) report->metrics[i] = 0;
    if (variant->env->report) variant->env->report(&block->view, env, episode, report);
}

// An agent that sits out whole rounds of its env is not waited for.
static inline bool is_under_quota(const PufVecBlock *block, int env, int row) {
    return block->finished[row] < block->quota && block->rounds[env] < block->quota;
}

static inline void log_episode(PufVecBlock *block, int env, int row, const PufEpisode *episode,
                               const PufReport *report) {
    if (!block->variant->env->take_log && (!block->quota || is_under_quota(block, env, row))) {
        block->finished[row] += block->quota > 0;
        add_to_log(block, env, episode->agent, 1, episode->total_reward, episode->length, report);
    }
    if (!block->queue.counts) return;
    PufRecord *record = &block->queue.running[env];
    record->episodes += 1;
    record->total_reward += episode->total_reward;
    record->length += episode->length;
    record->score += report->score;
    record->perf += report->perf;
}

// A metric may be the whole game's, so an agent that stays out is asked for those again at the
// game's end. One that comes back keeps all that it reported.
static void log_held(PufVecBlock *block, int env, int row, bool game_is_over) {
    PufHeld *held = &block->held[row];
    if (!held->is_held) return;
    if (game_is_over) {
        PufReport last;
        ask_for_report(block, env, &held->episode, &last);
        memcpy(held->report.metrics, last.metrics,
               (size_t)block->variant->metric_count * sizeof(float));
    }
    log_episode(block, env, row, &held->episode, &held->report);
    held->is_held = false;
}

static inline PufEpisode episode_of(const PufVecBlock *block, int agent, int row, bool terminated) {
    return (PufEpisode){.agent = agent,
                        .length = block->lengths[row] > 0 ? block->lengths[row] : 0,
                        .max_steps = block->variant->max_steps,
                        .terminated = terminated,
                        .total_reward = block->returns[row]};
}

static inline void end_episode(PufVecBlock *block, const PufRows *out, int env, int agent,
                               int row) {
    const PufEpisode episode = episode_of(block, agent, row, out->terminated[row]);
    if (block->held && !block->active[row]) {
        PufHeld *held = &block->held[row];
        held->is_held = true, held->episode = episode;
        ask_for_report(block, env, &episode, &held->report);
    } else {
        PufReport report;
        ask_for_report(block, env, &episode, &report);
        log_episode(block, env, row, &episode, &report);
    }
    if (!(out->truncations_only && episode.terminated)) {
        const size_t bytes = (size_t)block->view.obs_bytes;
        memcpy(out->final_obs + (size_t)row * bytes, out->obs + (size_t)row * bytes, bytes);
    }
    if (out->final_masks && !episode.terminated) {
        const size_t bytes = (size_t)block->view.mask_bytes;
        memcpy(out->final_masks + (size_t)row * bytes, out->masks + (size_t)row * bytes, bytes);
    }
    block->lengths[row] = 0;
    block->returns[row] = 0;
}

// Envs whose episodes are equally long would stay in step for ever, and a rollout would show one
// moment of them all. So one that runs out of time, or plays two episodes of one length, waits for
// its own part of that length; and again only if the length doubles. The golden ratio spreads any
// run of envs evenly. puffer/envs/python/readers/base.py has the same rule.
static inline int32_t steps_to_wait(PufVecBlock *block, int env, int32_t length) {
    const int32_t last = block->last_length[env];
    block->last_length[env] = length;
    if (length <= block->horizon || length / 2 <= block->phase_span[env]) return 0;
    if (length != last && length < block->variant->max_steps) return 0;
    block->phase_span[env] = length;
    const uint32_t part = (uint32_t)(block->view.first_env + env) * 0x9E3779B9u;
    const int32_t wait = (int32_t)((uint64_t)part * (uint32_t)length >> 32);
    return block->repeat > 1 ? wait / block->repeat : wait;
}

// For an env that has begun its next episode by itself.
static void go_on(PufVecBlock *block, int env) {
    block->env_steps[env] = 0;
    if (block->queue.counts && !lacks_task(block)) puf_queue_take(&block->queue, env);
}

// It has played its quota, and rests for good. One that keeps its own log may not heed `running`.
static inline bool is_retired(const PufVecBlock *block, int env) {
    return block->quota && block->rounds[env] >= block->quota && !block->variant->env->take_log;
}

static inline void end_env(PufVecBlock *block, int env, int32_t length) {
    if (block->queue.counts) puf_queue_finish(&block->queue, env);
    if (block->quota && !block->variant->env->take_log) block->rounds[env]++;
    const int32_t wait = block->horizon ? steps_to_wait(block, env, length) : 0;
    if (wait || is_retired(block, env)) {
        block->env_steps[env] = -wait;
        set_running(block, env, false);
    } else if (block->variant->env->flags & PUF_RESETS_ITSELF) {
        go_on(block, env);
    } else if (block->autoreset == PUF_SAME_STEP && !lacks_task(block)) {
        begin_episode(block, env);
    } else {
        set_running(block, env, false);
    }
}

static void clear_outcomes(const PufRows *out, int first, int count) {
    memset(out->rewards + first, 0, (size_t)count * sizeof(float));
    memset(out->terminated + first, 0, (size_t)count);
    memset(out->truncated + first, 0, (size_t)count);
}

static void settle_resting_env(PufVecBlock *block, const PufRows *out, int env) {
    const int agents = block->variant->spec.agents;
    clear_outcomes(out, env * agents, agents);
    const bool has_waited = block->env_steps[env] == -1;
    if (is_retired(block, env)) {
        set_running(block, env, false);
    } else if (block->env_steps[env] < 0 && ++block->env_steps[env] < 0) {
        observe(block, env);
    } else if (has_waited && block->variant->env->flags & PUF_RESETS_ITSELF) {
        set_running(block, env, true);
        go_on(block, env);
        observe(block, env);
    } else if (block->autoreset != PUF_NO_AUTORESET && !lacks_task(block)) {
        begin_episode(block, env);
    } else {
        observe(block, env);
    }
}

// A bit for each row that has either flag. Little-endian, as are x86 and ARM.
static uint64_t pack_flags(const uint8_t *first, const uint8_t *second, int rows) {
    uint64_t bits = 0;
    for (int row = 0; row < rows; row += 8) {
        uint64_t words[2];
        memcpy(&words[0], first + row, sizeof *words);
        memcpy(&words[1], second + row, sizeof *words);
        bits |= (words[0] | words[1]) * 0x0102040810204080u >> 56 << row;
    }
    return bits;
}

static void count_step(int rows, int32_t max_steps, const float *restrict rewards,
                       const uint8_t *restrict terminated, uint8_t *restrict truncated,
                       int32_t *restrict lengths, double *restrict returns) {
    for (int row = 0; row < rows; row++) {
        returns[row] += rewards[row];
        truncated[row] = (++lengths[row] >= max_steps) & (terminated[row] ^ 1);
    }
}

// The common case, kept to vector loops: one agent in each env, who acts while the env runs.
__attribute__((flatten)) static void settle_single_agents(PufVecBlock *block, const PufRows *out) {
    count_step(block->rows, block->variant->max_steps, out->rewards, out->terminated,
               out->truncated, block->lengths, block->returns);
    if (*block->resting) {
        const uint64_t running = pack_flags(block->running, block->running, block->rows);
        for (uint64_t envs = ~running & UINT64_MAX >> (64 - block->rows); envs; envs &= envs - 1) {
            const int env = __builtin_ctzll(envs);
            block->returns[env] = block->lengths[env] = 0;  // it was counted with the others
            settle_resting_env(block, out, env);
        }
    }
    uint64_t ended = pack_flags(out->terminated, out->truncated, block->rows);
    for (; ended; ended &= ended - 1) {
        const int env = __builtin_ctzll(ended);
        const int32_t length = block->lengths[env];
        end_episode(block, out, env, 0, env);
        end_env(block, env, length);
    }
}

static int32_t verdict_of(const PufVecBlock *block, int env) {
    const PufSpec *spec = &block->variant->spec;
    const int winner = block->variant->env->winner(&block->view, env);
    for (int agent = 0; agent < spec->agents; agent++) {
        if ((spec->teams ? spec->teams[agent] : agent) == winner) return PUF_WON_BY + agent;
    }
    return winner == PUF_DRAW ? PUF_DRAWN : PUF_NO_SUCH_TEAM;
}

// An agent's episode opens with its first action, or with its first reward in a new game. From then
// on it is paid and can end, whether it acts or waits for its turn.
static void settle_env(PufVecBlock *block, const PufRows *out, int env) {
    const int agents = block->variant->spec.agents, first = env * agents;
    const bool done = agents == 1 ? out->terminated[env] : block->view.done[env];
    const bool out_of_time = ++block->env_steps[env] >= block->variant->max_steps;
    bool has_ending = done || out_of_time;
    for (int row = first; row < first + agents; row++) {
        int32_t *length = &block->lengths[row];
        if (block->acted[row]) *length = *length > 0 ? *length + 1 : 1;
        if (block->acted[row] && block->held) log_held(block, env, row, false);
        if (!*length) out->rewards[row] = 0;
        block->returns[row] += out->rewards[row];
        const bool open = *length > 0 || block->returns[row] != 0;
        out->terminated[row] = open && (out->terminated[row] || done);
        out->truncated[row] = open && out_of_time && !out->terminated[row];
        if (out->terminated[row] || out->truncated[row]) {
            end_episode(block, out, env, row - first, row);
            has_ending = true;
        }
    }
    if (has_ending && out->verdict && block->variant->env->winner)
        out->verdict[first] = verdict_of(block, env);
    if (out->over) out->over[first] = done || out_of_time;
    if (!done && !out_of_time) return;
    for (int row = first; block->held && row < first + agents; row++)
        log_held(block, env, row, true);
    end_env(block, env, block->env_steps[env]);
}

static bool is_masked(const PufVecBlock *block, int row) {
    const PufSpec *spec = &block->variant->spec;
    const uint8_t *mask = block->view.masks + (size_t)row * (size_t)block->view.mask_bytes;
    for (int dim = 0; dim < spec->action_dims; dim++) {
        if (block->variant->action_types[dim] != PUF_DISCRETE) continue;
        if (!mask[block->view.actions.discrete[row * spec->action_dims + dim]]) return true;
        mask += spec->action_sizes[dim];
    }
    return false;
}

// Stands in for one step of single agents. An env pauses once its episode ends, or its action is
// masked. collect/holds.h has the same rule for any other env.
static void step_repeatedly(PufVecBlock *block, const PufRows *out) {
    PufBlock view = block->view;
    uint8_t holding[PUF_BLOCK_ENVS] = {0}, terminated[PUF_BLOCK_ENVS] = {0};
    int32_t taken[PUF_BLOCK_ENVS] = {0};
    float earned[PUF_BLOCK_ENVS] = {0};
    const int32_t max_steps = block->variant->max_steps;
    view.running = memcpy(holding, block->running, (size_t)view.envs);
    for (int left = block->repeat; left-- && memchr(holding, 1, (size_t)view.envs);) {
        view.is_unseen = left;
        block->variant->env->step(&view);
        for (int env = 0; env < view.envs; env++) {
            earned[env] += holding[env] ? out->rewards[env] : 0;
            terminated[env] |= holding[env] & out->terminated[env];
            taken[env] += holding[env];
            holding[env] &= !terminated[env] & (taken[env] < max_steps - block->lengths[env]);
        }
        for (int env = 0; view.masks && env < view.envs; env++) {
            holding[env] = holding[env] && !is_masked(block, env);
        }
    }
    for (int env = 0; env < view.envs; env++) {
        if (!taken[env]) continue;
        out->rewards[env] = earned[env], out->terminated[env] = terminated[env];
        block->lengths[env] += taken[env] - 1;  // settling counts the last
        if (taken[env] < block->repeat) observe(block, env);
    }
}

void puf_block_step(PufVecBlock *block, const PufRows *out) {
    const PufVariant *variant = block->variant;
    const bool single = variant->spec.agents == 1 && !(variant->env->flags & PUF_IDLE_AGENTS);
    if (!single) memcpy(block->acted, block->active, (size_t)block->rows);
    bind(block, out);
    if (block->repeat > 1) {
        step_repeatedly(block, out);
    } else if (!block->quota || *block->resting < block->view.envs) {
        variant->env->step(&block->view);
    }
    if (block->quota) puf_block_take_own_logs(block);
    if (block->rows != block->padded_rows) {
        clear_outcomes(out, block->rows, block->padded_rows - block->rows);
    }
    if (single) {
        settle_single_agents(block, out);
        return;
    }
    for (int env = 0; env < block->view.envs; env++) {
        if (block->running[env]) {
            settle_env(block, out, env);
        } else {
            settle_resting_env(block, out, env);
        }
    }
}

bool puf_block_met_quota(const PufVecBlock *block) {
    for (int row = 0; row < block->rows; row++) {
        if (is_under_quota(block, row / block->variant->spec.agents, row)) return false;
    }
    return true;
}

void puf_block_cut_episodes(PufVecBlock *block) {
    const int agents = block->variant->spec.agents;
    for (int row = 0; row < block->rows; row++) {
        const int env = row / agents;
        if (block->held) log_held(block, env, row, true);
        if (block->lengths[row] <= 0 || !is_under_quota(block, env, row)) continue;
        const PufEpisode episode = episode_of(block, row % agents, row, false);
        PufReport report;
        ask_for_report(block, env, &episode, &report);
        add_to_log(block, env, episode.agent, 1, episode.total_reward, episode.length, &report);
    }
}
