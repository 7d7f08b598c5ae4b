// Anti-aliased shapes in an RGB frame. Coordinates are pixels, y grows downward, all is clipped.
#ifndef PUFFER_DRAW_H
#define PUFFER_DRAW_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *pixels;  // [height][width][3]
    int32_t width, height;
} PufFrame;

typedef struct {
    float x, y;
} PufPoint;

typedef uint32_t PufColor;  // 0xRRGGBB

// The bundled envs' palette.
enum {
    PUF_BACKGROUND = 0x14181f,
    PUF_PANEL = 0x222936,
    PUF_GREY = 0x566176,
    PUF_WHITE = 0xeef1f6,
    PUF_RED = 0xe8615a,
    PUF_ORANGE = 0xf09a4a,
    PUF_YELLOW = 0xf2cf5b,
    PUF_GREEN = 0x62c287,
    PUF_CYAN = 0x4cc3d4,
    PUF_BLUE = 0x5b8def,
    PUF_PURPLE = 0xa684e8,
};

static inline void puf_blend_pixel(PufFrame frame, int x, int y, PufColor color, float cover) {
    uint8_t *pixel = frame.pixels + 3 * ((size_t)y * (size_t)frame.width + (size_t)x);
    cover = fminf(fmaxf(cover, 0), 1);
    for (int channel = 0; channel < 3; channel++) {
        const float ink = (float)(color >> (16 - 8 * channel) & 255);
        pixel[channel] = (uint8_t)(pixel[channel] + (ink - pixel[channel]) * cover + .5f);
    }
}

static inline int puf_clip_pixel(float position, int size) {
    return (int)fminf(fmaxf(position, 0), (float)size);
}

static inline void puf_draw_fill(PufFrame frame, PufColor color) {
    for (size_t i = 0; i < (size_t)frame.width * (size_t)frame.height; i++) {
        for (size_t channel = 0; channel < 3; channel++) {
            frame.pixels[3 * i + channel] = (uint8_t)(color >> (16 - 8 * channel));
        }
    }
}

// (x, y) is the top-left corner; the corners are rounded by `radius`.
static inline void puf_draw_box(PufFrame frame, float x, float y, float width, float height,
                                float radius, PufColor color) {
    radius = fminf(radius, fminf(width, height) / 2);
    const int right = puf_clip_pixel(x + width + 1, frame.width);
    const int bottom = puf_clip_pixel(y + height + 1, frame.height);
    for (int row = puf_clip_pixel(y, frame.height); row < bottom; row++) {
        for (int column = puf_clip_pixel(x, frame.width); column < right; column++) {
            const float dx = fabsf((float)column + .5f - x - width / 2) - width / 2 + radius;
            const float dy = fabsf((float)row + .5f - y - height / 2) - height / 2 + radius;
            const float outside = dx > 0 && dy > 0 ? sqrtf(dx * dx + dy * dy) : fmaxf(dx, dy);
            puf_blend_pixel(frame, column, row, color, .5f + radius - outside);
        }
    }
}

static inline void puf_draw_disc(PufFrame frame, float x, float y, float radius, PufColor color) {
    puf_draw_box(frame, x - radius, y - radius, 2 * radius, 2 * radius, radius, color);
}

// With round ends.
static inline void puf_draw_line(PufFrame frame, float x0, float y0, float x1, float y1,
                                 float thickness, PufColor color) {
    const float dx = x1 - x0, dy = y1 - y0, reach = thickness / 2 + 1;
    const float length2 = fmaxf(dx * dx + dy * dy, 1e-12f);
    const int left = puf_clip_pixel(fminf(x0, x1) - reach, frame.width);
    const int right = puf_clip_pixel(fmaxf(x0, x1) + reach, frame.width);
    const int bottom = puf_clip_pixel(fmaxf(y0, y1) + reach, frame.height);
    for (int row = puf_clip_pixel(fminf(y0, y1) - reach, frame.height); row < bottom; row++) {
        for (int column = left; column < right; column++) {
            const float px = (float)column + .5f - x0, py = (float)row + .5f - y0;
            const float along = fminf(fmaxf((px * dx + py * dy) / length2, 0), 1);
            const float distance = hypotf(px - along * dx, py - along * dy);
            puf_blend_pixel(frame, column, row, color, .5f + thickness / 2 - distance);
        }
    }
}

// Seven-segment digits, `height` tall and centred on (x, y).
static inline void puf_draw_number(PufFrame frame, float x, float y, float height, uint32_t number,
                                   PufColor color) {
    static const uint8_t lit[10] = {0x3f, 0x06, 0x5b, 0x4f, 0x66, 0x6d, 0x7d, 0x07, 0x7f, 0x6f};
    static const float ends[7][4] = {{0, 0, 1, 0}, {1, 0, 1, 1}, {1, 1, 1, 2}, {0, 2, 1, 2},
                                     {0, 1, 0, 2}, {0, 0, 0, 1}, {0, 1, 1, 1}};
    const float unit = height / 2, advance = 1.6f * unit, top = y - unit;
    int digits = 1;
    for (uint32_t rest = number; rest >= 10; rest /= 10) digits++;
    for (int place = 0; place < digits; place++, number /= 10) {
        float left = x + advance * ((float)(digits - 1) / 2 - (float)place) - unit / 2;
        if (number % 10 == 1) left -= unit / 2;
        for (int segment = 0; segment < 7; segment++) {
            const float *end = ends[segment];
            if (!(lit[number % 10] >> segment & 1)) continue;
            puf_draw_line(frame, left + end[0] * unit, top + end[1] * unit, left + end[2] * unit,
                          top + end[3] * unit, height / 7, color);
        }
    }
}

#endif
