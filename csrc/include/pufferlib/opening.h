// Describing an env written for PufferLib, and opening its copies. For adapter.h.

#define PUF_BYTE_OBS (sizeof(PufObs) == 1 && (PufObs)(-1) > 0)

enum {
    PUF_TRIAL_AGENTS = 65536,
    PUF_USUAL_BATCH = 4096,    // agents, which any my_vec_init can be asked for
    PUF_OBS_MARGIN = 1 << 22,  // bytes after the trial's observations, which must stay as they were
    PUF_UNTOUCHED = 0xa5,
};

typedef struct {
    Dict kwargs;
    Dict logged;  // the keys that its log sets
    size_t agents, obs_size, dims, logits;
    bool continuous;
    size_t obs_at, actions_at, rewards_at, terminals_at, masks_at;  // in an env's state
    uint8_t teams[256];                                             // each agent's `policy`
} PufForeign;

static inline void puf_read_agents(PufForeign *foreign, const Env *env) {
#if PUF_STYLE != 3
    foreign->agents = (size_t)env->num_agents;
#endif
#if PUF_STYLE == 5
    for (size_t i = 0; i < foreign->agents && i < sizeof foreign->teams; i++) {
        foreign->teams[i] = (uint8_t)env->agents[i].policy;
    }
#endif
    (void)foreign, (void)env;
}

// The envs of a batch, where my_vec_init makes them all at once.
typedef struct {
    Dict kwargs, vec_kwargs;  // they may keep pointers to these
    Env *envs;
    int count;
} PufForeignBatch;

static size_t puf_padded(size_t bytes) { return (bytes + 63) / 64 * 64; }

static const char *puf_lacking(const char *section, const char *key) {
    static __thread char text[2 * PUF_DICT_KEY_SIZE];
    snprintf(text, sizeof text, "it needs the setting %s.%s", section, key);
    return text;
}

static const char *puf_try_init(Env *env, Dict *kwargs, uint32_t index) {
    jmp_buf escape;
#ifdef PUF_OWN_RNG
    PUF_OWN_RNG(env) = index;
#elif PUF_STYLE == 3
    dict_set(kwargs, "seed", index);
#endif
    kwargs->escape = &escape;
    if (setjmp(escape) == 0) puf_own_init(env, kwargs);
    kwargs->escape = NULL;
    return kwargs->missing[0] ? puf_lacking("env", kwargs->missing) : NULL;
}

#ifdef MY_VEC_INIT
static void puf_close_batch(void *memory) {
    PufForeignBatch *batch = (PufForeignBatch *)memory;
    for (int i = 0; i < batch->count; i++) puf_own_close(&batch->envs[i]);
#ifdef MY_VEC_CLOSE
    if (batch->envs) my_vec_close(batch->envs);  // which may free them, so nothing else can
#else
    free(batch->envs);
#endif
    free(batch);
}

static const char *puf_make_batch(const PufForeign *foreign, size_t agents, void **memory) {
    PufForeignBatch *batch = (PufForeignBatch *)(*memory = calloc(1, sizeof(PufForeignBatch)));
    if (!batch) return "out of memory";
    jmp_buf escape;
    int first = 0, count = 0;
    batch->kwargs = foreign->kwargs;
    dict_set(&batch->vec_kwargs, "total_agents", (double)agents);
    dict_set(&batch->vec_kwargs, "num_buffers", 1);
    dict_set(&batch->vec_kwargs, "num_threads", 1);
    dict_set(&batch->vec_kwargs, "num_policies", 1);
    dict_set(&batch->vec_kwargs, "hist_policy_percent", 0);
    batch->kwargs.escape = batch->vec_kwargs.escape = &escape;
    if (setjmp(escape) == 0) {
        batch->envs =
            my_vec_init(&batch->count, &first, &count, &batch->vec_kwargs, &batch->kwargs);
    }
    batch->kwargs.escape = batch->vec_kwargs.escape = NULL;
    const char *error = batch->envs && batch->count > 0 ? NULL : "its my_vec_init made no envs";
    if (batch->kwargs.missing[0]) error = puf_lacking("env", batch->kwargs.missing);
    if (batch->vec_kwargs.missing[0]) error = puf_lacking("vec", batch->vec_kwargs.missing);
    if (error) free(batch);
    return error;
}

static const char *puf_open_batch(const void *config, int32_t envs, void **memory) {
    const PufForeign *foreign = (const PufForeign *)config;
    const char *error = puf_make_batch(foreign, (size_t)envs * foreign->agents, memory);
    if (error || ((PufForeignBatch *)*memory)->count == envs) return error;
    puf_close_batch(*memory);
    return "its my_vec_init made envs that differ in num_agents";
}

