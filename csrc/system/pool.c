#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "spin.h"

#define STACK_BYTES (8 << 20)  // as a main thread has; musl would give 128 KiB, and macOS 512
#define SIGNAL_STACK_BYTES 65536

// Whoever goes to sleep first says so and then looks for work; whoever brings work first stores it
// and then looks for sleepers. All four are sequentially consistent, so one side sees the other.
typedef struct PufWorker {
    _Alignas(PUF_CACHE_LINE) _Atomic(PufErrand *) mail;  // NULL while it is free
    atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    PufPool *pool;
    pthread_t thread;
} PufWorker;

struct PufPool {
    unsigned fork_count;
    int worker_count;
    atomic_bool stopping;
    atomic_int team_limit, backlog_size, sleeping_waiters;
    _Alignas(PUF_CACHE_LINE) pthread_mutex_t lock;
    PufErrand *backlog;  // oldest first
    pthread_cond_t counted_down;
    PufWorker workers[];
};

static PufErrand busy;  // its address fills the mailbox of a worker that has opened its mail

static atomic_uint forks;

static void count_fork(void) { atomic_fetch_add(&forks, 1); }

static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

bool puf_pool_is_orphaned(const PufPool *pool) { return pool->fork_count != atomic_load(&forks); }

int puf_pool_threads(const PufPool *pool) {
    return puf_pool_is_orphaned(pool) ? 1 : pool->worker_count + 1;
}

void puf_pool_limit_teams(PufPool *pool, int size) { atomic_store(&pool->team_limit, size); }

int puf_pool_team_size(const PufPool *pool) {
    const int limit = atomic_load(&pool->team_limit), threads = puf_pool_threads(pool);
    return limit > 0 && limit < threads ? limit : threads;
}

bool puf_pool_has_backlog(const PufPool *pool) { return atomic_load(&pool->backlog_size) > 0; }

// The lock is held for nanoseconds, so sleeping on it would cost more than any wait.
static void lock(PufPool *pool) {
    for (int spin = 0; spin < SPINS_PER_LOOK; spin++) {
        if (pthread_mutex_trylock(&pool->lock) == 0) return;
        puf_relax();
    }
    pthread_mutex_lock(&pool->lock);
}

// The count may be gone as soon as it is 0.
void puf_pool_count_down(PufPool *pool, atomic_int *count, int done) {
    if (atomic_fetch_sub(count, done) == done && atomic_load(&pool->sleeping_waiters) > 0) {
        lock(pool);
        pthread_cond_broadcast(&pool->counted_down);
        pthread_mutex_unlock(&pool->lock);
    }
}

void puf_pool_await_zero(PufPool *pool, const atomic_int *count) {
    PufSpin spin = {0};
    do {
        if (atomic_load(count) == 0) return;
    } while (puf_spin_awaiting(&spin));
    lock(pool);
    atomic_fetch_add(&pool->sleeping_waiters, 1);
    while (atomic_load(count) > 0) pthread_cond_wait(&pool->counted_down, &pool->lock);
    atomic_fetch_sub(&pool->sleeping_waiters, 1);
    pthread_mutex_unlock(&pool->lock);
}

// ---- The backlog

static void add_to_backlog(PufPool *pool, PufErrand *errand) {
    lock(pool);
    PufErrand **link = &pool->backlog;
    while (*link) link = &(*link)->next;
    *link = errand, errand->next = NULL;
    atomic_fetch_add(&pool->backlog_size, 1);
    pthread_mutex_unlock(&pool->lock);
}

// Takes `wanted`, or with NULL the oldest. Gives NULL if there is no such errand.
static PufErrand *take_from_backlog(PufPool *pool, const PufErrand *wanted) {
    lock(pool);
    PufErrand **link = &pool->backlog;
    while (wanted && *link && *link != wanted) link = &(*link)->next;
    PufErrand *taken = *link;
    if (taken) {
        *link = taken->next;
        atomic_fetch_sub(&pool->backlog_size, 1);
    }
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

// ---- Workers

static bool swap_mail(PufWorker *worker, PufErrand *expected, PufErrand *mail) {
    return atomic_load(&worker->mail) == expected &&
           atomic_compare_exchange_strong(&worker->mail, &expected, mail);
}

static void wake(PufWorker *worker) {
    if (!atomic_load(&worker->asleep) || !atomic_exchange(&worker->asleep, false)) return;
    pthread_mutex_lock(&worker->lock);  // free only once the worker waits
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->woken);
}

