#include "watchdog.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "system/activity.h"

// Time is counted in ticks, so that a process that was frozen does not wake to find itself stalled.
enum { TICKS_PER_SECOND = 5, GRACE_TICKS = 4 * TICKS_PER_SECOND, LABEL_SIZE = 128 };
static const struct timespec TICK = {.tv_nsec = 1000000000 / TICKS_PER_SECOND};

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define STOP(name) {name, #name, false}
#define FAULT(name) {name, #name, true}

static const struct {
    int number;
    const char *name;
    bool is_fault;
} SIGNALS[] = {STOP(SIGINT),  STOP(SIGTERM), STOP(SIGHUP),   FAULT(SIGSEGV), FAULT(SIGBUS),
               FAULT(SIGFPE), FAULT(SIGILL), FAULT(SIGTRAP), FAULT(SIGSYS),  FAULT(SIGABRT)};

// A handler may see one half written, but always terminated: the last byte stays 0.
static char phase[LABEL_SIZE] = "starting", env_name[LABEL_SIZE];
static atomic_long stall_ticks;
static atomic_int stop_signal;
static atomic_bool deferring;

typedef struct {
    char text[4 * LABEL_SIZE];
    size_t size;
} Line;

static void add(Line *line, const char *text) {
    while (*text && line->size < sizeof line->text) line->text[line->size++] = *text++;
}

static void add_number(Line *line, long number) {
    if (number >= 10) add_number(line, number / 10);
    add(line, (const char[]){(char)('0' + number % 10), 0});
}

static Line begin_line(void) {
    Line line = {.size = 0};
    if (isatty(STDERR_FILENO)) add(&line, "\033[?25h\n");  // the dashboard hides the cursor
    add(&line, "puffer: ");
    return line;
}

static void add_env(Line *line, int buffer) {
    add(line, "env ");
    add(line, env_name);
    add(line, " in buffer ");
    add_number(line, buffer);
}

static _Noreturn void leave(Line *line, int status) {
    static atomic_flag leaving = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&leaving)) pause();  // one thread speaks
    add(line, " while ");
    add(line, phase);
    add(line, "\n");
    const bool drains = poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 500) > 0;
    const ssize_t written = drains ? write(STDERR_FILENO, line->text, line->size) : 0;
    (void)written;
    _exit(status);
}

static const char *name_of(int number) {
    for (size_t i = 0; i < COUNT(SIGNALS); i++) {
        if (SIGNALS[i].number == number) return SIGNALS[i].name;
    }
    return "a signal";
}

static _Noreturn void leave_stopped(int number) {
    Line line = begin_line();
    add(&line, "stopped by ");
    add(&line, name_of(number));
    if (deferring) add(&line, ", with no time for a new checkpoint,");
    leave(&line, 128 + number);
}

static _Noreturn void leave_stalled(int buffer) {
    // Ignored, unless the env is in Python and a handler prints its traceback.
    if (buffer >= 0 && kill(getpid(), SIGURG) == 0) nanosleep(&TICK, NULL);
    Line line = begin_line();
    add(&line, "stalled: no progress for ");
    add_number(&line, (stall_ticks + TICKS_PER_SECOND / 2) / TICKS_PER_SECOND);
    add(&line, " s (base.stall_timeout)");
    if (buffer >= 0) {
        add(&line, " from ");
        add_env(&line, buffer);
    }
    leave(&line, 1);
}

static void on_stop(int number) {
    if (!deferring) leave_stopped(number);
    int none = 0;
    atomic_compare_exchange_strong(&stop_signal, &none, number);
}

static void on_fault(int number) {
    const int buffer = puf_activity_own_buffer();
    Line line = begin_line();
    if (buffer >= 0) {
        add_env(&line, buffer);
        add(&line, " ");
    }
    add(&line, "crashed with ");
    add(&line, name_of(number));
    leave(&line, 1);
}

// A stall is one thread stuck in an env, whatever the others do, or all threads standing still.
static void look_for_stalls(void) {
    static uint64_t seen[PUF_ACTIVITY_SLOTS];
    static long still[PUF_ACTIVITY_SLOTS];
    const long limit = stall_ticks;
    bool all_still = true;
    for (int slot = 0; slot < PUF_ACTIVITY_SLOTS; slot++) {
        const PufActivity activity = puf_activity_read(slot);
        if (activity.marks == 0) continue;
        const bool moved = activity.marks != seen[slot] || activity.buffer == PUF_COMPUTING;
        still[slot] = moved ? 0 : still[slot] + 1;
        seen[slot] = activity.marks;
        const bool stuck = limit > 0 && still[slot] > limit;
        if (stuck && activity.buffer != PUF_NO_BUFFER) leave_stalled(activity.buffer);
        all_still &= stuck;
    }
    if (all_still) leave_stalled(PUF_NO_BUFFER);
}

static void on_tick(int number) {
    (void)number;
    static int ticks_since_stop;
    if (stop_signal && ++ticks_since_stop > GRACE_TICKS) leave_stopped(stop_signal);
    look_for_stalls();
}

static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

static void *tick_for_ever(void *unused) {
    for (;; on_tick(0)) nanosleep(&TICK, NULL);
    return unused;
}

// It blocks every signal, so that each goes where it would without a watchdog.
static bool start_ticking_thread(void) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &callers);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, tick_for_ever, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (started) pthread_detach(thread);
    return started;
}

// Where threads are denied, only a signal can get a word in. Its timer is still nobody else's.
static void start_ticking_signal(void) {
#ifdef __linux__
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN + 7};
    timer_t timer;
    handle(event.sigev_signo, on_tick);
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0) {
        timer_settime(timer, 0, &(struct itimerspec){TICK, TICK}, NULL);
    }
#endif
}

// Under nohup, a hang-up stays ignored.
static bool is_ours(int number) {
    struct sigaction current;
    return number != SIGHUP || sigaction(number, NULL, &current) != 0 ||
           current.sa_handler != SIG_IGN;
}

// A forked child has no ticks, and must not speak for the run.
static void stand_down(void) {
    for (size_t i = 0; i < COUNT(SIGNALS); i++) {
        if (is_ours(SIGNALS[i].number)) handle(SIGNALS[i].number, SIG_DFL);
    }
}

void puf_watchdog_start(void) {
    static char spare_stack[1 << 16];  // for reporting that the usual one overflowed
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    puf_activity_mark(PUF_NO_BUFFER);
    for (size_t i = 0; i < COUNT(SIGNALS); i++) {
        const int number = SIGNALS[i].number;
        if (is_ours(number)) handle(number, SIGNALS[i].is_fault ? on_fault : on_stop);
    }
    pthread_atfork(NULL, NULL, stand_down);
    if (!start_ticking_thread()) start_ticking_signal();
}

void puf_watchdog_limit_stalls(double seconds) {
    stall_ticks = seconds > 0 && seconds < 1e9 ? (long)(seconds * TICKS_PER_SECOND + .999) : 0;
}

static void set_label(char *label, const char *text) {
    size_t size = 0;
    for (; text[size] && size < LABEL_SIZE - 1; size++) label[size] = text[size];
    label[size] = 0;
}

void puf_watchdog_name_env(const char *name) { set_label(env_name, name); }

void puf_watchdog_enter(const char *name) {
    set_label(phase, name);
    puf_activity_mark(PUF_NO_BUFFER);
}

void puf_watchdog_defer_signals(bool deferred) { deferring = deferred; }

int puf_watchdog_signal(void) { return stop_signal; }
