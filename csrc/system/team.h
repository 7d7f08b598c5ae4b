// Parallel regions. A team is the calling thread and some of the pool's workers, who stay together
// for a series of loops. Each member has its own range of a loop's items, the same from one loop to
// the next, and helps the others once that is done. No loop waits for a member that has not come.
#ifndef PUFFER_TEAM_H
#define PUFFER_TEAM_H

#include "pool.h"

enum { PUF_MAX_TEAM = 256 };

typedef struct PufTeam PufTeam;
typedef void (*PufWork)(void *context, int item);

// Calls `lead` on this thread, with a team of at most `size` that lasts until it returns.
void puf_team_lead(PufPool *pool, int size, void (*lead)(PufTeam *, void *), void *context);
int puf_team_size(const PufTeam *team);
// For the leader: has work(context, item) called once for each item in [0, items), and waits.
void puf_team_run(PufTeam *team, PufWork work, void *context, int items);

// One loop, by a team of at most `size`.
void puf_run_loop(PufPool *pool, int size, PufWork work, void *context, int items);

#endif
