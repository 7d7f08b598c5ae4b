// A series of SAC's updates, as one parallel region. Every random number is given, and every sum
// over rows is cut by the sizes alone, so results never depend on the number of threads.
#ifndef PUFFER_SAC_SAC_H
#define PUFFER_SAC_SAC_H

#include "descent/descent.h"

// One update's transitions. A record holds two of the critic's observations, each an observation
// of the env and then an action. The second's action is scratch, and so in the end is the first's.
typedef struct PufSacBatch {
    const PufNetwork *actor, *critic;  // their obs_bytes is a record's
    const float *actor_weights, *critic_weights, *critic_transposed, *target_weights;
    char *obs, *next_obs;              // in the first record
    size_t action_offset;              // in bytes, from either
    const float *rewards, *discounts;  // [rows]
    const float *noise;                // [2][rows][dims] for the next actions, and the new ones
    size_t rows;                       // whole strips
    float temperature, anchor;
    float *targets;  // [rows] of the critics
    float *gains;    // [rows][dims] the lesser critic's slope in a new action, and the anchor's
    // The actor's tiles end with room for asking the critics. These are places among their floats.
    size_t slopes_at;  // [tile_rows][the critic's obs_size]
    size_t workspace_at;
} PufSacBatch;

typedef struct {
    PufDescent actor, critic;  // but for their terms and minibatches; `step` is the first
    float *target_weights;     // the critic's, trailing it
    float tau;
    float anchor;        // the cost of half the squared distance from the action that was taken
    int actor_interval;  // it steps when the critic's step is a multiple of this; with 0, never
    int updates, rows, batch_size;  // of those rows, in each update
    char *records;                  // [updates][rows][record_bytes]
    size_t record_bytes, next_offset, action_offset;
    const float *rewards, *discounts, *noise;  // [updates] of each, as PufSacBatch has them
    // The temperature's logarithm moves by the rate times the entropy's lack in each dimension.
    double log_temperature, temperature_rate, target_entropy;
} PufSac;

typedef struct {
    int updates;  // fewer than were asked if a gradient was not finite
    int actor_updates;
    double log_temperature;
    double error, estimate, entropy;  // each update's mean, summed
} PufSacResult;

// Gives false when out of memory.
bool puf_update_sac(const PufSac *sac, PufSacResult *result);

#endif
