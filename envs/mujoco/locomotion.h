// What Gymnasium's five v5 walkers share. Each defines a Task named TASK, and ends with LOCOMOTION.
#define _GNU_SOURCE  // for dladdr
#include <locale.h>
#include <puffer/env.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "picture.h"
#include "simulator.h"

// The field of each parameter whose name ends in _range.
typedef struct {
    const char *text;  // first, for PUF_TEXT to fill
    double low, high;
} Range;

typedef struct {
    const char *xml_file, *main_body;
    int32_t frame_skip;
    float forward_reward_weight, ctrl_cost_weight, contact_cost_weight, healthy_reward;
    float reset_noise_scale;
    Range healthy_state_range, healthy_z_range, healthy_angle_range;
    Range contact_force_range, contact_cost_range;
    bool terminate_when_unhealthy, exclude_current_positions_from_observation;
    bool include_cinert_in_observation, include_cvel_in_observation;
    bool include_qfrc_actuator_in_observation, include_cfrc_ext_in_observation;
    Simulator *simulator;
    const mjModel *model;   // the simulator's
    int physics_size;       // in doubles
    int first_observed;     // of qpos
    int body;               // the id of main_body
    double contact_weight;  // contact_cost_weight as it was written, without a float's rounding
} Config;

typedef struct {
    int hidden_positions;    // the first of qpos, which by default are not observed
    double velocity_bound;   // on those observed
    bool normal_velocities;  // at the start; or else uniform
    double best_score;       // where perf is 1
    // The rest may be NULL.
    bool (*is_healthy)(const Config *, const mjData *);
    double (*progress)(const Config *, const mjData *);         // by default qpos[0]
    double (*contact_cost)(const Config *, const mjData *);     // has contact forces computed
    int (*extras)(const Config *, const mjData *, float *obs);  // after qvel; without data, counts
} Task;

static const Task TASK;
static const PufParam *parameters(void);

// Then come the physics, and the observation: some of it is left over from within the last step.
typedef struct {
    double progress;
    double physics[];
} Walker;

typedef struct {
    const PufBlock *block;
    int env;
} Job;

static const Config *config_of(const PufBlock *block) { return block->config; }

// An entry of Gymnasium's state vector: the positions, and then the velocities.
static inline double state_at(const Config *config, const mjData *data, int i) {
    return i < config->model->nq ? data->qpos[i] : data->qvel[i - config->model->nq];
}

static inline bool within(Range range, double x) { return range.low < x && x < range.high; }

static float *kept_obs(const PufBlock *block, int env) {
    Walker *walker = puf_env_state(block, env);
    return (float *)(walker->physics + config_of(block)->physics_size);
}

// Reads 0.7,inf or 0.7 inf, in brackets or not, whatever decimal mark the program's locale has.
static bool read_range(Range *range) {
    const char *first = range->text + strspn(range->text, " ([");
    char *second, *end;
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", 0), theirs = uselocale(plain);
    range->low = strtod(first, &second);
    const size_t gap = strspn(second, " ,");
    range->high = strtod(second + gap, &end);
    uselocale(theirs), freelocale(plain);
    const bool has_both = second > first && gap && end > second + gap;
    return has_both && !end[strspn(end, " )]")] && range->low <= range->high;
}

static const char *read_parameters(Config *config) {
    char *error = config->simulator->taken, text[32], *end;
    for (const PufParam *param = parameters(); param->name; param++) {
        Range *range = (Range *)((char *)config + param->offset);
        if (!strstr(param->name, "_range") || read_range(range)) continue;
        snprintf(error, MESSAGE_SIZE, "%s must be two numbers, lower first, as in %s, not '%s'",
                 param->name, param->fallback_text, range->text);
        return error;
    }
    snprintf(text, sizeof text, "%.7g", config->contact_cost_weight);
    config->contact_weight = strtod(text, NULL);
    config->first_observed =
        TASK.hidden_positions * config->exclude_current_positions_from_observation;
    if (!config->main_body) return NULL;
    long body = strtol(config->main_body, &end, 10);
    if (*end || !*config->main_body)
        body = mj_name2id(config->model, mjOBJ_BODY, config->main_body);
    config->body = (int)body;
    if (body >= 0 && body < config->model->nbody) return NULL;
    snprintf(error, MESSAGE_SIZE, "main_body must be a body's name or a number to %d, not '%s'",
             (int)config->model->nbody - 1, config->main_body);
    return error;
}

