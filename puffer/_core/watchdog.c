#include "watchdog.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unistd.h>

#include "system/activity.h"

// Time is counted in ticks, so that a process that was frozen does not wake to find itself stalled.
enum { TICKS_PER_SECOND = 5, GRACE_TICKS = 4 * TICKS_PER_SECOND, LABEL_SIZE = 128 };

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

static _Noreturn void leave_stopped(int number) {
    Line line = begin_line();
    add(&line, number == SIGINT ? "stopped by SIGINT" : "stopped by SIGTERM");
    if (deferring) add(&line, ", with no time for a new checkpoint,");
    leave(&line, 128 + number);
}

static _Noreturn void leave_stalled(int buffer) {
    Line line = begin_line();
    add(&line, "stalled: no progress for ");
    add_number(&line, (stall_ticks + TICKS_PER_SECOND / 2) / TICKS_PER_SECOND);
    add(&line, " s (base.stall_timeout)");
    if (buffer != PUF_NO_BUFFER) {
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
    if (buffer != PUF_NO_BUFFER) {
        add_env(&line, buffer);
        add(&line, " ");
    }
    add(&line, "crashed with ");
    add(&line, number == SIGSEGV  ? "SIGSEGV"
               : number == SIGBUS ? "SIGBUS"
               : number == SIGFPE ? "SIGFPE"
               : number == SIGILL ? "SIGILL"
                                  : "SIGABRT");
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
        still[slot] = activity.marks == seen[slot] ? still[slot] + 1 : 0;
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

static void handle_faults(void (*handler)(int)) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) handle(faults[i], handler);
}

// A forked child has no timer, and must not speak for the run.
static void stand_down(void) {
    handle(SIGINT, SIG_DFL);
    handle(SIGTERM, SIG_DFL);
    handle(SIGALRM, SIG_DFL);
    handle_faults(SIG_DFL);
}

void puf_watchdog_start(void) {
    static char spare_stack[1 << 16];  // for reporting that the usual one overflowed
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    puf_activity_mark(PUF_NO_BUFFER);
    handle(SIGINT, on_stop);
    handle(SIGTERM, on_stop);
    handle(SIGALRM, on_tick);
    handle_faults(on_fault);
    pthread_atfork(NULL, NULL, stand_down);
    const struct timeval tick = {.tv_usec = 1000000 / TICKS_PER_SECOND};
    setitimer(ITIMER_REAL, &(struct itimerval){tick, tick}, NULL);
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
