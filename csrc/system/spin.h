// Waiting without sleeping, for a bounded time.
#ifndef PUFFER_SPIN_H
#define PUFFER_SPIN_H

#include <sched.h>

#include "system.h"

// Longer than the gap between a trainer's jobs, far shorter than a cgroup's quota period.
#define SPIN_NANOSECONDS 150000
#define SPINS_PER_YIELD 64

typedef struct {
    unsigned spins;
    int64_t deadline;
} PufSpin;

// Call between looks, with a PufSpin that starts zeroed. Gives false when it is time to sleep.
// Yielding lets an oversubscribed core run the thread that is being waited for.
static inline bool puf_spin(PufSpin *spin) {
    puf_relax();
    if (++spin->spins % SPINS_PER_YIELD) return true;
    const int64_t now = puf_nanoseconds();
    if (!spin->deadline) spin->deadline = now + SPIN_NANOSECONDS;
    if (now >= spin->deadline) return false;
    sched_yield();
    return true;
}

#endif
