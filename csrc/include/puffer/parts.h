// Named parts of an observation or an action, and the teams that use them, for PufSpec.
#ifndef PUFFER_PARTS_H
#define PUFFER_PARTS_H

#include "abi.h"

static inline PufObsPart puf_floats(const char *name, int32_t count) {
    const PufObsPart part = {name, PUF_FLOAT32, {count, 0, 0, 0}, false};
    return part;
}

static inline PufObsPart puf_bytes(const char *name, int32_t count) {
    const PufObsPart part = {name, PUF_UINT8, {count, 0, 0, 0}, false};
    return part;
}

// Of bytes.
static inline PufObsPart puf_picture(const char *name, int32_t height, int32_t width,
                                     int32_t channels) {
    const PufObsPart part = {name, PUF_UINT8, {height, width, channels, 0}, false};
    return part;
}

// Up to `slots` things in no order, each a row of floats. A row of zeros is an empty slot.
static inline PufObsPart puf_set(const char *name, int32_t slots, int32_t fields) {
    const PufObsPart part = {name, PUF_FLOAT32, {slots, fields, 0, 0}, true};
    return part;
}

static inline PufActionPart puf_choice(const char *name, int32_t choices) {
    const PufActionPart part = {name, PUF_DISCRETE, choices, 0, 0, NULL, 0, 0};
    return part;
}

// A choice among the `rows` slots of a set, or cells of a grid, line by line. `among` names that
// part, or is NULL if the observation has no parts. The choice row * each + j does the j-th thing
// with that row, and `others` further choices follow them all.
static inline PufActionPart puf_picks(const char *name, const char *among, int32_t rows,
                                      int32_t each, int32_t others) {
    const PufActionPart part = {name, PUF_DISCRETE, others, 0, 0, among ? among : "", rows, each};
    return part;
}

// A slot of a set, or a cell of a grid of two axes. More axes do not tell which has the channels.
static inline PufActionPart puf_pick(const char *name, const char *among) {
    return puf_picks(name, among, 0, 1, 0);
}

static inline PufActionPart puf_box(const char *name, int32_t dims, float low, float high) {
    const PufActionPart part = {name, PUF_BOX, dims, low, high, NULL, 0, 0};
    return part;
}

// In radians, from -pi to pi.
static inline PufActionPart puf_angle(const char *name) {
    const PufActionPart part = {name, PUF_ANGLE, 1, -3.14159265f, 3.14159265f, NULL, 0, 0};
    return part;
}

static inline PufTeamSpec puf_team(const char *name, const char *obs, const char *actions) {
    const PufTeamSpec team = {name, obs, actions};
    return team;
}

#endif
