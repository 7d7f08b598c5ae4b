// A series of SAC's updates, as one parallel region. Every random number is given, and every sum
// over rows is cut by the sizes alone, so results never depend on the number of threads.
#ifndef PUFFER_SAC_SAC_H
#define PUFFER_SAC_SAC_H

#include "descent/descent.h"

// A record holds two of the critics' observations, each an observation of the env and then an
// action, all in floats. The second's boxes are scratch, and so in the end are the first's.
// Each twin has an output for each of the actor's logits, and then one that they all share.
typedef struct {
    PufDescent actor, critics;  // but for their terms and minibatches; `step` is the first
    PufLoss cost, error;        // of each, but for their arrays and numbers
    PufLoss imitation;          // the actor's too, if it has arrays: [updates][rows][...]
    float anchor;        // the cost of half the squared distance from the action that was taken
    int actor_interval;  // it steps when the critics' step is a multiple of this
    int updates, rows, batch_size;  // of those rows, which are whole strips, in each update
    char *records;                  // [updates][rows][record_bytes]
    size_t record_bytes, next_offset, action_offset;  // the last is from either observation
    const float *rewards, *discounts;                 // [updates][rows]
    const float *noise;    // [updates][2][rows][dims] for the next actions, and for new ones
    const uint8_t *masks;  // [2][updates][rows][mask_bytes] the next, and the first's
    // The boxes have a temperature, and then the choices. Its logarithm moves by the rate times
    // the entropy's lack in each of their dimensions.
    double log_temperatures[2], temperature_rate;
    double box_entropy, choice_share;  // the target: of all the boxes; and of a uniform choice's
} PufSac;

typedef struct {
    int updates;  // fewer than were asked if a gradient was not finite
    int actor_updates;
    double log_temperatures[2];
    double error, estimate, entropy, imitation;  // each update's mean, summed
} PufSacResult;

// Gives false when out of memory.
bool puf_update_sac(const PufSac *sac, PufSacResult *result);

#endif
