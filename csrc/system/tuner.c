#include "tuner.h"

// A thread that loses its core holds up its team for a time slice. That is rare and dear, so sizes
// are compared by their means, over several slices. Runs as long as the window never lose threads.
#define WINDOW_NANOSECONDS 2e7
#define LEAST_RUNS 4
#define PATIENCE_NANOSECONDS 5e5  // lets a challenger's workers wake, and their caches fill
#define QUICKEST_HAND_OFF_NANOSECONDS 1e3
#define LEAP_NANOSECONDS 4e8  // the most that one thread alone may be thought to need for a run
#define REST_FACTOR 200       // times what the challengers lost
#define LEAST_REST_NANOSECONDS (4 * WINDOW_NANOSECONDS)
#define MOST_REST_NANOSECONDS 3e10

// The first helper costs most, so two threads may lose to one and to four alike. And among
// neighbours, all sizes but one may stall alike. So there is a leap, to one thread or from it.
enum { DOUBLE, HALVE, LEAP, MOVES };

static double at_least(double value, double least) { return value > least ? value : least; }

// Sizes are the powers of two under `most`, and `most`. Gives `kept` where the move cannot pay.
static int challenger(const PufTuner *tuner) {
    const int size = tuner->kept;
    if (tuner->move == DOUBLE || (tuner->move == LEAP && size == 1 && tuner->most > 2)) {
        const int larger = tuner->move == LEAP ? 4 : 2 * size;
        if (tuner->kept_mean < QUICKEST_HAND_OFF_NANOSECONDS) return size;
        return larger < tuner->most ? larger : tuner->most;
    }
    if (tuner->kept_mean > WINDOW_NANOSECONDS) return size;
    if (tuner->move == LEAP)
        return size > 2 && size * tuner->kept_mean < LEAP_NANOSECONDS ? 1 : size;
    int smaller = 1;
    while (2 * smaller < size) smaller *= 2;
    return smaller;
}

// Starts the first challenge from `move` on, or else a rest.
static void challenge(PufTuner *tuner, int move) {
    tuner->runs = tuner->spent = tuner->longest = 0;
    for (tuner->move = move; tuner->move < MOVES; tuner->move++) {
        if ((tuner->size = challenger(tuner)) != tuner->kept) return;
    }
    const double rest = at_least(REST_FACTOR * tuner->lost, LEAST_REST_NANOSECONDS);
    const double bounded = rest < MOST_REST_NANOSECONDS ? rest : MOST_REST_NANOSECONDS;
    tuner->rest = (int64_t)(bounded / tuner->kept_mean);
    tuner->size = tuner->kept, tuner->kept = 0, tuner->lost = 0;
}

void puf_tuner_report(PufTuner *tuner, int64_t nanoseconds) {
    const double runs = (double)++tuner->runs, spent = (double)(tuner->spent += nanoseconds);
    tuner->longest = nanoseconds > tuner->longest ? nanoseconds : tuner->longest;
    const bool is_over = spent >= WINDOW_NANOSECONDS && runs >= LEAST_RUNS;
    // A tie goes to the smaller team, which leaves cores free.
    const double to_win = (tuner->size > tuner->kept ? 0.97 : 1.01) * tuner->kept_mean;
    if (tuner->kept && spent - runs * to_win > (is_over ? 0 : tuner->patience)) {
        tuner->lost += spent - runs * tuner->kept_mean;
        challenge(tuner, tuner->move + 1);
    } else if (is_over) {
        const bool is_first = tuner->kept_mean == 0;
        tuner->kept = tuner->size, tuner->kept_mean = spent / runs;
        tuner->patience = at_least(2 * (double)tuner->longest, PATIENCE_NANOSECONDS);
        // A winner is challenged at once, so one that was only lucky does not last. The first
        // challenges wait as if they had been lost, or a short run would pay too much for them.
        if (is_first) tuner->lost = 2 * tuner->kept_mean;
        challenge(tuner, is_first ? MOVES : 0);
    }
}
