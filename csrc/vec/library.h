// Loading an env's shared object, and configuring the env.
#ifndef PUFFER_LIBRARY_H
#define PUFFER_LIBRARY_H

#include "levels.h"

// Copies the descriptor into `env`; fields that the object predates stay zero. Gives NULL, or a
// reason that is valid until this thread's next call. The object is never unloaded.
const char *puf_library_load(const char *path, PufEnv *env);

// An env with one choice of parameters. Constant while any block uses it.
typedef struct {
    const PufEnv *env;
    void *config;
    PufSpec spec;
    int32_t max_steps;
    PufLevels levels;  // borrowed; an episode that is given no level draws one of these
    // Set by puf_variant_describe.
    int32_t obs_size, obs_bytes, mask_bytes, metric_count;
} PufVariant;

// Has the env describe `variant->config`, and checks what it says. Gives NULL or a reason.
const char *puf_variant_describe(PufVariant *variant, const PufSetting *settings);
// Fills infos[obs_size].
void puf_variant_describe_obs(const PufVariant *variant, PufObsInfo *infos);

#endif
