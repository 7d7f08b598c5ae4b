// The observation: [PLANES][side][side] of 0 or 1. A plane is the board rolled so that one cell is
// at (side / 2, side / 2). What leaves by one edge comes in at the other, so every cell shows.
#ifndef SOKOBAN_OBSERVE_H
#define SOKOBAN_OBSERVE_H

#include <stdlib.h>

#include "board.h"

// The first three are centred on the player, and hold the whole state. The others are centred on
// the nearest loose box, so that a network need not learn each push anew for every place that the
// player may see it from. All that is outside the room counts as wall.
enum { WALLS, BOXES, GOALS, WALLS_FROM_BOX, GOALS_FROM_BOX, PLANES };

// By rows plus columns, the first in reading order on a tie; the player's cell if there is none.
static int nearest_loose_box(const Board *board) {
    const int side = board->side, x = board->player % side, y = board->player / side;
    const uint8_t *cells = board->cells, *end = cells + side * side, *box = cells;
    int nearest = board->player, least = 2 * side;
    for (int left = board->loose_boxes; left > 0; left--, box++) {
        box = memchr(box, FLOOR | BOX, (size_t)(end - box));
        const int cell = (int)(box - cells), distance = abs(cell % side - x) + abs(cell / side - y);
        if (distance < least) least = distance, nearest = cell;
    }
    return nearest;
}

// Copies at least a chunk, which is far quicker than an exact length so short. The excess may come
// from the board's padding, and lands where the next copy goes or in the view's own padding.
static inline void copy_padded(uint8_t *to, const uint8_t *from, int count) {
    memcpy(to, from, CHUNK);
    if (count > CHUNK) memcpy(to + CHUNK, from + CHUNK, (size_t)count - CHUNK);
}

static void centre_on(const Board *board, int cell, uint8_t view[MAX_CELLS + CHUNK]) {
    const int side = board->side, shift = side - side / 2, left = (cell + shift) % side;
    int y = (cell / side + shift) % side;
    for (int row = 0; row < side; row++, y = y + 1 < side ? y + 1 : 0) {
        copy_padded(view + row * side, board->cells + y * side + left, side - left);
        copy_padded(view + row * side + side - left, board->cells + y * side, left);
    }
}

// 1 where a cell's `flag` is as `wanted`. The last chunk overlaps the one before, to end in place.
static inline void write_plane(uint8_t *plane, const uint8_t *view, int cells, uint8_t flag,
                               uint8_t wanted) {
    typedef uint8_t Chunk __attribute__((vector_size(CHUNK), aligned(1), may_alias));
    for (int done = 0; done < cells; done += CHUNK) {
        const int at = done < cells - CHUNK ? done : cells - CHUNK;
        *(Chunk *)(plane + at) = (Chunk)((*(const Chunk *)(view + at) & flag) == wanted) & 1;
    }
}

// For a board of at least CHUNK cells.
static void write_planes(const Board *board, uint8_t *obs) {
    const int cells = board->side * board->side;
    uint8_t from_player[MAX_CELLS + CHUNK], from_box[MAX_CELLS + CHUNK];
    centre_on(board, board->player, from_player);
    centre_on(board, nearest_loose_box(board), from_box);
    write_plane(obs + WALLS * cells, from_player, cells, FLOOR, 0);
    write_plane(obs + BOXES * cells, from_player, cells, BOX, BOX);
    write_plane(obs + GOALS * cells, from_player, cells, GOAL, GOAL);
    write_plane(obs + WALLS_FROM_BOX * cells, from_box, cells, FLOOR, 0);
    write_plane(obs + GOALS_FROM_BOX * cells, from_box, cells, GOAL, GOAL);
}

#endif
