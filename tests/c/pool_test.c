// Several threads share one pool. Every item must run exactly once, and be seen to have run.
#include "system/pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { SUBMITTERS = 3, ROUNDS = 400, MAX_ITEMS = 37 };

static void count(void *counts, int item) {
    if (item == MAX_ITEMS - 2)
        nanosleep(&(struct timespec){.tv_nsec = 400000}, NULL);  // outlasts a spin
    ((int *)counts)[item]++;
}

static void *submit(void *pool) {
    for (int round = 0; round < ROUNDS; round++) {
        const int items = round % MAX_ITEMS;
        int sent[MAX_ITEMS] = {0}, run[MAX_ITEMS] = {0};
        PufJob job;
        puf_pool_submit(pool, &job, count, sent, items);
        puf_pool_run(pool, count, run, items);
        puf_pool_wait(pool, &job);
        for (int i = 0; i < MAX_ITEMS; i++) assert(sent[i] == (i < items) && run[i] == (i < items));
    }
    return NULL;
}

int main(void) {
    for (int threads = 1; threads <= 5; threads++) {
        PufPool *pool = puf_pool_create(threads);
        assert(puf_pool_threads(pool) == threads);
        pthread_t submitters[SUBMITTERS];
        for (int i = 0; i < SUBMITTERS; i++)
            assert(!pthread_create(&submitters[i], NULL, submit, pool));
        for (int i = 0; i < SUBMITTERS; i++) pthread_join(submitters[i], NULL);
        puf_pool_destroy(pool);
    }
    puts("pool_test passed");
}