static const char *describe(void *memory, PufSpec *spec) {
    Config *config = memory;
    if (!(config->simulator = calloc(1, sizeof(Simulator)))) return "out of memory";
    const char *error = load_model(config->simulator, config->xml_file);
    if (error) return error;
    const mjModel *model = config->model = config->simulator->model;
    if (model->nv < 2 || model->nu < 1 || model->nu > PUF_MAX_ACTION_DIMS) {
        return "the model needs at least 2 degrees of freedom, and 1 to 64 actuators";
    }
    if ((error = read_parameters(config))) return error;
    const int extras = TASK.extras ? TASK.extras(config, NULL, NULL) : 0;
    spec->obs_shape[0] = (int)(model->nq + model->nv) - config->first_observed + extras;
    spec->action_type = PUF_BOX;
    spec->action_dims = (int)model->nu;
    for (int i = 0; i < model->nu; i++) {
        spec->action_low[i] = (float)model->actuator_ctrlrange[2 * i];
        spec->action_high[i] = (float)model->actuator_ctrlrange[2 * i + 1];
    }
    config->physics_size = mj_stateSize(model, SAVED_STATE);
    const int doubles = config->physics_size + (spec->obs_shape[0] + 1) / 2;
    spec->env_bytes = sizeof(Walker) + (size_t)doubles * sizeof(double);
    spec->max_steps = 1000;
    spec->block_envs = 2;
    spec->frame_width = FRAME_WIDTH, spec->frame_height = FRAME_HEIGHT;
    spec->frame_rate = (int)ceil(1 / (model->opt.timestep * config->frame_skip));
    return NULL;
}

static void release(void *config) {
    if (((Config *)config)->simulator) free_simulator(((Config *)config)->simulator);
}

static const char *take_notice(const void *config) {
    return take_message(((const Config *)config)->simulator);
}

static void keep(const PufBlock *block, int env, const mjData *data) {
    const Config *config = block->config;
    const mjModel *model = config->model;
    Walker *walker = puf_env_state(block, env);
    float *obs = kept_obs(block, env);
    mj_getState(model, data, walker->physics, SAVED_STATE);
    walker->progress = TASK.progress ? TASK.progress(config, data) : data->qpos[0];
    for (int i = config->first_observed; i < model->nq; i++) *obs++ = (float)data->qpos[i];
    for (int i = 0; i < model->nv; i++) {
        *obs++ = (float)mju_clip(data->qvel[i], -TASK.velocity_bound, TASK.velocity_bound);
    }
    if (TASK.extras) TASK.extras(config, data, obs);
}

static void observe(const PufBlock *block, int env) {
    memcpy(puf_row_obs(block, env), kept_obs(block, env), (size_t)block->obs_bytes);
}

static double normal(PufRng *rng) {
    const double radius = sqrt(-2 * log(1 - puf_rng_float(rng)));
    return radius * cos(2 * mjPI * puf_rng_float(rng));
}

static void reset_in(mjData *data, const void *context) {
    const Job *job = context;
    const mjModel *model = config_of(job->block)->model;
    const double noise = config_of(job->block)->reset_noise_scale;
    PufRng *rng = &job->block->rngs[job->env];
    mj_resetData(model, data);
    for (int i = 0; i < model->nq; i++) data->qpos[i] += noise * puf_rng_uniform(rng, -1, 1);
    for (int i = 0; i < model->nv; i++) {
        data->qvel[i] +=
            noise * (TASK.normal_velocities ? normal(rng) : puf_rng_uniform(rng, -1, 1));
    }
    mj_forward(model, data);
    keep(job->block, job->env, data);
}

