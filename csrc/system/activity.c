#include "activity.h"

#include <stdatomic.h>

#include "system.h"

typedef struct {
    _Alignas(PUF_CACHE_LINE) atomic_uint_fast64_t marks;
    atomic_int buffer_plus_one;
} Slot;

static Slot slots[PUF_ACTIVITY_SLOTS];
static atomic_uint slots_taken;
// In glibc the other TLS models may allocate on first use, which a signal handler must not. musl
// allocates at dlopen, and refuses this model there.
#ifdef __GLIBC__
__attribute__((tls_model("initial-exec")))
#endif
static _Thread_local Slot *own_slot;

void puf_activity_mark(int buffer) {
    if (!own_slot) own_slot = &slots[atomic_fetch_add(&slots_taken, 1) % PUF_ACTIVITY_SLOTS];
    const uint64_t marks = atomic_load_explicit(&own_slot->marks, memory_order_relaxed);
    atomic_store_explicit(&own_slot->marks, marks + 1, memory_order_relaxed);
    atomic_store_explicit(&own_slot->buffer_plus_one, buffer + 1, memory_order_relaxed);
}

int puf_activity_own_buffer(void) {
    return own_slot ? atomic_load(&own_slot->buffer_plus_one) - 1 : PUF_NO_BUFFER;
}

PufActivity puf_activity_read(int slot) {
    return (PufActivity){atomic_load(&slots[slot].marks),
                         atomic_load(&slots[slot].buffer_plus_one) - 1};
}

uint64_t puf_activity_total(void) {
    static atomic_uint_fast64_t computing;
    uint64_t total = 0;
    for (int slot = 0; slot < PUF_ACTIVITY_SLOTS; slot++) {
        const PufActivity activity = puf_activity_read(slot);
        total += activity.marks;
        if (activity.buffer == PUF_COMPUTING) computing++;
    }
    return total + computing;
}
