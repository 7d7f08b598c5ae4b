#include "spaces.h"

#include <math.h>
#include <string.h>

// Far above real use; they keep every product of sizes within its type.
#define MAX_OBS_SIZE (1 << 24)
#define MAX_CHOICES (1 << 16)

static const char *add_obs_part(PufVariant *variant, const PufObsPart *part) {
    if (part->type != PUF_FLOAT32 && part->type != PUF_UINT8) return "unknown obs_type";
    int64_t size = 1;
    int rank = 0;
    for (int axis = 0; axis < PUF_MAX_OBS_RANK; axis++) {
        if (!part->shape[axis]) continue;
        if (rank++ < axis) return "an observation's shape has a 0 before its end";
        size *= part->shape[axis];
        if (size < 1 || size + variant->obs_size > MAX_OBS_SIZE) {
            return "an observation must have 1 to 2^24 elements";
        }
    }
    if (!rank)
        return part->name ? "each of obs_parts needs a shape" : "describe must set obs_shape";
    if (part->is_set && rank != 2) return "a set's shape must be its slots and its fields";
    const int32_t unit = part->type == PUF_FLOAT32 ? sizeof(float) : 1;
    const int32_t offset = (variant->obs_bytes + unit - 1) / unit * unit;
    variant->runs[variant->run_count++] =
        (PufObsRun){part->type, offset, variant->obs_size, (int32_t)size};
    variant->obs_size += (int32_t)size;
    variant->obs_bytes = offset + unit * (int32_t)size;
    return NULL;
}

const char *puf_measure_obs(PufVariant *variant) {
    const PufSpec *spec = &variant->spec;
    variant->obs_size = variant->obs_bytes = variant->run_count = 0;
    bool has_floats = false;
    for (int i = 0; i < PUF_MAX_OBS_PARTS; i++) {
        const PufObsPart *part = &spec->obs_parts[i];
        if (!part->name && !part->shape[0]) continue;
        variant->faulty_part = part->name;
        if (!part->name) return "each of obs_parts needs a name";
        if (i > variant->run_count) return "obs_parts has a gap before it";
        const char *error = add_obs_part(variant, part);
        if (error) return error;
        has_floats |= part->type == PUF_FLOAT32;
    }
    variant->faulty_part = NULL;
    if (!variant->run_count) {
        PufObsPart whole = {.type = spec->obs_type};
        memcpy(whole.shape, spec->obs_shape, sizeof whole.shape);
        return add_obs_part(variant, &whole);
    }
    if (has_floats) variant->obs_bytes += -variant->obs_bytes & 3;
    const bool is_whole_too = spec->obs_shape[0] || spec->obs_type != PUF_FLOAT32;
    return is_whole_too ? "with obs_parts, describe must leave obs_shape and obs_type alone" : NULL;
}

static bool has_bounds(const PufSpec *spec, int dim) {
    return spec->action_low[dim] != -1 || spec->action_high[dim] != 1;
}

// An env may set the fields of both types, and choose by a parameter. But sizes for only some of a
// box's dimensions, or bounds in place of a size, show that its author meant to mix them.
static const char *take_whole_action(PufVariant *variant) {
    const PufSpec *spec = &variant->spec;
    if (spec->action_dims < 1 || spec->action_dims > PUF_MAX_ACTION_DIMS) {
        return "action_dims must be 1 to 64";
    }
    if (spec->action_type == PUF_ANGLE) return "an angle must be one of action_parts";
    for (int dim = 0; dim < PUF_MAX_ACTION_DIMS; dim++) {
        variant->action_types[dim] = spec->action_type;
        const bool is_box = spec->action_type == PUF_BOX, has_size = spec->action_sizes[dim] > 1;
        if (dim >= spec->action_dims) {
            if (is_box ? !has_bounds(spec, dim) : !has_size) continue;
            return "action_sizes, action_low or action_high has more entries than action_dims";
        }
        if (is_box ? has_size != (spec->action_sizes[0] > 1)
                   : !spec->action_sizes[dim] && has_bounds(spec, dim)) {
            return "its action has sizes for some dimensions and not for others: to mix choices "
                   "and boxes, set action_parts; for boxes alone, set action_type = PUF_BOX";
        }
    }
    return NULL;
}

static const char *check_dimension(PufActionPart part) {
    switch (part.type) {
        case PUF_DISCRETE:
            if (part.size >= 1 && part.size <= MAX_CHOICES) return NULL;
            return part.name ? "a choice must be among 1 to 65,536"
                             : "each of action_sizes must be 1 to 65,536";
        case PUF_BOX:
            if (part.low <= part.high) return NULL;
            return part.name ? "its low bound is above its high one"
                             : "action_low is above action_high";
        case PUF_ANGLE:
            return part.low < part.high && isfinite(part.high - part.low)
                       ? NULL
                       : "an angle's bounds must be one turn";
    }
    return "unknown action_type";
}

