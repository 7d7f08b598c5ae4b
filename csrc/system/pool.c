#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include "system.h"

// Longer than the gap between a trainer's jobs, far shorter than a cgroup's quota period.
#define SPIN_NANOSECONDS 150000
#define SPINS_PER_YIELD 64
#define STACK_BYTES (8 << 20)  // as a main thread has; musl would give 128 KiB, and macOS 512
#define SIGNAL_STACK_BYTES 65536

struct PufPool {
    _Alignas(PUF_CACHE_LINE) atomic_int wanted;  // unclaimed items; 1 when stopping
    _Alignas(PUF_CACHE_LINE) pthread_mutex_t lock;
    PufJob *queue;  // jobs with unclaimed items, oldest first
    bool stopping;
    pthread_cond_t work_arrived, job_finished;
    _Alignas(PUF_CACHE_LINE) atomic_int sleeping_waiters;
    unsigned fork_count;
    int workers;
    pthread_t threads[];
};

static atomic_uint forks;

static void count_fork(void) { atomic_fetch_add(&forks, 1); }

static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

bool puf_pool_is_orphaned(const PufPool *pool) { return pool->fork_count != atomic_load(&forks); }

int puf_pool_threads(const PufPool *pool) {
    return puf_pool_is_orphaned(pool) ? 1 : pool->workers + 1;
}

// The lock is held for nanoseconds, so sleeping on it would cost more than any wait.
static void lock(PufPool *pool) {
    for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
        if (pthread_mutex_trylock(&pool->lock) == 0) return;
        puf_relax();
    }
    pthread_mutex_lock(&pool->lock);
}

// Gives false if the wait outlasts the spin. Yielding lets an oversubscribed core run the thread
// that is being waited for.
static bool spin_until(const atomic_int *value, bool zero) {
    const int64_t deadline = puf_nanoseconds() + SPIN_NANOSECONDS;
    do {
        for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
            if ((atomic_load_explicit(value, memory_order_acquire) == 0) == zero) return true;
            puf_relax();
        }
        sched_yield();
    } while (puf_nanoseconds() < deadline);
    return false;
}

// With the lock held. Gives -1 when every item is taken.
static int claim(PufPool *pool, PufJob *job) {
    if (job->claimed == job->items) return -1;
    const int item = job->claimed++;
    atomic_fetch_sub_explicit(&pool->wanted, 1, memory_order_relaxed);
    if (job->claimed == job->items) {
        PufJob **link = &pool->queue;
        while (*link != job) link = &(*link)->next;
        *link = job->next;
    }
    return item;
}

static void run_item(PufPool *pool, PufJob *job, int item) {
    job->work(job->context, item);
    // This publishes the item's results, and the job may be gone right after it. Both operations
    // are sequentially consistent, as in puf_pool_wait, so that one side always sees the other.
    if (atomic_fetch_sub(&job->unfinished, 1) == 1 && atomic_load(&pool->sleeping_waiters) > 0) {
        lock(pool);
        pthread_cond_broadcast(&pool->job_finished);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void serve(PufPool *pool) {
    for (;;) {
        const bool saw_work = spin_until(&pool->wanted, false);
        lock(pool);
        if (!saw_work && !pool->queue && !pool->stopping) {
            pthread_cond_wait(&pool->work_arrived, &pool->lock);
        }
        PufJob *job = pool->queue;
        const int item = job ? claim(pool, job) : -1;
        const bool stopping = pool->stopping;
        pthread_mutex_unlock(&pool->lock);
        if (job) run_item(pool, job, item);
        if (stopping) return;
    }
}

// A second stack lets a signal handler report that a job overflowed the first.
static void *run_worker(void *pool) {
    const stack_t spare = {.ss_sp = malloc(SIGNAL_STACK_BYTES), .ss_size = SIGNAL_STACK_BYTES};
    stack_t original;
    const bool replaced = spare.ss_sp && sigaltstack(&spare, &original) == 0;
    serve(pool);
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
    while (pool->workers < count &&
           pthread_create(&pool->threads[pool->workers], &attributes, run_worker, pool) == 0) {
        pool->workers++;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

PufPool *puf_pool_create(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    PufPool *pool = puf_allocate(sizeof *pool + (size_t)threads * sizeof(pthread_t));
    if (!pool) return NULL;
    pool->fork_count = atomic_load(&forks);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work_arrived, NULL);
    pthread_cond_init(&pool->job_finished, NULL);
    start_workers(pool, threads - 1);
    return pool;
}

void puf_pool_destroy(PufPool *pool) {
    if (pool && !puf_pool_is_orphaned(pool)) {
        lock(pool);
        pool->stopping = true;
        atomic_store(&pool->wanted, 1);
        pthread_cond_broadcast(&pool->work_arrived);
        pthread_mutex_unlock(&pool->lock);
        for (int i = 0; i < pool->workers; i++) pthread_join(pool->threads[i], NULL);
        pthread_cond_destroy(&pool->job_finished);
        pthread_cond_destroy(&pool->work_arrived);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}

// Queues the job, less its first `kept` items.
static void enqueue(PufPool *pool, PufJob *job, int kept) {
    job->claimed = kept;
    lock(pool);
    PufJob **link = &pool->queue;
    while (*link) link = &(*link)->next;
    *link = job;
    atomic_fetch_add_explicit(&pool->wanted, job->items - kept, memory_order_relaxed);
    pthread_mutex_unlock(&pool->lock);
    for (int i = kept; i < job->items && i - kept < pool->workers; i++) {
        pthread_cond_signal(&pool->work_arrived);
    }
}

void puf_pool_submit(PufPool *pool, PufJob *job, PufWork work, void *context, int items) {
    *job = (PufJob){.work = work, .context = context, .items = items, .unfinished = items};
    if (items > 0 && puf_pool_threads(pool) > 1) enqueue(pool, job, 0);
}

void puf_pool_wait(PufPool *pool, PufJob *job) {
    if (puf_pool_threads(pool) == 1) {
        while (job->claimed < job->items) job->work(job->context, job->claimed++);
        return;
    }
    while (atomic_load_explicit(&pool->wanted, memory_order_relaxed) != 0) {
        lock(pool);
        const int item = claim(pool, job);
        pthread_mutex_unlock(&pool->lock);
        if (item < 0) break;
        run_item(pool, job, item);
    }
    if (spin_until(&job->unfinished, true)) return;
    lock(pool);
    atomic_fetch_add(&pool->sleeping_waiters, 1);
    while (atomic_load(&job->unfinished) > 0) pthread_cond_wait(&pool->job_finished, &pool->lock);
    atomic_fetch_sub(&pool->sleeping_waiters, 1);
    pthread_mutex_unlock(&pool->lock);
}

void puf_pool_run(PufPool *pool, PufWork work, void *context, int items) {
    _Alignas(PUF_CACHE_LINE)
        PufJob job = {.work = work, .context = context, .items = items, .unfinished = items};
    if (items <= 1 || puf_pool_threads(pool) == 1) {
        for (int item = 0; item < items; item++) work(context, item);
        return;
    }
    // The caller always takes item 0, which so stays in its cache from one call to the next.
    enqueue(pool, &job, 1);
    run_item(pool, &job, 0);
    puf_pool_wait(pool, &job);
}
