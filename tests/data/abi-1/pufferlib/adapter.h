// Exports an env written for PufferLib 5.0, whose header has come before this one.
// That header may define any ordinary name as a macro, so the functions here are prefixed.
//
// Such an env keeps pointers to its rows and may only patch them. So each has rows of its own,
// after its struct, and they are copied in and out.

static const int puf_action_sizes[] = ACT_SIZES;
_Static_assert(sizeof puf_action_sizes / sizeof(int) >= NUM_ATNS, "ACT_SIZES is too short");
_Static_assert(NUM_ATNS <= PUF_MAX_ACTION_DIMS, "NUM_ATNS must be at most 64");

#define PUF_BYTE_OBS (sizeof(obs_t) == 1 && (obs_t)(-1) > 0)
#define PUF_TRIAL_AGENTS 65536

typedef struct {
    Dict kwargs;
    Dict logged;  // the keys that puf_log sets
    char error[2 * PUF_DICT_KEY_SIZE];
    size_t obs_at, actions_at, rewards_at, terminals_at, masks_at;  // in an env's state
    size_t logits;
} PufForeign;

typedef struct {
    Dict kwargs;  // the envs may keep a pointer to it
    int opened;   // envs for which puf_close is due
} PufForeignBlock;

static size_t puf_padded(size_t bytes) { return (bytes + 63) / 64 * 64; }

static bool puf_is_continuous(void) {
    for (int i = 0; i < NUM_ATNS; i++) {
        if (puf_action_sizes[i] != 1) return false;
    }
    return true;
}

static void *puf_part(const PufBlock *block, int index, size_t offset) {
    return (char *)puf_env_state(block, index) + block->spec->block_bytes + offset;
}

// Gives false if it asked for a key that is missing.
static bool puf_try_init(Env *env, Dict *kwargs) {
    jmp_buf escape;
    kwargs->escape = &escape;
    if (setjmp(escape) == 0) puf_init(env, kwargs);
    kwargs->escape = NULL;
    return !kwargs->missing[0];
}

// An env is opened and closed once, to learn how many agents it has.
static const char *puf_count_agents(PufForeign *foreign, PufSpec *spec) {
    Env *trial = calloc(1, sizeof(Env) + PUF_TRIAL_AGENTS * sizeof(Agent));
    if (!trial) return "out of memory";
    const bool opened = puf_try_init(trial, &foreign->kwargs);
    spec->agents = trial->num_agents;
    if (opened) puf_close(trial);
    free(trial);
    snprintf(foreign->error, sizeof foreign->error, "it needs the setting env.%s",
             foreign->kwargs.missing);
    return opened ? NULL : foreign->error;
}

static void puf_name_metrics(PufForeign *foreign, PufSpec *spec) {
    static const char *const standard[] = {"n", "score", "perf", "episode_return",
                                           "episode_length"};
    puf_log(&(Log){.n = 1}, &foreign->logged);
    for (int i = 0, count = 0; i < foreign->logged.size && count < PUF_MAX_METRICS; i++) {
        const char *key = foreign->logged.items[i].key;
        bool own = true;
        for (size_t j = 0; j < sizeof standard / sizeof *standard; j++) {
            own &= strcasecmp(key, standard[j]) != 0;
        }
        if (own) spec->metrics[count++] = key;
    }
}

static const char *puf_foreign_describe(void *config, PufSpec *spec) {
    PufForeign *foreign = config;
    for (const PufSetting *setting = spec->settings; setting->name; setting++) {
        if (foreign->kwargs.size == PUF_DICT_ITEMS) return "it can take at most 256 settings";
        dict_set(&foreign->kwargs, setting->name, setting->number);
        dict_find(&foreign->kwargs, setting->name)->str = setting->text;
    }
    const char *error = puf_count_agents(foreign, spec);
    if (error) return error;
    puf_name_metrics(foreign, spec);
    spec->obs_shape[0] = OBS_SIZE;
    spec->obs_type = PUF_BYTE_OBS ? PUF_UINT8 : PUF_FLOAT32;
    spec->action_type = puf_is_continuous() ? PUF_BOX : PUF_DISCRETE;
    spec->action_dims = NUM_ATNS;
    for (int i = 0; i < NUM_ATNS; i++) {
        foreign->logits += (size_t)(spec->action_sizes[i] = puf_action_sizes[i]);
    }
    const size_t rows = (size_t)spec->agents;
    foreign->obs_at = puf_padded(sizeof(Env) + rows * sizeof(Agent));
    foreign->actions_at = foreign->obs_at + puf_padded(rows * (OBS_SIZE) * sizeof(obs_t));
    foreign->rewards_at = foreign->actions_at + rows * (NUM_ATNS) * sizeof(float);
    foreign->terminals_at = foreign->rewards_at + rows * sizeof(float);
    foreign->masks_at = foreign->terminals_at + rows * sizeof(float);
    spec->env_bytes = puf_padded(foreign->masks_at + rows * foreign->logits);
    spec->block_bytes = puf_padded(sizeof(PufForeignBlock));
    return NULL;
}