// Adds to a pick's size the entries of its rows or cells.
static const char *count_picks(PufVariant *variant, PufActionPart *pick) {
    const PufSpec *spec = &variant->spec;
    const PufObsPart *part = spec->obs_parts, *end = part + PUF_MAX_OBS_PARTS;
    while (part < end && part->name && strcmp(part->name, pick->among)) part++;
    const bool is_whole = !spec->obs_parts->name && !*pick->among;
    if (!is_whole && (part == end || !part->name)) {
        return "a pick must name one of obs_parts, or NULL where the observation has none";
    }
    const int32_t *shape = is_whole ? spec->obs_shape : part->shape;
    if (!shape[1]) return "a pick needs a set, or a grid of two to four axes";
    const int32_t *sides = shape + (shape[3] > 0);  // a first of four axes stacks frames
    const int32_t if_last = sides[0] * (part->is_set ? 1 : sides[1]),
                  if_first = sides[1] * sides[2];
    const int32_t rows = pick->rows || sides[2] ? pick->rows : if_last;
    if (rows < 1 || (rows != if_last && rows != if_first)) {
        variant->faulty_shape = shape, variant->faulty_rows = rows;
        variant->fitting_rows[0] = if_last, variant->fitting_rows[1] = if_first;
        return !rows ? "a grid's channels may come first or last, so its pick must give its "
                       "number of cells, as in puf_picks(name, part, height * width, 1, 0)"
                     : "a pick's rows must be all of a set's slots, or of a grid's cells";
    }
    if (pick->type != PUF_DISCRETE || pick->each < 1 || pick->size < 0) {
        return "a pick needs at least 1 choice for each row or cell, and 0 or more others";
    }
    const int64_t size = (int64_t)rows * pick->each + pick->size;
    pick->size = size > MAX_CHOICES ? 0 : (int32_t)size;  // which is refused as any choice is
    return NULL;
}

// Fills in the spec's fields for each dimension.
static const char *take_action_parts(PufVariant *variant) {
    PufSpec *spec = &variant->spec;
    bool is_whole_too = spec->action_dims != 1 || spec->action_type != PUF_DISCRETE;
    for (int dim = 0; dim < PUF_MAX_ACTION_DIMS; dim++) {
        is_whole_too |= spec->action_sizes[dim] || has_bounds(spec, dim);
    }
    if (is_whole_too) return "with action_parts, describe must leave the other action fields alone";
    spec->action_dims = 0;
    for (int i = 0; i < PUF_MAX_ACTION_DIMS && spec->action_parts[i].name; i++) {
        PufActionPart part = spec->action_parts[i];
        const int32_t dims = part.type == PUF_DISCRETE ? 1 : part.size;
        const char *error = part.among ? count_picks(variant, &part) : NULL;
        if (!error) error = check_dimension(part);
        variant->faulty_part = part.name;
        if (error) return error;
        if (dims < 1 || dims > PUF_MAX_ACTION_DIMS - spec->action_dims) {
            return "each of action_parts needs a dimension, and all may have 64";
        }
        for (int n = 0; n < dims; n++) {
            const int dim = spec->action_dims++;
            variant->action_types[dim] = part.type;
            spec->action_sizes[dim] = part.type == PUF_DISCRETE ? part.size : 0;
            spec->action_low[dim] = part.low, spec->action_high[dim] = part.high;
        }
    }
    variant->faulty_part = NULL;
    return NULL;
}

const char *puf_measure_actions(PufVariant *variant) {
    const PufSpec *spec = &variant->spec;
    for (int i = 0; i < PUF_MAX_ACTION_DIMS; i++) {
        const PufActionPart *part = &spec->action_parts[i];
        if (part->name ? i && !part[-1].name : part->size) {
            return "action_parts has a gap, or lacks a name";
        }
    }
    const char *error =
        spec->action_parts->name ? take_action_parts(variant) : take_whole_action(variant);
    int32_t choices = 0;
    for (int dim = 0; !error && dim < spec->action_dims; dim++) {
        error = check_dimension((PufActionPart){.type = variant->action_types[dim],
                                                .size = spec->action_sizes[dim],
                                                .low = spec->action_low[dim],
                                                .high = spec->action_high[dim]});
        if (!error && variant->action_types[dim] == PUF_DISCRETE)
            choices += spec->action_sizes[dim];
    }
    const bool masked = variant->env->flags & PUF_MASKS;
    variant->mask_bytes = masked ? choices : 0;
    return !error && masked && !choices ? "box actions cannot be masked" : error;
}
