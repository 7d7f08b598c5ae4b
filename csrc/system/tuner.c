#include "tuner.h"

#define WARMING_NANOSECONDS 200000  // lets workers wake, and caches fill
#define QUICKEST_HAND_OFF_NANOSECONDS 1000
#define SLOWEST_HAND_OFF_NANOSECONDS 200000
#define REST_FACTOR 100  // so trials take a hundredth of the time at most

// The first helper costs most, so two threads may lose to one and to four alike. A leap skips two.
enum { HALVE, LEAP, DOUBLE, MOVES };

// Gives the median once there are enough samples, and until then 0.
static int64_t add_sample(PufTuner *tuner, int64_t nanoseconds) {
    tuner->spent += nanoseconds;
    const bool warm = tuner->at_size >= WARMING_NANOSECONDS;
    tuner->at_size += nanoseconds;
    if (!warm) return 0;
    int at = tuner->sample_count++;
    for (; at > 0 && tuner->samples[at - 1] > nanoseconds; at--) {
        tuner->samples[at] = tuner->samples[at - 1];
    }
    tuner->samples[at] = nanoseconds;
    if (tuner->sample_count < PUF_TUNER_SAMPLES) return 0;
    tuner->sample_count = 0;
    return tuner->samples[PUF_TUNER_SAMPLES / 2];
}

// Sizes are the powers of two under `most`, and `most`. Gives the same where no move can pay.
static int moved(const PufTuner *tuner, int64_t nanoseconds) {
    const int size = tuner->size;
    if (tuner->move == DOUBLE || (tuner->move == LEAP && size == 1)) {
        const int larger = tuner->move == LEAP ? 4 : 2 * size;
        if (nanoseconds < QUICKEST_HAND_OFF_NANOSECONDS) return size;
        return larger < tuner->most ? larger : tuner->most;
    }
    if (nanoseconds > SLOWEST_HAND_OFF_NANOSECONDS) return size;
    if (tuner->move == LEAP) return size <= 4 ? 1 : size;
    int smaller = 1;
    while (2 * smaller < size) smaller *= 2;
    return smaller;
}

static void rest(PufTuner *tuner, int64_t nanoseconds) {
    tuner->rest = REST_FACTOR * tuner->spent / nanoseconds;
    tuner->spent = 0, tuner->kept = 0, tuner->move = (tuner->move + 1) % MOVES;
}

void puf_tuner_report(PufTuner *tuner, int64_t nanoseconds) {
    const int64_t median = add_sample(tuner, nanoseconds > 0 ? nanoseconds : 1);
    if (!median) return;
    // A tie goes to the smaller team, which leaves cores free.
    const double to_win = tuner->size > tuner->kept ? 0.97 : 1.01;
    if (tuner->kept && (double)median > to_win * (double)tuner->kept_nanoseconds) {
        tuner->size = tuner->kept;
        rest(tuner, tuner->kept_nanoseconds);
        return;
    }
    // A move that has won is made again at once.
    for (int i = 0; !tuner->kept && i < MOVES && moved(tuner, median) == tuner->size; i++) {
        tuner->move = (tuner->move + 1) % MOVES;
    }
    const int next = moved(tuner, median);
    if (next == tuner->size) {
        rest(tuner, median);
    } else {
        tuner->kept = tuner->size, tuner->kept_nanoseconds = median;
        tuner->size = next, tuner->at_size = 0;
    }
}