static bool is_called(const PufWorker *worker) {
    return atomic_load(&worker->mail) || puf_pool_has_backlog(worker->pool) ||
           atomic_load(&worker->pool->stopping);
}

// It spins again after a waking, even if the mail has been recalled, since more will follow.
static void await_call(PufWorker *worker) {
    for (PufSpin spin = {0}; !is_called(worker);) {
        if (puf_spin_idle(&spin)) continue;
        pthread_mutex_lock(&worker->lock);
        atomic_store(&worker->asleep, true);
        if (!is_called(worker)) pthread_cond_wait(&worker->woken, &worker->lock);
        atomic_store(&worker->asleep, false);
        pthread_mutex_unlock(&worker->lock);
        spin = (PufSpin){0};
    }
}

static void serve(PufWorker *worker) {
    PufPool *pool = worker->pool;
    for (await_call(worker); !atomic_load(&pool->stopping); await_call(worker)) {
        PufErrand *errand = atomic_exchange(&worker->mail, &busy);
        if (!errand && puf_pool_has_backlog(pool)) errand = take_from_backlog(pool, NULL);
        if (errand) errand->run(errand->context);
        atomic_store(&worker->mail, NULL);  // first, so that the poster's next errand finds it free
        if (errand) puf_pool_count_down(pool, &errand->out, 1);
    }
}

// A second stack lets a signal handler report that a job overflowed the first.
static void *run_worker(void *worker) {
    const stack_t spare = {.ss_sp = malloc(SIGNAL_STACK_BYTES), .ss_size = SIGNAL_STACK_BYTES};
    stack_t original;
    const bool replaced = spare.ss_sp && sigaltstack(&spare, &original) == 0;
    serve(worker);
    if (replaced) sigaltstack(&original, NULL);
    free(spare.ss_sp);
    return NULL;
}

// Workers block every signal but faults, so that the caller's threads receive them.
static void start_workers(PufPool *pool, int count) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGSYS};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (; pool->worker_count < count; pool->worker_count++) {
        PufWorker *worker = &pool->workers[pool->worker_count];
        *worker = (PufWorker){
            .lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER, .pool = pool};
        if (pthread_create(&worker->thread, &attributes, run_worker, worker) != 0) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

// ---- The pool

PufPool *puf_pool_create(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    PufPool *pool = puf_allocate(sizeof *pool + (size_t)threads * sizeof(PufWorker));
    if (!pool) return NULL;
    pool->fork_count = atomic_load(&forks);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->counted_down, NULL);
    start_workers(pool, threads - 1);
    return pool;
}

void puf_pool_destroy(PufPool *pool) {
    if (pool && !puf_pool_is_orphaned(pool)) {
        atomic_store(&pool->stopping, true);
        for (PufWorker *each = pool->workers; each < pool->workers + pool->worker_count; each++) {
            wake(each);
            pthread_join(each->thread, NULL);
            pthread_cond_destroy(&each->woken);
            pthread_mutex_destroy(&each->lock);
        }
        pthread_cond_destroy(&pool->counted_down);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}

void puf_pool_post(PufPool *pool, PufErrand *errand, int affinity) {
    const int workers = puf_pool_threads(pool) - 1;
    if (!workers) return;
    atomic_store_explicit(&errand->out, 1, memory_order_relaxed);
    for (int i = 0; i < workers; i++) {
        errand->worker = &pool->workers[(affinity + i) % workers];
        if (swap_mail(errand->worker, NULL, errand)) {
            wake(errand->worker);
            return;
        }
    }
    errand->worker = NULL;
    add_to_backlog(pool, errand);
    for (int i = 0; i < workers; i++) wake(&pool->workers[i]);  // one may have dozed off meanwhile
}

bool puf_pool_recall(PufPool *pool, PufErrand *errand) {
    if (puf_pool_threads(pool) == 1) return true;
    if (!atomic_load(&errand->out)) return false;
    if (errand->worker ? swap_mail(errand->worker, errand, NULL)
                       : take_from_backlog(pool, errand) != NULL) {
        atomic_store_explicit(&errand->out, 0, memory_order_relaxed);
        return true;
    }
    puf_pool_await_zero(pool, &errand->out);
    return false;
}
