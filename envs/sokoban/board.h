// The board, its rules, and the stored form of a level.
#ifndef SOKOBAN_BOARD_H
#define SOKOBAN_BOARD_H

#include <puffer/env.h>

enum { MAX_SIDE = 64, MAX_CELLS = MAX_SIDE * MAX_SIDE };
enum { UP, DOWN, LEFT, RIGHT, DIRECTIONS };
enum { CHUNK = 16 };  // bytes of padding after a board, which observing may read

// A cell's flags. FLOOR is the player's room, boxes aside. It never touches the edge of the grid,
// so its neighbours need no bounds check.
enum { FLOOR = 1, BOX = 2, GOAL = 4, WALL = 8 };

// Bytes only, so it needs no alignment.
typedef struct {
    uint8_t width, height, player_x, player_y;
    uint8_t cells[];  // [height][width]
} Level;

typedef struct {
    int32_t side;
    int32_t width, height;  // of the level, which lies in the top-left corner
    int32_t player;         // a cell
    int32_t loose_boxes;    // those off a goal
    int32_t facing, moves;  // for the picture only
    uint8_t cells[];        // [side][side], then CHUNK bytes
} Board;

static inline int stride_of(const Board *board, int direction) {
    const int strides[DIRECTIONS] = {-board->side, board->side, -1, 1};
    return strides[direction];
}

static inline bool is_free(uint8_t cell) { return (cell & (FLOOR | BOX)) == FLOOR; }

static inline bool is_loose_box(uint8_t cell) { return (cell & (BOX | GOAL)) == BOX; }

static inline void clear_board(Board *board, int side, int width, int height) {
    *board = (Board){.side = side, .width = width, .height = height, .facing = DOWN};
    memset(board->cells, 0, (size_t)(side * side));
}

static inline void load_level(Board *board, int side, const Level *level) {
    clear_board(board, side, level->width, level->height);
    board->player = level->player_y * side + level->player_x;
    for (int y = 0; y < level->height; y++) {
        for (int x = 0; x < level->width; x++) {
            const uint8_t cell = level->cells[y * level->width + x];
            board->cells[y * side + x] = cell;
            board->loose_boxes += is_loose_box(cell);
        }
    }
}

static inline void move_box(Board *board, int from, int to) {
    board->cells[from] &= (uint8_t)~BOX;
    board->cells[to] |= BOX;
    board->loose_boxes += !!(board->cells[from] & GOAL) - !!(board->cells[to] & GOAL);
}

static inline void move_player(Board *board, int direction) {
    const int stride = stride_of(board, direction), next = board->player + stride;
    board->facing = direction;
    board->moves++;
    if (!(board->cells[next] & FLOOR)) return;
    if (board->cells[next] & BOX) {
        if (!is_free(board->cells[next + stride])) return;
        move_box(board, next, next + stride);
    }
    board->player = next;
}

#endif
