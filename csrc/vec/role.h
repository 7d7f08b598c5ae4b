// What one policy has of a block's rows. See puffer/envs/vector/roles.py.
#ifndef PUFFER_VEC_ROLE_H
#define PUFFER_VEC_ROLE_H

#include <stdint.h>
#include <string.h>

// Some bytes of an observation.
typedef struct {
    int32_t in_row, in_own, size;
} PufPiece;

typedef struct {
    int32_t agents, piece_count;  // agents: of one env
    const int32_t *rows;          // [envs][agents] in a block
    const PufPiece *pieces;
    const int32_t *choices;  // [actor.mask_bytes] in a row's mask
    const int32_t *dims;     // [actor.dims] in a row's action
} PufRole;

static inline void puf_copy_pieces(const PufRole *role, const char *row, char *own) {
    for (const PufPiece *piece = role->pieces; piece < role->pieces + role->piece_count; piece++) {
        memcpy(own + piece->in_own, row + piece->in_row, (size_t)piece->size);
    }
}

#endif
