// Ends the process, saying why, on a stall, a crash or a request to stop. It is a thread of its own
// and signal handlers, so it works while the main thread is inside an env.
// Only the command line starts it; until then the other calls change nothing outside this file.
#ifndef PUFFER_WATCHDOG_H
#define PUFFER_WATCHDOG_H

#include <stdbool.h>

// Takes over SIGINT, SIGTERM, SIGHUP and the fault signals.
void puf_watchdog_start(void);
// 0 allows any stall.
void puf_watchdog_limit_stalls(double seconds);
void puf_watchdog_name_env(const char *name);
// Names what the process is doing, as in "stalled while ...". It counts as progress.
void puf_watchdog_enter(const char *phase);
// While deferred, the first three leave the process a few seconds to stop by itself.
void puf_watchdog_defer_signals(bool deferred);
// The deferred signal that has arrived, or 0.
int puf_watchdog_signal(void);

#endif
