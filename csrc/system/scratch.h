// Working memory that stays with a thread, and so in its cache, from one job to the next.
#ifndef PUFFER_SCRATCH_H
#define PUFFER_SCRATCH_H

#include <stddef.h>

// At least `size` aligned bytes, valid until this thread's next call; NULL when out of memory.
// They are freed when the thread ends.
void *puf_scratch(size_t size);

#endif