static const char *puf_try_one(PufForeign *foreign) {
    void *batch;
    const char *error = puf_make_batch(foreign, PUF_USUAL_BATCH, &batch);
    if (error) return error;
    puf_read_agents(foreign, ((PufForeignBatch *)batch)->envs);
    puf_close_batch(batch);
    return NULL;
}

#elif defined(MY_VEC_CLOSE)
#error "MY_VEC_CLOSE is honoured only with MY_VEC_INIT"

#elif PUF_STYLE == 3
// An env is opened and reset once, to see that it has its settings and keeps within its rows.
static const char *puf_try_one(PufForeign *foreign) {
    const size_t obs_bytes = foreign->agents * foreign->obs_size * sizeof(PufObs);
    const size_t others = puf_padded(foreign->agents * foreign->dims * sizeof(double));
    char *memory =
        (char *)calloc(1, puf_padded(sizeof(Env)) + 3 * others + obs_bytes + PUF_OBS_MARGIN);
    if (!memory) return "out of memory";
    char *first = memory + puf_padded(sizeof(Env));
    const PufOwnRows rows = {first + 3 * others, first, first + others, first + 2 * others, NULL};
    unsigned char *margin = (unsigned char *)rows.observations + obs_bytes;
    memset(margin, PUF_UNTOUCHED, PUF_OBS_MARGIN);
    puf_point_at((Env *)memory, rows, 0, 0, 0);
    const char *error = puf_try_init((Env *)memory, &foreign->kwargs, 0);
    if (!error) {
        puf_own_reset((Env *)memory);
        puf_own_close((Env *)memory);
    }
    for (size_t i = 0; !error && i < PUF_OBS_MARGIN; i++) {
        if (margin[i] != PUF_UNTOUCHED) error = "it writes past env.obs_size times env.num_agents";
    }
    free(memory);
    return error;
}

#else
// An env is opened and closed once, to learn how many agents it has.
static const char *puf_try_one(PufForeign *foreign) {
    Env *trial = (Env *)calloc(1, sizeof(Env) + PUF_TRIAL_AGENTS * PUF_BYTES_PER_AGENT);
    if (!trial) return "out of memory";
    const char *error = puf_try_init(trial, &foreign->kwargs, 0);
    puf_read_agents(foreign, trial);
    if (!error) puf_own_close(trial);
    free(trial);
    return error;
}
#endif

// Text that is no number reads as 0, and a list as its first.
static void puf_read_setting(Dict *kwargs, const PufSetting *setting) {
    const char *text = setting->text + (setting->text[0] == '[');
    DictItem *item =
        dict_set(kwargs, setting->name, setting->number == setting->number ? setting->number : 0);
    item->str = (char *)setting->text;
    if (setting->number == setting->number) return;
    double *numbers = (double *)malloc((strlen(text) + 1) * sizeof(double));
    for (char *end; numbers; text = end + strspn(end, " ,]")) {
        numbers[item->len] = strtod(text, &end);
        if (end == text) break;
        item->len++;
    }
    if (*text) item->len = 0;
    if (item->len) item->value = *(item->values = numbers);
    if (!item->len) free(numbers);
}

static void puf_foreign_release(void *config) {
    const Dict *kwargs = &((PufForeign *)config)->kwargs;
    for (int i = 0; i < kwargs->size; i++) free(kwargs->items[i].values);
}

#if PUF_STYLE == 3
// Gives how many there are, or 0 unless all are whole and from 1 to `largest`.
static int puf_read_sizes(Dict *kwargs, const char *key, int32_t *sizes, int most, double largest) {
    const DictItem *item = dict_find(kwargs, key);
    const int count = !item ? 0 : item->len ? item->len : 1;
    for (int i = 0; i < count; i++) {
        const double size = item->len ? item->values[i] : item->value;
        if (i == most || !(size >= 1 && size <= largest) || size != floor(size)) return 0;
        sizes[i] = (int32_t)size;
    }
    return count;
}

