// What each thread is doing, for a watchdog to read. Every function is safe in a signal handler.
#ifndef PUFFER_ACTIVITY_H
#define PUFFER_ACTIVITY_H

#include <stdint.h>

enum { PUF_ACTIVITY_SLOTS = 1024, PUF_NO_BUFFER = -1 };
// In place of a buffer: the thread is in arithmetic of ours, which may be long but always ends.
enum { PUF_COMPUTING = -2 };

// The calling thread has made progress, and from now on runs this buffer's envs, or none.
void puf_activity_mark(int buffer);
// The buffer that the calling thread last marked.
int puf_activity_own_buffer(void);

typedef struct {
    uint64_t marks;
    int buffer;
} PufActivity;

// Threads take slots in turn. A slot not yet taken has no marks and no buffer.
PufActivity puf_activity_read(int slot);
// Grows between two calls if any thread has made a mark, or is computing.
uint64_t puf_activity_total(void);

#endif
