// Configuring an env.
#ifndef PUFFER_VARIANT_H
#define PUFFER_VARIANT_H

#include "levels.h"

// Where one part lies in an observation.
typedef struct {
    PufObsType type;
    int32_t offset;       // in bytes
    int32_t first, size;  // in elements
} PufObsRun;

// An env with one choice of parameters. Constant while any block uses it.
typedef struct {
    const PufEnv *env;
    void *config;
    PufSpec spec;
    int32_t max_steps;
    PufLevels levels;  // borrowed; an episode that is given no level draws one of these
    // Set by puf_variant_describe.
    int32_t obs_size, obs_bytes, mask_bytes, metric_count, run_count;
    PufObsRun runs[PUF_MAX_OBS_PARTS];
    PufActionType action_types[PUF_MAX_ACTION_DIMS];
    const char *faulty_part;               // the name of the one that its reason is about, or NULL
    const int32_t *faulty_shape;           // of what a faulty pick is among, or NULL
    int32_t faulty_rows, fitting_rows[2];  // with that: its count, and those that fit; 0 is none
} PufVariant;

// Has the env describe `variant->config`, and checks what it says. Gives NULL or a reason.
const char *puf_variant_describe(PufVariant *variant, const PufSetting *settings);
// Fills infos[obs_size].
void puf_variant_describe_obs(const PufVariant *variant, PufObsInfo *infos);

#endif
