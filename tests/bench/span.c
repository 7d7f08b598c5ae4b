// Takes the place of team.c, through the linker's --wrap. Every loop runs on the caller, which
// times each item and deals it to the first free one of THREADS imagined threads.
#include "system/system.h"
#include "system/team.h"
#include "system/tuner.h"

enum { THREADS = 16, MOST_KINDS = 64 };

// Totals for one kind of loop. Times are in nanoseconds.
typedef struct {
    int64_t function;  // its offset in the library
    int64_t loops, shared_loops, items, work, span;
} Kind;

__attribute__((visibility("default"))) Kind puf_kinds_of_loop[MOST_KINDS];
__attribute__((visibility("default"))) int64_t puf_time_saved;  // all their work, less their span

extern const char __ehdr_start[], etext[];

struct PufTeam {
    int size;
};

// A ParallelFor starts with the function that does the work.
static Kind *kind_of(PufWork work, const void *context) {
    const char *inner = *(const char *const *)context;
    const bool is_code = inner > __ehdr_start && inner < etext;
    const int64_t function = (is_code ? inner : (const char *)work) - __ehdr_start;
    Kind *kind = puf_kinds_of_loop;
    while (kind->function && kind->function != function) kind++;
    kind->function = function;
    return kind;
}

void __wrap_puf_team_run(PufTeam *team, PufWork work, void *context, int items) {
    int64_t free_at[THREADS] = {0}, span = 0, start = puf_nanoseconds();
    Kind *kind = kind_of(work, context);
    for (int item = 0; item < items; item++) {
        int64_t *first = free_at;
        for (int i = 1; i < team->size; i++) first = free_at[i] < *first ? &free_at[i] : first;
        work(context, item);
        const int64_t end = puf_nanoseconds();
        *first += end - start, kind->work += end - start, start = end;
        span = *first > span ? *first : span;
    }
    for (int i = 0; i < team->size; i++) puf_time_saved += free_at[i];
    puf_time_saved -= span;
    kind->loops++, kind->shared_loops += team->size > 1 && items > 1;
    kind->items += items, kind->span += span;
}

void __wrap_puf_team_lead(PufPool *pool, int size, void (*lead)(PufTeam *, void *), void *context) {
    (void)pool;
    lead(&(PufTeam){size < 1 ? 1 : size < THREADS ? size : THREADS}, context);
}

void __wrap_puf_run_loop(PufPool *pool, int size, PufWork work, void *context, int items) {
    (void)pool;
    __wrap_puf_team_run(&(PufTeam){size < THREADS ? size : THREADS}, work, context, items);
}

void __wrap_puf_team_repeat(PufPool *pool, PufTuner *tuner, bool (*round)(PufTeam *, void *),
                            void *context) {
    (void)pool, (void)tuner;
    while (round(&(PufTeam){THREADS}, context)) continue;
}

int __wrap_puf_team_size(const PufTeam *team) { return team->size; }

// On one core no team is faster than another, so a tuner would shrink them all.
void __wrap_puf_tuner_report(PufTuner *tuner, int64_t nanoseconds) {
    (void)tuner, (void)nanoseconds;
}
