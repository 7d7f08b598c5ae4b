// Spreading the learner's arithmetic over the pool.
#ifndef PUFFER_TRAIN_SPREAD_H
#define PUFFER_TRAIN_SPREAD_H

#include "system/activity.h"
#include "system/pool.h"
#include "system/system.h"

// Runs `work` in the runtime's float mode, and remembers whether any item failed.
typedef struct {
    bool (*work)(const void *context, int item);
    const void *context;
    atomic_bool failed;
} Spread;

static void run_spread_item(void *argument, int item) {
    Spread *spread = argument;
    const PufFloatMode callers = puf_enter_float_mode();
    puf_activity_mark(PUF_COMPUTING);
    if (!spread->work(spread->context, item)) spread->failed = true;
    puf_set_float_mode(callers);
    puf_activity_mark(PUF_NO_BUFFER);
}

static bool spread(PufPool *pool, bool (*work)(const void *, int), const void *context, int items,
                   bool parallel) {
    Spread job = {.work = work, .context = context};
    if (parallel) {
        puf_pool_run(pool, run_spread_item, &job, items);
    } else {
        for (int item = 0; item < items; item++) run_spread_item(&job, item);
    }
    return !job.failed;
}

#endif
