// Levels from a random stream. Boxes start on their goals and are pulled away, so pushing them back
// in the opposite order always solves the level.
#ifndef SOKOBAN_GENERATE_H
#define SOKOBAN_GENERATE_H

#include "board.h"

enum {
    MIN_SIDE = 5,  // a push takes three cells in a line, and a wall at each end
    MAX_WALL_LENGTH = 3,
    MAX_LEGS = 4,  // straight pulls of one box
    ATTEMPTS = 64,
};

// Where the player can walk without moving a box.
typedef struct {
    int count;
    uint16_t cells[MAX_CELLS];  // [count]
    bool contains[MAX_CELLS];   // [side][side]
} Reach;

static inline int most_boxes(int side) { return (side - 2) * (side - 2) / 4; }

static void find_reach(const Board *board, Reach *reach) {
    memset(reach->contains, 0, (size_t)(board->side * board->side));
    reach->cells[0] = (uint16_t)board->player;
    reach->contains[board->player] = true;
    int count = 1;
    for (int visited = 0; visited < count; visited++) {
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            // Without a branch, which random walls would make unpredictable.
            const int next = reach->cells[visited] + stride_of(board, direction);
            const bool is_new = is_free(board->cells[next]) & !reach->contains[next];
            reach->contains[next] |= is_new;
            reach->cells[count] = (uint16_t)next;
            count += is_new;
        }
    }
    reach->count = count;
}

static void build_empty_room(Board *board, int side) {
    clear_board(board, side, side, side);
    memset(board->cells, WALL, (size_t)(side * side));
    for (int y = 1; y < side - 1; y++) memset(board->cells + y * side + 1, FLOOR, (size_t)side - 2);
}

static int random_inner_cell(const Board *board, PufRng *rng) {
    const int y = 1 + puf_rng_below(rng, board->side - 2);
    return y * board->side + 1 + puf_rng_below(rng, board->side - 2);
}

// Short straight walls, over about a tenth to a quarter of the room.
static void scatter_walls(Board *board, PufRng *rng) {
    const int area = (board->side - 2) * (board->side - 2);
    for (int walls = area / 16 + puf_rng_below(rng, area / 12 + 2); walls > 0; walls--) {
        const int stride = stride_of(board, puf_rng_below(rng, DIRECTIONS));
        int cell = random_inner_cell(board, rng), length = 1 + puf_rng_below(rng, MAX_WALL_LENGTH);
        for (; length > 0 && board->cells[cell] == FLOOR; length--, cell += stride) {
            board->cells[cell] = WALL;
        }
    }
}

// Leaves the room's cells in `room`, the player's first.
static void build_room(Board *board, int side, PufRng *rng, Reach *room) {
    build_empty_room(board, side);
    scatter_walls(board, rng);
    board->player = random_inner_cell(board, rng);
    find_reach(board, room);
    for (int cell = 0; cell < side * side; cell++) {
        board->cells[cell] = room->contains[cell] ? FLOOR : WALL;
    }
}

// Shuffles the goals into room->cells[1..boxes].
static void place_solved_boxes(Board *board, int boxes, PufRng *rng, Reach *room) {
    for (int box = 1; box <= boxes; box++) {
        const int chosen = box + puf_rng_below(rng, room->count - box);
        const uint16_t goal = room->cells[chosen];
        room->cells[chosen] = room->cells[box];
        room->cells[box] = goal;
        board->cells[goal] |= BOX | GOAL;
    }
}

// Gives a stride along which the box can be pulled, other than `barred`; or 0.
static int choose_pull(const Board *board, int box, int barred, PufRng *rng) {
    Reach reach;
    find_reach(board, &reach);
    int strides[DIRECTIONS], count = 0;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        const int stride = stride_of(board, direction);
        if (stride == barred || !reach.contains[box + stride]) continue;
        if (is_free(board->cells[box + 2 * stride])) strides[count++] = stride;
    }
    return count ? strides[puf_rng_below(rng, count)] : 0;
}

static void pull_box_away(Board *board, int box, PufRng *rng) {
    int stride = 0;
    for (int legs = 1 + puf_rng_below(rng, MAX_LEGS); legs > 0; legs--) {
        stride = choose_pull(board, box, -stride, rng);
        if (!stride) return;
        int length = 1 + puf_rng_below(rng, board->side / 2);
        for (; length > 0 && is_free(board->cells[box + 2 * stride]); length--, box += stride) {
            move_box(board, box, box + stride);
        }
        board->player = box + stride;
    }
}

// May leave any number of the boxes on goals, or place none.
static void attempt_level(Board *board, int side, int boxes, PufRng *rng) {
    Reach reach;
    build_room(board, side, rng, &reach);
    if (reach.count < 2 * most_boxes(side)) return;
    place_solved_boxes(board, boxes, rng, &reach);
    for (int box = 1; box <= boxes; box++) pull_box_away(board, reach.cells[box], rng);
    find_reach(board, &reach);
    board->player = reach.cells[puf_rng_below(rng, reach.count)];
}

// One push from solved, along the top row.
static void build_last_resort(Board *board, int side, int boxes) {
    build_empty_room(board, side);
    board->player = side + 1;
    board->cells[side + 2] |= BOX;
    board->cells[side + 3] |= GOAL;
    board->loose_boxes = 1;
    for (int box = 0; box < boxes - 1; box++) {
        board->cells[(2 + box / (side - 2)) * side + 1 + box % (side - 2)] |= BOX | GOAL;
    }
}

// For side >= MIN_SIDE and 1 <= boxes <= most_boxes(side). It asks for every box off its goal at
// first, and for fewer as attempts fail, but never for none.
static void generate_level(Board *board, int side, int boxes, PufRng *rng) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        attempt_level(board, side, boxes, rng);
        if (board->loose_boxes >= boxes - boxes * attempt / ATTEMPTS) return;
    }
    build_last_resort(board, side, boxes);
}

#endif
