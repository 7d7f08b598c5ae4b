// The board as a picture, under a strip with the moves made and the boxes left to place.
#ifndef SOKOBAN_PICTURE_H
#define SOKOBAN_PICTURE_H

#include "board.h"

enum { BOARD_PIXELS = 384, MARGIN = 16, STRIP = 32 };
enum { FRAME_WIDTH = BOARD_PIXELS + 2 * MARGIN, FRAME_HEIGHT = FRAME_WIDTH + STRIP };

typedef struct {
    float x, y, size;  // the centre and the side, px
} Tile;

// `share` and `rounding` are fractions of the tile.
static void draw_square(PufFrame frame, Tile tile, float share, float rounding, PufColor color) {
    const float size = share * tile.size;
    puf_draw_box(frame, tile.x - size / 2, tile.y - size / 2, size, size, rounding * tile.size,
                 color);
}

static void draw_crate(PufFrame frame, Tile tile, PufColor color) {
    const float arm = .22f * tile.size, thickness = .09f * tile.size;
    draw_square(frame, tile, .8f, .12f, color);
    draw_square(frame, tile, .56f, .04f, PUF_PANEL);
    puf_draw_line(frame, tile.x - arm, tile.y - arm, tile.x + arm, tile.y + arm, thickness, color);
    puf_draw_line(frame, tile.x - arm, tile.y + arm, tile.x + arm, tile.y - arm, thickness, color);
}

static void draw_cell(PufFrame frame, Tile tile, uint8_t cell) {
    if (cell & WALL) draw_square(frame, tile, .95f, .12f, PUF_GREY);
    if (cell & FLOOR) draw_square(frame, tile, .95f, .08f, PUF_PANEL);
    if (cell & BOX) {
        draw_crate(frame, tile, cell & GOAL ? PUF_GREEN : PUF_ORANGE);
    } else if (cell & GOAL) {
        draw_square(frame, tile, .86f, .16f, PUF_GREEN);
        draw_square(frame, tile, .76f, .11f, PUF_PANEL);
        puf_draw_disc(frame, tile.x, tile.y, .12f * tile.size, PUF_GREEN);
    }
}

static void draw_player(PufFrame frame, Tile tile, int facing) {
    const float dx = (float)((facing == RIGHT) - (facing == LEFT)) * tile.size;
    const float dy = (float)((facing == DOWN) - (facing == UP)) * tile.size;
    puf_draw_disc(frame, tile.x, tile.y, .35f * tile.size, PUF_CYAN);
    for (int eye = -1; eye <= 1; eye += 2) {
        const float x = tile.x + .13f * (dx + (float)eye * dy);
        const float y = tile.y + .13f * (dy + (float)eye * dx);
        puf_draw_disc(frame, x, y, .105f * tile.size, PUF_WHITE);
        puf_draw_disc(frame, x + .035f * dx, y + .035f * dy, .055f * tile.size, PUF_BACKGROUND);
    }
}

static void draw_strip(PufFrame frame, const Board *board) {
    const float y = (MARGIN + STRIP) / 2.f, left = MARGIN + 14, right = FRAME_WIDTH - MARGIN - 84;
    draw_player(frame, (Tile){left, y, 28}, RIGHT);
    puf_draw_number(frame, left + 48, y, 18, (uint32_t)board->moves, PUF_WHITE);
    draw_crate(frame, (Tile){right, y, 28}, board->loose_boxes ? PUF_ORANGE : PUF_GREEN);
    puf_draw_number(frame, right + 48, y, 18, (uint32_t)board->loose_boxes, PUF_WHITE);
}

// The level fills the frame, however small a part of the board it takes.
static Tile tile_at(const Board *board, int x, int y) {
    const int extent = board->width > board->height ? board->width : board->height;
    const float size = (float)(BOARD_PIXELS / extent);
    const float left = (FRAME_WIDTH - size * (float)(board->width - 1)) / 2;
    const float top = STRIP + (FRAME_WIDTH - size * (float)(board->height - 1)) / 2;
    return (Tile){left + size * (float)x, top + size * (float)y, size};
}

static void draw_board(PufFrame frame, const Board *board) {
    puf_draw_fill(frame, PUF_BACKGROUND);
    draw_strip(frame, board);
    for (int y = 0; y < board->height; y++) {
        for (int x = 0; x < board->width; x++) {
            const Tile tile = tile_at(board, x, y);
            const int cell = y * board->side + x;
            draw_cell(frame, tile, board->cells[cell]);
            if (cell == board->player) draw_player(frame, tile, board->facing);
        }
    }
}

#endif