// After an error of MuJoCo's, a NaN stops the run.
static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    if (!simulate(config_of(block)->simulator, reset_in, &(Job){block, env})) {
        *kept_obs(block, env) = NAN;
    }
}

static void step_in(mjData *data, const void *context) {
    const PufBlock *block = ((const Job *)context)->block;
    const int env = ((const Job *)context)->env;
    const Config *config = block->config;
    const mjModel *model = config->model;
    const Walker *walker = puf_env_state(block, env);
    const double before = walker->progress;
    mj_setState(model, data, walker->physics, SAVED_STATE);
    for (int i = 0; i < model->nu; i++) data->ctrl[i] = puf_row_action(block, env).box[i];
    for (int i = 0; i < config->frame_skip; i++) mj_step(model, data);
    if (TASK.contact_cost) mj_rnePostConstraint(model, data);
    keep(block, env, data);

    const bool healthy = !TASK.is_healthy || TASK.is_healthy(config, data);
    const double speed = (walker->progress - before) / (model->opt.timestep * config->frame_skip);
    double cost = config->ctrl_cost_weight * mju_dot(data->ctrl, data->ctrl, (int)model->nu);
    cost += TASK.contact_cost ? TASK.contact_cost(config, data) : 0;
    block->rewards[env] =
        (float)(config->forward_reward_weight * speed + healthy * config->healthy_reward - cost);
    block->terminated[env] = !healthy && config->terminate_when_unhealthy;
}

static void step(const PufBlock *block) {
    for (int env = 0; env < block->envs; env++) {
        if (!block->running[env]) continue;
        if (!simulate(config_of(block)->simulator, step_in, &(Job){block, env})) {
            block->rewards[env] = NAN, block->terminated[env] = true;
        }
        observe(block, env);
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = (float)mju_clip(episode->total_reward / TASK.best_score, 0, 1);
}

typedef struct {
    const mjModel *model;
    const Walker *walker;
    PufFrame frame;
} Drawing;

static void draw_in(mjData *data, const void *context) {
    const Drawing *drawing = context;
    mj_setState(drawing->model, data, drawing->walker->physics, SAVED_STATE);
    mj_kinematics(drawing->model, data);
    draw_from_the_side(drawing->model, data, drawing->frame);
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    Simulator *simulator = config_of(block)->simulator;
    simulate(simulator, draw_in, &(Drawing){simulator->model, puf_env_state(block, env), frame});
}

// Takes the defaults of the shared parameters, then the task's own. All have Gymnasium's names.
#define LOCOMOTION(title, about, model, skip, forward, control, healthy, noise, ...)             \
    static const PufParam PARAMS[] = {                                                           \
        PUF_TEXT(xml_file, model, "the model: one of Gymnasium's, or a path"),                   \
        PUF_INT(frame_skip, skip, 1, 1000, "steps of the physics in each of the agent's"),       \
        PUF_FLOAT(forward_reward_weight, forward, -1e6, 1e6, "for each metre a second"),         \
        PUF_FLOAT(ctrl_cost_weight, control, 0, 1e6, "on the sum of squared actions"),           \
        PUF_FLOAT(healthy_reward, healthy, -1e6, 1e6, "for each step on its feet"),              \
        PUF_BOOL(terminate_when_unhealthy, true, "a fall ends the episode"),                     \
        PUF_FLOAT(reset_noise_scale, noise, 0, 10, "on the first positions and velocities"),     \
        PUF_BOOL(exclude_current_positions_from_observation, true, "hides how far it has gone"), \
        __VA_ARGS__ __VA_OPT__(, ){0},                                                           \
    };                                                                                           \
    static const PufParam *parameters(void) { return PARAMS; }                                   \
    PUF_BLOCK_ENV(.name = title, .summary = about, .state_version = 1,                           \
                  .config_size = sizeof(Config), .params = PARAMS, .describe = describe,         \
                  .reset = reset, .step = step, .observe = observe, .report = report,            \
                  .render = render, .release = release, .take_notice = take_notice)
