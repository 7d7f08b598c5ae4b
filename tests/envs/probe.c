// Shows the runtime's work. It pays 1 a step, and can be told to misbehave.
#define _GNU_SOURCE
#include <poll.h>
#include <puffer/env.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef STATE_VERSION
#define STATE_VERSION 1
#endif

typedef struct {
    int32_t terminate_at, odd_terminate_at, sleep_us, jitter_us, fault_after;
    float second_arm, first_arm;
    bool threads, sleep_in_reset, hang_in_reset, continuous;
    const char *fault;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(terminate_at, 0, 0, 1e9, "the step that ends an episode; 0: none"),
    PUF_INT(odd_terminate_at, 0, 0, 1e9, "if set, the same for odd envs"),
    PUF_INT(sleep_us, 0, 0, 1e9, "in each step of a block"),
    PUF_INT(jitter_us, 0, 0, 1e6, "a further sleep that depends on the clock"),
    PUF_FLOAT(first_arm, 1, -1e30, 1e30, "the reward for action 0"),
    PUF_FLOAT(second_arm, 1, -1e30, 1e30, "the reward for other actions"),
    PUF_TEXT(fault, "", "see misbehave"),
    PUF_INT(fault_after, 0, 0, 1e9, "steps since seeding"),
    PUF_BOOL(threads, false, "observe thread ids"),
    PUF_BOOL(sleep_in_reset, false, "as well as in steps"),
    PUF_BOOL(hang_in_reset, false, ""),
    PUF_BOOL(continuous, false, ""),
    {0},
};

enum { ENV, EPISODE, STEP, ACTION, RANDOM, STEP_THREAD, RESET_THREAD, TASK, OBSERVATIONS };

typedef struct {
    float obs[OBSERVATIONS];
    int32_t episodes, lifetime;
} Probe;

static const char *describe(void *config, PufSpec *spec) {
    spec->obs_shape[0] = OBSERVATIONS;
    spec->action_type = ((Config *)config)->continuous ? PUF_BOX : PUF_DISCRETE;
    spec->action_sizes[0] = 3;
    spec->env_bytes = sizeof(Probe);
    spec->metrics[0] = "last_action";
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    info->scale = index == RANDOM;
}

static void rest(const Config *config) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long left = 1000L * (config->sleep_us + now.tv_nsec % (config->jitter_us + 1));
    struct timespec span = {left / 1000000000, left % 1000000000};
    while (left && nanosleep(&span, &span)) continue;
}

static float thread_id(const Config *config) {
    return config->threads ? (float)syscall(SYS_gettid) : 0;
}

static void hang(void) {
    for (volatile bool forever = true; forever;) continue;
}

static int recurse(volatile int depth) {
    volatile char frame[512];
    frame[0] = (char)depth;
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    const Config *config = block->config;
    Probe *probe = puf_env_state(block, env);
    if (config->hang_in_reset) hang();
    if (config->sleep_in_reset && env == 0) rest(config);
    probe->obs[ENV] = (float)env;
    probe->obs[EPISODE] = (float)probe->episodes++;
    probe->obs[STEP] = probe->obs[ACTION] = 0;
    probe->obs[RANDOM] = puf_rng_float(&block->rngs[env]);
    probe->obs[RESET_THREAD] = thread_id(config);
    probe->obs[TASK] = task ? (float)(task->seed % (1 << 24)) : -1;
}

static void observe(const PufBlock *block, int env) {
    memcpy(puf_row_obs(block, env), puf_env_state(block, env), (size_t)block->obs_bytes);
}

static void misbehave(const char *fault, Probe *probe, float *reward) {
    static int *volatile nowhere;
    if (!strcmp(fault, "hang")) hang();
    if (!strcmp(fault, "crash")) *nowhere = 1;
    if (!strcmp(fault, "overflow")) *reward = (float)recurse(0);
    if (!strcmp(fault, "abort")) abort();
    if (!strcmp(fault, "trap")) raise(SIGTRAP);
    if (!strcmp(fault, "alarm")) alarm(0), hang();
    if (!strcmp(fault, "poll") && probe->lifetime == 1 && poll(NULL, 0, 30) != 0) abort();
    if (!strcmp(fault, "print")) dprintf(STDOUT_FILENO, "from the env\n");
    if (!strcmp(fault, "nan_obs")) probe->obs[RANDOM] = NAN;
    if (!strcmp(fault, "infinite_obs")) probe->obs[RANDOM] = INFINITY;
    if (!strcmp(fault, "nan_reward")) *reward = NAN;
}

static void step(const PufBlock *block) {
    const Config *config = block->config;
    rest(config);
    for (int env = 0; env < block->envs; env++) {
        if (!block->running[env]) continue;
        Probe *probe = puf_env_state(block, env);
        const int32_t end =
            env % 2 && config->odd_terminate_at ? config->odd_terminate_at : config->terminate_at;
        probe->obs[ACTION] =
            config->continuous ? block->actions.box[env] : (float)block->actions.discrete[env];
        probe->obs[RANDOM] = puf_rng_float(&block->rngs[env]);
        probe->obs[STEP_THREAD] = thread_id(config);
        block->terminated[env] = ++probe->obs[STEP] == (float)end;
        block->rewards[env] = probe->obs[ACTION] == 0 ? config->first_arm : config->second_arm;
        if (++probe->lifetime > config->fault_after) {
            misbehave(config->fault, probe, &block->rewards[env]);
        }
        observe(block, env);
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)episode;
    report->metrics[0] = ((Probe *)puf_env_state(block, env))->obs[ACTION];
}

PUF_BLOCK_ENV(.name = "probe", .state_version = STATE_VERSION, .config_size = sizeof(Config),
              .params = PARAMS, .describe = describe, .describe_obs = describe_obs, .reset = reset,
              .step = step, .observe = observe, .report = report)
