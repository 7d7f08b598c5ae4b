// A MuJoCo model, with scratch data for whichever threads step it, and its messages.
#include <dlfcn.h>
#include <mujoco/mujoco.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// With these, a step does not depend on what its scratch data last held.
#define SAVED_STATE (mjSTATE_FULLPHYSICS | mjSTATE_WARMSTART)

enum { MOST_THREADS = 1024, MESSAGE_SIZE = 512 };

typedef struct {
    mjModel *model;
    pthread_mutex_t lock;  // guards the rest
    mjData *idle[MOST_THREADS];
    int idle_count;
    char message[MESSAGE_SIZE], taken[MESSAGE_SIZE];
} Simulator;

// ---- By itself MuJoCo would write a log file, and exit on an error.

static _Thread_local struct {
    Simulator *simulator;
    jmp_buf *escape;
} inside;
static void (*others_error)(const char *), (*others_warning)(const char *);

static void keep_message(Simulator *simulator, const char *message) {
    pthread_mutex_lock(&simulator->lock);
    if (!simulator->message[0]) snprintf(simulator->message, MESSAGE_SIZE, "%s", message);
    pthread_mutex_unlock(&simulator->lock);
}

// A model warns each time that it is loaded.
static void say_once(const char *message) {
    static _Thread_local char said[8 * MESSAGE_SIZE];
    if (strstr(said, message)) return;
    strncat(said, message, sizeof said - strlen(said) - 1);
    fprintf(stderr, "MuJoCo: %s\n", message);
}

static void on_warning(const char *message) {
    if (inside.simulator) {
        keep_message(inside.simulator, message);
    } else if (others_warning) {
        others_warning(message);
    } else {
        say_once(message);
    }
}

static void on_error(const char *message) {
    if (!inside.simulator && others_error) others_error(message);
    on_warning(message);
    if (!inside.simulator) abort();
    longjmp(*inside.escape, 1);
}

static const char *take_message(Simulator *simulator) {
    pthread_mutex_lock(&simulator->lock);
    memcpy(simulator->taken, simulator->message, MESSAGE_SIZE);
    simulator->message[0] = 0;
    pthread_mutex_unlock(&simulator->lock);
    return simulator->taken;
}

// ---- The simulator

// The wheel keeps its plugins in a folder beside the library, and leaves it to Python to load them.
static void set_up_mujoco(void) {
    others_error = mju_user_error, mju_user_error = on_error;
    others_warning = mju_user_warning, mju_user_warning = on_warning;
    Dl_info library;
    char folder[4096];
    if (!dladdr(mj_versionString(), &library)) return;
    const int length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
    snprintf(folder, sizeof folder, "%.*s/plugin", length, library.dli_fname);
    mj_loadAllPluginLibraries(folder, NULL);
}

static const char *load_model(Simulator *simulator, const char *path) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_mujoco);
    pthread_mutex_init(&simulator->lock, NULL);
    simulator->model = mj_loadXML(path, NULL, simulator->taken, MESSAGE_SIZE);
    return simulator->model ? NULL : simulator->taken;
}

static void free_simulator(Simulator *simulator) {
    while (simulator->idle_count) mj_deleteData(simulator->idle[--simulator->idle_count]);
    mj_deleteModel(simulator->model);
    free(simulator);
}

// Calls `work` with scratch data. Gives false if MuJoCo had an error.
static bool simulate(Simulator *simulator, void (*work)(mjData *, const void *), const void *job) {
    jmp_buf escape;
    pthread_mutex_lock(&simulator->lock);
    mjData *volatile data = simulator->idle_count ? simulator->idle[--simulator->idle_count] : NULL;
    pthread_mutex_unlock(&simulator->lock);
    inside.simulator = simulator, inside.escape = &escape;
    if (setjmp(escape)) {
        if (data) mj_resetData(simulator->model, data);  // it cannot be freed with its stack in use
        mj_deleteData(data);
        inside.simulator = NULL;
        return false;
    }
    if (!data) data = mj_makeData(simulator->model);
    work(data, job);
    inside.simulator = NULL;
    pthread_mutex_lock(&simulator->lock);
    const bool kept = simulator->idle_count < MOST_THREADS;
    if (kept) simulator->idle[simulator->idle_count++] = data;
    pthread_mutex_unlock(&simulator->lock);
    if (!kept) mj_deleteData(data);
    return true;
}
