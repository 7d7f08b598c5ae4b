// What one line of an XSB file is: rows of a board, damaged rows, or anything else.
#ifndef SOKOBAN_XSB_LINE_H
#define SOKOBAN_XSB_LINE_H

#include "board.h"

enum { MAX_RUN = 9999, TAB_STOP = 8 };

// Beside a cell's flags in SYMBOLS.
enum { PLAYER = 16, SYMBOL = 32 };

static const uint8_t SYMBOLS[256] = {
    [' '] = SYMBOL,          ['-'] = SYMBOL,
    ['_'] = SYMBOL,          ['#'] = SYMBOL | WALL,
    ['$'] = SYMBOL | BOX,    ['*'] = SYMBOL | BOX | GOAL,
    ['@'] = SYMBOL | PLAYER, ['+'] = SYMBOL | PLAYER | GOAL,
    ['.'] = SYMBOL | GOAL,
};

typedef enum {
    TEXT,
    FRAMED_TEXT,  // between two walls: a heading, or a row damaged beyond recognition
    DAMAGED,      // mostly symbols, but not all
    ROWS,         // one, or several with `|` between them
} LineKind;

typedef struct {
    const char *start, *stop;  // without the blanks at either end
    const char *next;          // the following line
    int indent;
    LineKind kind;
    bool has_wall, has_player, has_loose_box, has_bar;
} Line;

static inline uint8_t symbol_of(char c) { return SYMBOLS[(uint8_t)c]; }
static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool is_blank(char c) { return c == ' ' || c == '\t'; }

// Counts a UTF-8 character once, by its first byte. 0xc2 leads only spaces and signs.
static inline bool is_letter(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (uint8_t)c > 0xc2;
}

static inline bool is_word(const char *at, const char *stop) {
    if (!is_letter(*at++)) return false;
    while (at < stop && (*at & 0xc0) == 0x80) at++;
    return at < stop && is_letter(*at);
}

static Line trimmed_line(const char *text, const char *end) {
    const char *newline = memchr(text, '\n', (size_t)(end - text));
    Line line = {.start = text, .stop = newline ? newline : end};
    line.next = newline ? newline + 1 : end;
    for (; line.start < line.stop && is_blank(*line.start); line.start++) {
        if (line.indent > MAX_RUN) continue;
        line.indent += *line.start == '\t' ? TAB_STOP - line.indent % TAB_STOP : 1;
    }
    while (line.stop > line.start && is_blank(line.stop[-1])) line.stop--;
    return line;
}

// Such as "#12." and "3. #", which would pass for run lengths.
static bool is_numbering(const Line *line) {
    int walls = 0, dots = 0, digits = 0;
    for (const char *at = line->start; at < line->stop; at++) {
        if (!strchr("#. 0123456789", *at) || (is_digit(*at) && at[1] == '#')) return false;
        walls += *at == '#', dots += *at == '.', digits += is_digit(*at);
    }
    return walls == 1 && dots == 1 && digits > 0;
}

// For a line with a wall and something that no row may hold.
static LineKind kind_of_impure(const Line *line) {
    if (*line->start == ';' || is_word(line->start, line->stop)) return TEXT;
    int64_t symbols = 0, strays = 0;
    bool has_word = false;
    for (const char *at = line->start; at < line->stop; at++) {
        symbols += symbol_of(*at) > SYMBOL || *at == '|';
        strays += !symbol_of(*at) && *at != '|' && !is_digit(*at) && (*at & 0xc0) != 0x80;
        has_word |= is_word(at, line->stop);
    }
    const bool framed = *line->start == '#' && line->stop[-1] == '#';
    const bool has_piece = line->has_player || line->has_loose_box;
    if (symbols > strays && (has_piece || (framed && !has_word))) return DAMAGED;
    return framed ? FRAMED_TEXT : TEXT;
}

// A line without a wall is text, like "-----", "* * *" or "...", unless it is bare symbols with a
// player or a loose box among them, which a level cannot lose unnoticed.
static Line read_line(const char *text, const char *end) {
    Line line = trimmed_line(text, end);
    bool is_pure = true, has_digit = false;
    unsigned seen = 0;
    for (const char *at = line.start; at < line.stop; at++) {
        seen |= symbol_of(*at);
        line.has_loose_box |= *at == '$';
        if (symbol_of(*at)) continue;
        line.has_bar |= *at == '|';
        has_digit |= is_digit(*at);
        const bool is_count = is_digit(*at) && at + 1 < line.stop && at[1] != '|';
        is_pure &= is_count || *at == '|';
    }
    line.has_wall = seen & WALL;
    line.has_player = seen & PLAYER;
    if (!line.has_wall) {
        const bool has_piece = line.has_loose_box || memchr(text, '@', (size_t)(line.stop - text));
        line.kind = is_pure && has_piece && !has_digit && !line.has_bar ? ROWS : TEXT;
    } else if (is_pure) {
        line.kind = has_digit && is_numbering(&line) ? TEXT : ROWS;
    } else {
        line.kind = kind_of_impure(&line);
    }
    return line;
}

// `prefix` is lower case.
static bool starts_with(const Line *line, const char *prefix) {
    for (const char *at = line->start; *prefix; at++, prefix++) {
        if (at == line->stop || (*at >= 'A' && *at <= 'Z' ? *at | 0x20 : *at) != *prefix) {
            return false;
        }
    }
    return true;
}

#endif
