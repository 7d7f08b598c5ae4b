// What the MinAtar games (Young and Tian, 2019) share: a 10 x 10 board, seen as one byte for each
// cell and channel. Their rules are those of gymnax 1.1, quirks included, so that scores compare.
#ifndef MINATAR_H
#define MINATAR_H

#include <puffer/env.h>

enum { SIDE = 10, LAST = SIDE - 1, CELLS = SIDE * SIDE };
enum { PITCH = 32, MARGIN = 8, HEADER = 48 };  // pixels

// Each game defines it. They are benchmarks, so none has parameters.
typedef struct Config Config;

static inline int on_board(int x) { return x < 0 ? 0 : x > LAST ? LAST : x; }

static inline void describe_board(PufSpec *spec, int channels, int actions, int max_steps) {
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = spec->obs_shape[1] = SIDE;
    spec->obs_shape[2] = channels;
    spec->action_sizes[0] = actions;
    spec->hides_nothing = true;
    spec->max_steps = max_steps;
    spec->frame_width = SIDE * PITCH + 2 * MARGIN;
    spec->frame_height = HEADER + SIDE * PITCH + MARGIN;
    spec->frame_rate = 15;
}

static inline void describe_obs(const Config *config, int index, PufObsInfo *info) {
    (void)config, (void)index;
    *info = (PufObsInfo){.low = 0, .high = 1, .offset = 0, .scale = 1};
}

// In pieces, because GCC makes one memset of this size a `rep stos`, which is slow to start.
static inline void *cleared(void *obs, int channels) {
#pragma GCC unroll 32
    for (int at = 0; at < CELLS * channels - 32; at += 32) memset((char *)obs + at, 0, 32);
    memset((char *)obs + CELLS * channels - 32, 0, 32);
    return obs;
}

static inline void report_share(PufReport *report, float full_score) {
    report->perf = fminf(report->score / full_score, 1);
}

// ---- Drawing, in cells: (x, y) is the centre of the cell in that column and row.

static inline float pixel_x(float x) { return MARGIN + PITCH * (x + .5f); }
static inline float pixel_y(float y) { return HEADER + PITCH * (y + .5f); }

static inline void draw_box(PufFrame frame, float x, float y, float width, float height,
                            PufColor color) {
    puf_draw_box(frame, pixel_x(x - width / 2), pixel_y(y - height / 2), PITCH * width,
                 PITCH * height, 5, color);
}

static inline void draw_disc(PufFrame frame, float x, float y, float radius, PufColor color) {
    puf_draw_disc(frame, pixel_x(x), pixel_y(y), PITCH * radius, color);
}

static inline void draw_eyes(PufFrame frame, float x, float y) {
    draw_disc(frame, x - .15f, y, .08f, PUF_BACKGROUND);
    draw_disc(frame, x + .15f, y, .08f, PUF_BACKGROUND);
}

static inline void draw_board(PufFrame frame, uint32_t points) {
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_number(frame, (float)frame.width / 2, HEADER / 2, 22, points, PUF_WHITE);
    draw_box(frame, LAST / 2.f, LAST / 2.f, SIDE, SIDE, PUF_PANEL);
}

#endif
