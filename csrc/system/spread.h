// Spreading the learner's arithmetic over the pool.
#ifndef PUFFER_SPREAD_H
#define PUFFER_SPREAD_H

#include "activity.h"
#include "system.h"
#include "team.h"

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

static inline bool spread(PufPool *pool, bool (*work)(const void *, int), const void *context,
                          int items, bool parallel) {
    Spread job = {.work = work, .context = context};
    puf_run_loop(pool, parallel ? PUF_MAX_TEAM : 1, run_spread_item, &job, items);
    return !job.failed;
}

static inline bool spread_in(PufTeam *team, bool (*work)(const void *, int), const void *context,
                             int items) {
    Spread job = {.work = work, .context = context};
    puf_team_run(team, run_spread_item, &job, items);
    return !job.failed;
}

#endif
