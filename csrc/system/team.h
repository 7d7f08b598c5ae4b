// Parallel regions. A team is the calling thread and some of the pool's workers, who stay together
// for a series of loops. Each member has its own range of a loop's items, the same from one loop to
// the next, and helps the others once that is done. No loop waits for a member that has not come.
#ifndef PUFFER_TEAM_H
#define PUFFER_TEAM_H

#include "pool.h"
#include "tuner.h"

enum { PUF_MAX_TEAM = 256 };

typedef struct PufTeam PufTeam;
typedef void (*PufWork)(void *context, int item);

// Calls `lead` on this thread, with a team of at most `size` that lasts until it returns.
void puf_team_lead(PufPool *pool, int size, void (*lead)(PufTeam *, void *), void *context);
int puf_team_size(const PufTeam *team);
// For the leader: has work(context, item) called once for each item in [0, items), and waits.
void puf_team_run(PufTeam *team, PufWork work, void *context, int items);
// Calls `round` on this thread until it gives false, with teams of the size that the tuner finds.
void puf_team_repeat(PufPool *pool, PufTuner *tuner, bool (*round)(PufTeam *, void *),
                     void *context);

// One loop, by a team of at most `size`.
void puf_run_loop(PufPool *pool, int size, PufWork work, void *context, int items);

static inline void puf_run_tuned_loop(PufPool *pool, PufTuner *tuner, PufWork work, void *context,
                                      int items) {
    puf_tuner_begin(tuner);
    puf_run_loop(pool, tuner->size, work, context, items);
    puf_tuner_end(tuner);
}

#endif