static const char *puf_read_spaces(PufForeign *foreign, PufSpec *spec) {
    Dict *kwargs = &foreign->kwargs;
    spec->action_dims =
        puf_read_sizes(kwargs, "act_sizes", spec->action_sizes, PUF_MAX_ACTION_DIMS, 1 << 16);
    if (!puf_read_sizes(kwargs, "obs_size", spec->obs_shape, PUF_MAX_OBS_RANK, 1 << 24) ||
        !spec->action_dims) {
        return "its spaces are in its Python class, so state them: env.obs_size, such as 121 or "
               "11,11, and env.act_sizes, such as 5 or 9,5, with 1 for each continuous action";
    }
    double size = 1;
    for (int axis = 0; axis < PUF_MAX_OBS_RANK && spec->obs_shape[axis]; axis++) {
        size *= spec->obs_shape[axis];
    }
    if (size > 1 << 24) return "env.obs_size must be at most 2^24";
    if (dict_find(kwargs, "num_agents") &&
        !puf_read_sizes(kwargs, "num_agents", &spec->agents, 1, PUF_TRIAL_AGENTS)) {
        return "env.num_agents must be 1 to 65,536";
    }
    foreign->obs_size = (size_t)size;
    foreign->agents = (size_t)spec->agents;
    return NULL;
}
#else
static const int puf_action_sizes[] = ACT_SIZES;
static_assert(sizeof puf_action_sizes / sizeof(int) >= NUM_ATNS, "ACT_SIZES is too short");
static_assert(NUM_ATNS <= PUF_MAX_ACTION_DIMS, "NUM_ATNS must be at most 64");

static const char *puf_read_spaces(PufForeign *foreign, PufSpec *spec) {
    foreign->obs_size = (size_t)(spec->obs_shape[0] = OBS_SIZE);
    spec->action_dims = NUM_ATNS;
    for (int i = 0; i < NUM_ATNS; i++) spec->action_sizes[i] = puf_action_sizes[i];
    return NULL;
}
#endif

static void puf_name_metrics(PufForeign *foreign, PufSpec *spec) {
    static const char *const standard[] = {"n", "score", "perf", "episode_return",
                                           "episode_length"};
    Log one;
    memset(&one, 0, sizeof one);
    one.n = 1;
    puf_own_log(&one, &foreign->logged);
    for (int i = 0, count = 0; i < foreign->logged.size && count < PUF_MAX_METRICS; i++) {
        const char *key = foreign->logged.items[i].key;
        bool own = true;
        for (size_t j = 0; j < sizeof standard / sizeof *standard; j++) {
            own &= strcasecmp(key, standard[j]) != 0;
        }
        if (own) spec->metrics[count++] = key;
    }
}

// An env's state is a pointer to its Env, that Env unless it is the batch's, and then its rows.
static void puf_lay_out(PufForeign *foreign, PufSpec *spec) {
    const size_t rows = foreign->agents;
    foreign->obs_at = puf_padded(1) + puf_padded(sizeof(Env) + rows * PUF_BYTES_PER_AGENT);
    foreign->actions_at = foreign->obs_at + puf_padded(rows * foreign->obs_size * sizeof(PufObs));
    foreign->rewards_at = foreign->actions_at + puf_padded(rows * foreign->dims * sizeof(PufAct));
    foreign->terminals_at = foreign->rewards_at + rows * sizeof(double);
    foreign->masks_at = foreign->terminals_at + rows * sizeof(double);
    spec->env_bytes = puf_padded(foreign->masks_at + rows * foreign->logits);
}

static const char *puf_describe_foreign(PufForeign *foreign, PufSpec *spec) {
    if (PUF_STYLE == 5) {  // as its default.ini has them
        dict_set(&foreign->kwargs, "dr", 0);
        dict_set(&foreign->kwargs, "num_agents", 1);
        dict_set(&foreign->kwargs, "num_bots", 0);
    }
    for (const PufSetting *setting = spec->settings; setting->name; setting++) {
        if (foreign->kwargs.size == PUF_DICT_ITEMS - 1) return "it can take at most 250 settings";
        puf_read_setting(&foreign->kwargs, setting);
    }
    const char *error = puf_read_spaces(foreign, spec);
    if (error) return error;
    foreign->dims = (size_t)spec->action_dims;
    for (size_t i = 0; i < foreign->dims; i++) foreign->logits += (size_t)spec->action_sizes[i];
#ifdef MY_ACTION_MASK
    if (MY_ACTION_MASK != foreign->logits) return "MY_ACTION_MASK must be the sum of ACT_SIZES";
#endif
    if ((error = puf_try_one(foreign))) return error;
    foreign->continuous = foreign->logits == foreign->dims;
    spec->agents = (int32_t)foreign->agents;
    spec->teams = foreign->agents <= sizeof foreign->teams ? foreign->teams : NULL;
    spec->obs_type = PUF_BYTE_OBS ? PUF_UINT8 : PUF_FLOAT32;
    spec->action_type = foreign->continuous ? PUF_BOX : PUF_DISCRETE;
    puf_name_metrics(foreign, spec);
    puf_lay_out(foreign, spec);
    return NULL;
}
