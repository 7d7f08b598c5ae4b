#include "variant.h"

#include "spaces.h"

// Far above real use; they keep every product of sizes within its type.
#define MAX_AGENTS (1 << 16)
#define MAX_STATE_BYTES ((uint64_t)1 << 32)
#define MAX_FRAME_SIDE (1 << 14)

static const char *check_sizes(const PufSpec *spec) {
    if (spec->agents < 1 || spec->agents > MAX_AGENTS) return "agents must be 1 to 65,536";
    if (spec->max_steps < 0) return "max_steps is negative";
    if (spec->block_envs < 0) return "block_envs is negative";
    if (spec->frame_rate < 1) return "frame_rate must be positive";
    if (spec->env_bytes > MAX_STATE_BYTES || spec->block_bytes > MAX_STATE_BYTES) {
        return "an env's state must be under 4 GiB";
    }
    if (spec->frame_width < 0 || spec->frame_width > MAX_FRAME_SIDE || spec->frame_height < 0 ||
        spec->frame_height > MAX_FRAME_SIDE) {
        return "a frame's sides must be at most 16,384 pixels";
    }
    return NULL;
}

const char *puf_variant_describe(PufVariant *variant, const PufSetting *settings) {
    PufSpec *spec = &variant->spec;
    *spec = (PufSpec){.agents = 1, .action_dims = 1, .frame_rate = 30, .settings = settings};
    for (int dim = 0; dim < PUF_MAX_ACTION_DIMS; dim++) {
        spec->action_low[dim] = -1;
        spec->action_high[dim] = 1;
    }
    const char *error = variant->env->describe(variant->config, spec);
    if (!error) error = check_sizes(spec);
    if (!error) error = puf_measure_obs(variant);
    if (!error) error = puf_measure_actions(variant);
    variant->max_steps = spec->max_steps ? spec->max_steps : INT32_MAX;
    variant->metric_count = 0;
    while (variant->metric_count < PUF_MAX_METRICS && spec->metrics[variant->metric_count]) {
        variant->metric_count++;
    }
    return error;
}

void puf_variant_describe_obs(const PufVariant *variant, PufObsInfo *infos) {
    for (const PufObsRun *run = variant->runs; run < variant->runs + variant->run_count; run++) {
        const bool bytes = run->type == PUF_UINT8;
        for (int i = run->first; i < run->first + run->size; i++) {
            infos[i] = (PufObsInfo){bytes ? 0 : -INFINITY, bytes ? 255 : INFINITY, 0, 1};
            if (variant->env->describe_obs)
                variant->env->describe_obs(variant->config, i, &infos[i]);
        }
    }
}