static void puf_point_agents(const PufBlock *block, int index) {
    const PufForeign *foreign = block->config;
    Env *env = puf_part(block, index, 0);
    for (size_t i = 0; i < (size_t)block->spec->agents; i++) {
        Agent *agent = &env->agents[i];
        agent->observations = (obs_t *)puf_part(block, index, foreign->obs_at) + i * (OBS_SIZE);
        agent->actions = (float *)puf_part(block, index, foreign->actions_at) + i * (NUM_ATNS);
        agent->rewards = (float *)puf_part(block, index, foreign->rewards_at) + i;
        agent->terminals = (float *)puf_part(block, index, foreign->terminals_at) + i;
        agent->action_mask = puf_part(block, index, foreign->masks_at + i * foreign->logits);
        memset(agent->action_mask, 1, foreign->logits);
    }
}

static const char *puf_foreign_init(const PufBlock *block) {
    PufForeignBlock *shared = block->state;
    shared->kwargs = ((const PufForeign *)block->config)->kwargs;
    for (int index = 0; index < block->envs; index++) {
        Env *env = puf_part(block, index, 0);
        env->rng = puf_rng_next(&block->rngs[index]);
        if (!puf_try_init(env, &shared->kwargs)) return "only some envs ask for a missing setting";
        shared->opened++;
        if (env->num_agents != block->spec->agents) return "its envs differ in num_agents";
        puf_point_agents(block, index);
    }
    return NULL;
}

static void puf_foreign_close(const PufBlock *block) {
    PufForeignBlock *shared = block->state;
    while (shared->opened) puf_close(puf_part(block, --shared->opened, 0));
}

static void puf_foreign_reset(const PufBlock *block, int index, const PufTask *task) {
    (void)task;
    puf_reset(puf_part(block, index, 0));
}

static inline void puf_foreign_observe(const PufBlock *block, int index) {
    const PufForeign *foreign = block->config;
    const size_t rows = (size_t)block->spec->agents, first = (size_t)index * rows;
    const obs_t *from = puf_part(block, index, foreign->obs_at);
    void *to = puf_row_obs(block, (int)first);
    for (size_t i = 0; i < rows * (OBS_SIZE); i++) {
        if (PUF_BYTE_OBS) {
            ((uint8_t *)to)[i] = (uint8_t)from[i];
        } else {
            ((float *)to)[i] = (float)from[i];
        }
    }
    const unsigned char *allowed = puf_part(block, index, foreign->masks_at);
    for (size_t i = 0; block->masks && i < rows * foreign->logits; i++) {
        block->masks[first * foreign->logits + i] = allowed[i] != 0;
    }
}

static void puf_foreign_step(const PufBlock *block) {
    const PufForeign *foreign = block->config;
    const int rows = block->spec->agents;
    for (int index = 0; index < block->envs; index++) {
        if (!block->running[index]) continue;
        float *actions = puf_part(block, index, foreign->actions_at);
        float *rewards = puf_part(block, index, foreign->rewards_at);
        float *terminals = puf_part(block, index, foreign->terminals_at);
        const PufAction given = puf_row_action(block, index * rows);
        for (int i = 0; i < rows * (NUM_ATNS); i++) {
            actions[i] = puf_is_continuous() ? given.box[i] : (float)given.discrete[i];
        }
        for (int i = 0; i < rows; i++) rewards[i] = terminals[i] = 0;
        puf_step(puf_part(block, index, 0));
        for (int i = 0; i < rows; i++) {
            block->rewards[index * rows + i] = rewards[i];
            block->terminated[index * rows + i] = terminals[i] != 0;
        }
        puf_foreign_observe(block, index);
    }
}

static bool puf_foreign_take_log(const PufBlock *block, int index, PufOwnLog *out) {
    Env *env = puf_part(block, index, 0);
    if (!((out->count = env->log.n) > 0)) return false;
    float fields[sizeof(Log) / sizeof(float)];
    memcpy(fields, &env->log, sizeof fields);
    memset(&env->log, 0, sizeof env->log);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) fields[i] /= out->count;
    Log means;
    memcpy(&means, fields, sizeof fields);
    Dict logged;
    logged.size = 0;
    logged.escape = NULL;
    puf_log(&means, &logged);
    out->total_reward = (float)dict_get_default(&logged, "episode_return", NAN);
    out->length = (float)dict_get_default(&logged, "episode_length", NAN);
    out->report.score = (float)dict_get_default(&logged, "score", out->total_reward);
    out->report.perf = (float)dict_get_default(&logged, "perf", NAN);
    for (int i = 0; i < PUF_MAX_METRICS && block->spec->metrics[i]; i++) {
        out->report.metrics[i] = (float)dict_get_default(&logged, block->spec->metrics[i], 0);
    }
    return true;
}

PUF_BLOCK_ENV(.name = "pufferlib",
              .flags = PUF_OPEN_PARAMS | PUF_RESETS_ITSELF | PUF_NO_SNAPSHOT |
                       (puf_is_continuous() ? 0 : PUF_MASKS),
              .config_size = sizeof(PufForeign), .describe = puf_foreign_describe,
              .reset = puf_foreign_reset, .step = puf_foreign_step, .observe = puf_foreign_observe,
              .init = puf_foreign_init, .close = puf_foreign_close,
              .take_log = puf_foreign_take_log)
