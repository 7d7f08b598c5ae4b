#include "actions.h"

static double read_number(const void *values, PufNumberType type, size_t index) {
    switch (type) {
        case PUF_AS_INT32:
            return ((const int32_t *)values)[index];
        case PUF_AS_INT64:
            return (double)((const int64_t *)values)[index];
        case PUF_AS_FLOAT32:
            return ((const float *)values)[index];
        default:
            return ((const double *)values)[index];
    }
}

// The three common cases are loops that the compiler vectorizes. Each says whether all was well.
static bool copy_int32(int32_t *restrict to, const int32_t *restrict from, int count, int choices) {
    int32_t outside = 0;
    for (int i = 0; i < count; i++) {
        outside |= from[i] | (int32_t)((uint32_t)choices - 1 - (uint32_t)from[i]);
        to[i] = from[i];
    }
    return outside >= 0;
}

static bool copy_int64(int32_t *restrict to, const int64_t *restrict from, int count, int choices) {
    int64_t outside = 0;
    for (int i = 0; i < count; i++) {
        outside |= from[i] | (int64_t)((uint64_t)choices - 1 - (uint64_t)from[i]);
        to[i] = (int32_t)from[i];
    }
    return outside >= 0;
}

static bool clip_float32(float *restrict to, const float *restrict from, int count, float low,
                         float high) {
    int finite = 1;
    for (int i = 0; i < count; i++) {
        finite &= from[i] - from[i] == 0;
        const float raised = from[i] > low ? from[i] : low;
        to[i] = raised < high ? raised : high;
    }
    return finite;
}

static bool stage_common(PufVecBlock *block, const void *values, PufNumberType type,
                         size_t offset) {
    const PufSpec *spec = &block->variant->spec;
    const int rows = block->rows, choices = spec->action_sizes[0];
    if (spec->action_dims != 1 || *block->variant->action_types == PUF_ANGLE) return false;
    if (*block->variant->action_types == PUF_BOX) {
        return type == PUF_AS_FLOAT32 &&
               clip_float32(block->actions, (const float *)values + offset, rows, *spec->action_low,
                            *spec->action_high);
    }
    if (type == PUF_AS_INT32) {
        return copy_int32(block->actions, (const int32_t *)values + offset, rows, choices);
    }
    return type == PUF_AS_INT64 &&
           copy_int64(block->actions, (const int64_t *)values + offset, rows, choices);
}

static bool stage_one(PufVecBlock *block, size_t index, int dim, double value) {
    const PufSpec *spec = &block->variant->spec;
    const PufActionType type = block->variant->action_types[dim];
    if (type != PUF_DISCRETE) {
        const bool legal = isfinite(value);
        const double low = fmax(spec->action_low[dim], -0x1p127);
        const double high = fmin(spec->action_high[dim], 0x1p127);
        if (type == PUF_ANGLE && legal && (value < low || value > high)) {
            value -= (high - low) * floor((value - low) / (high - low));
        }
        ((float *)block->actions)[index] = (float)fmin(fmax(legal ? value : 0, low), high);
        return legal;
    }
    const bool legal = value >= 0 && value < spec->action_sizes[dim] && value == (int32_t)value;
    ((int32_t *)block->actions)[index] = legal ? (int32_t)value : 0;
    return legal;
}

int64_t puf_stage_actions(PufVecBlock *block, const void *values, PufNumberType type,
                          size_t offset) {
    if (stage_common(block, values, type, offset)) return -1;
    int64_t first_illegal = -1;
    size_t index = 0;
    for (int row = 0; row < block->rows; row++) {
        for (int dim = 0; dim < block->variant->spec.action_dims; dim++, index++) {
            const bool legal =
                stage_one(block, index, dim, read_number(values, type, offset + index));
            if (!legal && first_illegal < 0) first_illegal = (int64_t)(offset + index);
        }
    }
    return first_illegal;
}

void puf_ask_expert(PufVecBlock *block, float *actions) {
    const PufSpec *spec = &block->variant->spec;
    for (int row = 0; row < block->rows; row++, actions += spec->action_dims) {
        union {
            int32_t discrete[PUF_MAX_ACTION_DIMS];
            float box[PUF_MAX_ACTION_DIMS];
        } own;
        memset(&own, 0, (size_t)spec->action_dims * sizeof(float));
        if (block->active[row]) {
            block->variant->env->expert(&block->view, row / spec->agents, row % spec->agents,
                                        (PufChoice){own.discrete});
        }
        for (int dim = 0; dim < spec->action_dims; dim++) {
            const bool is_choice = block->variant->action_types[dim] == PUF_DISCRETE;
            const float value = is_choice ? (float)own.discrete[dim] : own.box[dim];
            actions[dim] = block->active[row] ? value : NAN;
        }
    }
}
