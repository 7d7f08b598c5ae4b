// Reads levels from XSB text. Neighbouring lines of rows make a block. A block is a level, or is
// refused, unless it is too slight to be anything but an ornament.
#ifndef SOKOBAN_XSB_H
#define SOKOBAN_XSB_H

#include <limits.h>

#include "board.h"
#include "xsb_line.h"

enum { MIN_ROWS = 3 };

static const char STRAY_CHARACTER[] =
    "damaged row: expected only # @ + $ * . and floor (space, - or _), run lengths and |";
static const char TOO_LARGE[] = "the level is larger than 64 x 64";

typedef struct {
    const char *message;  // NULL: all is well
    int64_t line;
} Fault;

typedef struct {
    int64_t first_line, lines;
    bool has_wall, has_player, has_loose_box, has_bar;
    Fault fault;  // the first

    // The columns in use, as the file counts them. The grid wraps columns around, so a level fits
    // wherever it is indented to.
    int left, right, height;
    int players, boxes, goals, player_x, player_y;
    uint8_t grid[MAX_SIDE][MAX_SIDE];  // [height] rows are valid
} Block;

static void advance(PufLevelReader *reader, const Line *line) {
    reader->text = line->next;
    reader->line++;
}

// ---- From lines to a grid

// Gives NULL, or why the run cannot be placed.
static inline const char *place_run(Block *block, int x, int y, int count, uint8_t symbol) {
    if (x < block->left) block->left = x;
    if (x + count > block->right) block->right = x + count;
    if (y >= MAX_SIDE || block->right - block->left > MAX_SIDE) return TOO_LARGE;
    for (; block->height <= y; block->height++) {
        memset(block->grid[block->height], 0, MAX_SIDE);
    }
    for (int i = x; i < x + count; i++) block->grid[y][i % MAX_SIDE] = symbol & (WALL | BOX | GOAL);
    block->boxes += symbol & BOX ? count : 0;
    block->goals += symbol & GOAL ? count : 0;
    if (!(symbol & PLAYER)) return NULL;
    block->player_x = x, block->player_y = y;
    return (block->players += count) > 1 ? "the level has more than one player" : NULL;
}

// A line's indent applies to each of its rows.
static const char *place_rows(Block *block, const Line *line) {
    int x = line->indent, y = block->height;
    for (const char *at = line->start; at < line->stop; at++) {
        if (*at == '|') {
            x = line->indent;
            y += block->height > 0 && y < MAX_SIDE;
            continue;
        }
        int count = !is_digit(*at);
        for (; is_digit(*at) && count <= MAX_RUN; at++) count = 10 * count + (*at - '0');
        if (count < 1 || count > MAX_RUN) return "a run length must be from 1 to 9999";
        if (x > 2 * MAX_RUN) return TOO_LARGE;
        const uint8_t symbol = symbol_of(*at);
        const char *error = symbol > SYMBOL ? place_run(block, x, y, count, symbol) : NULL;
        if (error) return error;
        x += count;
    }
    return NULL;
}

static void add_line(Block *block, const Line *line) {
    if (!block->fault.message) {
        block->fault.message = line->kind == ROWS ? place_rows(block, line) : STRAY_CHARACTER;
        block->fault.line = block->first_line + block->lines;
    }
    block->lines++;
    block->has_wall |= line->has_wall;
    block->has_player |= line->has_player;
    block->has_loose_box |= line->has_loose_box;
    block->has_bar |= line->has_bar;
}

// Run-length encoded levels may follow one another, a line each, with nothing between them.
static bool starts_another_level(const Block *block, const Line *last, const Line *line) {
    return block->has_player && line->has_player && line->has_bar && last->has_bar &&
           last->stop[-1] != '|';
}

// Starts at `line`, which is rows. Gives the line after the block, without passing it.
static Line read_block(PufLevelReader *reader, Line line, Block *block) {
    memset(block, 0, offsetof(Block, grid));
    block->first_line = reader->line;
    block->left = INT_MAX;
    for (;;) {
        add_line(block, &line);
        advance(reader, &line);
        const Line next = read_line(reader->text, reader->end);
        if (next.kind < DAMAGED || starts_another_level(block, &line, &next)) return next;
        line = next;
    }
}

// Such as the rules of a banner, or one line of prose that is mostly symbols.
static bool is_ornament(const Block *block) {
    if (!block->has_wall) return true;
    if (block->lines >= MIN_ROWS || block->height >= MIN_ROWS) return false;
    if (block->lines == 1 && block->fault.message == STRAY_CHARACTER) return !block->has_bar;
    return !block->has_player && !block->has_loose_box;
}

