// Parallel loops for the learner's arithmetic.
#ifndef PUFFER_PARALLEL_H
#define PUFFER_PARALLEL_H

#include "activity.h"
#include "system.h"
#include "team.h"

// Runs `work` in the runtime's float mode, and remembers whether any item failed.
typedef struct {
    bool (*work)(const void *context, int item);
    const void *context;
    atomic_bool failed;
} ParallelFor;

static void run_parallel_item(void *argument, int item) {
    ParallelFor *job = argument;
    const PufFloatMode callers = puf_enter_float_mode();
    puf_activity_mark(PUF_COMPUTING);
    if (!job->work(job->context, item)) job->failed = true;
    puf_set_float_mode(callers);
    puf_activity_mark(PUF_NO_BUFFER);
}

static inline bool parallel_for(PufPool *pool, bool (*work)(const void *, int), const void *context,
                                int items, bool parallel) {
    ParallelFor job = {.work = work, .context = context};
    puf_run_loop(pool, parallel ? PUF_MAX_TEAM : 1, run_parallel_item, &job, items);
    return !job.failed;
}

static inline bool parallel_for_in(PufTeam *team, bool (*work)(const void *, int),
                                   const void *context, int items) {
    ParallelFor job = {.work = work, .context = context};
    puf_team_run(team, run_parallel_item, &job, items);
    return !job.failed;
}

#endif
