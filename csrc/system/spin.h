// Waiting without sleeping, for a bounded time. Call these between looks, with a PufSpin that
// starts zeroed. They give false when it is time to sleep.
#ifndef PUFFER_SPIN_H
#define PUFFER_SPIN_H

#include <sched.h>

#include "system.h"

// The idle wait is longer than the gap between a trainer's jobs. Both are far shorter than a
// cgroup's quota period.
enum { AWAITING_NANOSECONDS = 150000, IDLE_NANOSECONDS = 600000, SPINS_PER_LOOK = 64 };

typedef struct {
    unsigned spins;
    int64_t deadline;
} PufSpin;

static inline bool puf_spin_for(PufSpin *spin, int64_t nanoseconds) {
    puf_relax();
    if (++spin->spins % SPINS_PER_LOOK) return true;
    const int64_t now = puf_nanoseconds();
    if (!spin->deadline) spin->deadline = now + nanoseconds;
    return now < spin->deadline;
}

// For a thread that the work cannot go on without. It never yields, since a busy neighbour would
// keep the core for a whole time slice.
static inline bool puf_spin_awaiting(PufSpin *spin) {
    return puf_spin_for(spin, AWAITING_NANOSECONDS);
}

// For a worker that holds no work. On a shared core, this is the one moment at which it can lose
// its turn without holding up the others.
static inline bool puf_spin_idle(PufSpin *spin) {
    if (spin->spins % SPINS_PER_LOOK == SPINS_PER_LOOK - 1) sched_yield();
    return puf_spin_for(spin, IDLE_NANOSECONDS);
}

#endif