// ---- From a grid to a level

static void crop(const Block *block, Level *level) {
    const int width = block->right - block->left;
    *level = (Level){(uint8_t)width, (uint8_t)block->height,
                     (uint8_t)(block->player_x - block->left), (uint8_t)block->player_y};
    for (int y = 0; y < block->height; y++) {
        for (int x = 0; x < width; x++) {
            level->cells[y * width + x] = block->grid[y][(block->left + x) % MAX_SIDE];
        }
    }
}

// Marks the room as FLOOR. Gives false if it reaches the edge of the level.
static bool flood_room(Level *level) {
    typedef struct {
        uint8_t x, y;
    } Spot;
    static const int dx[DIRECTIONS] = {0, 0, -1, 1}, dy[DIRECTIONS] = {-1, 1, 0, 0};
    const int width = level->width, height = level->height;
    Spot queue[MAX_CELLS + 1];
    queue[0] = (Spot){level->player_x, level->player_y};
    level->cells[level->player_y * width + level->player_x] |= FLOOR;
    for (int visited = 0, count = 1; visited < count; visited++) {
        const Spot from = queue[visited];
        if (from.x == 0 || from.y == 0 || from.x == width - 1 || from.y == height - 1) return false;
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            const int x = from.x + dx[direction], y = from.y + dy[direction];
            const bool is_new = !(level->cells[y * width + x] & (WALL | FLOOR));
            level->cells[y * width + x] |= is_new * FLOOR;
            queue[count] = (Spot){(uint8_t)x, (uint8_t)y};
            count += is_new;
        }
    }
    return true;
}

static Fault make_level(const Block *block, Level *level) {
    if (block->fault.message) return block->fault;
    if (!block->players) return (Fault){"the level has no player", block->first_line};
    crop(block, level);
    if (!flood_room(level)) {
        return (Fault){"the level has an open boundary: walls must enclose the player",
                       block->first_line};
    }
    if (block->boxes != block->goals) {
        return (Fault){"the level has unequal numbers of boxes and goals", block->first_line};
    }
    if (memchr(level->cells, BOX, (size_t)level->width * level->height)) {
        return (Fault){"a box is out of the player's reach, and not on a goal", block->first_line};
    }
    return (Fault){NULL, block->first_line};
}

// ---- Between levels

// "Comment:" opens a block only if "Comment-End:" comes before the next "Comment:". Otherwise it is
// a comment of one line, and must not swallow the levels after it.
static void skip_comment_block(PufLevelReader *reader) {
    for (PufLevelReader ahead = *reader; ahead.text < ahead.end;) {
        const Line line = trimmed_line(ahead.text, ahead.end);
        if (starts_with(&line, "comment:")) return;
        advance(&ahead, &line);
        if (starts_with(&line, "comment-end") || starts_with(&line, "comment_end")) {
            *reader = ahead;
            return;
        }
    }
}

// Framed text with rows on both sides may be what broke a level.
static bool cuts_rows(const PufLevelReader *reader, const Line *line) {
    return line->kind == FRAMED_TEXT && read_line(line->next, reader->end).kind >= DAMAGED;
}

static bool give_level(PufLevelReader *reader, const Block *block, int64_t cut_line) {
    Level *level = (Level *)reader->level;
    Fault fault = make_level(block, level);
    if (fault.message && !block->fault.message && cut_line) {
        fault = (Fault){STRAY_CHARACTER, cut_line};
    }
    reader->error = fault.message;
    reader->level_line = fault.line;
    if (fault.message) return false;
    reader->size = sizeof(Level) + (size_t)level->width * level->height;
    reader->extent = level->width > level->height ? level->width : level->height;
    return true;
}

static bool read_level(PufLevelReader *reader) {
    Block block;
    int64_t cut_above = 0;
    while (reader->text < reader->end) {
        const Line line = read_line(reader->text, reader->end);
        if (line.kind < DAMAGED) {
            advance(reader, &line);
            if (starts_with(&line, "comment:")) skip_comment_block(reader);
            continue;
        }
        const Line after = read_block(reader, line, &block);
        const int64_t cut_below = cuts_rows(reader, &after) ? reader->line : 0;
        if (!is_ornament(&block)) {
            return give_level(reader, &block, cut_above ? cut_above : cut_below);
        }
        cut_above = cut_below;
    }
    return false;
}

#endif
