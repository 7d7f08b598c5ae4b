// The few things that the core needs from the CPU and the operating system.
#ifndef PUFFER_SYSTEM_H
#define PUFFER_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

// Two lines of 64 bytes: x86 prefetches them in pairs, and some ARM cores have lines this long.
#define PUF_CACHE_LINE 128

static inline size_t puf_round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

// Zeroed, and sharing no cache line with other data. Release it with free.
static inline void *puf_allocate(size_t size) {
    size = puf_round_up(size ? size : 1, PUF_CACHE_LINE);
    void *memory = aligned_alloc(PUF_CACHE_LINE, size);
    return memory ? memset(memory, 0, size) : NULL;
}

// Lays out several arrays in one allocation. With a NULL base it only measures them.
typedef struct {
    char *base;
    size_t used;
} PufArena;

static inline void *puf_carve(PufArena *arena, size_t size) {
    void *start = arena->base ? arena->base + arena->used : NULL;
    arena->used += puf_round_up(size, 64);
    return start;
}

static inline int64_t puf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void puf_relax(void) {
#ifdef __SSE2__
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

typedef uint64_t PufFloatMode;

static inline void puf_set_float_mode(PufFloatMode mode) {
#ifdef __SSE2__
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

// Rounds to nearest and flushes denormals, which are slow, to zero. Every entry into an env or a
// kernel does this, so that results do not depend on the thread. Gives the mode to restore.
static inline PufFloatMode puf_enter_float_mode(void) {
    PufFloatMode callers = 0;
#ifdef __SSE2__
    callers = _mm_getcsr();
    puf_set_float_mode(0x9fc0 | (callers & 0x3f));  // keeping the sticky flags avoids a stall
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(callers));
    puf_set_float_mode(1 << 24);
#endif
    return callers;
}

#endif
