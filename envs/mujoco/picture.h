// A side view that follows the body. MuJoCo's own renderer would need OpenGL.
#include <mujoco/mujoco.h>
#include <puffer/draw.h>

enum { FRAME_WIDTH = 320, FRAME_HEIGHT = 240, FLOOR = 215, METRE = 110 };

static void draw_from_the_side(const mjModel *model, const mjData *data, PufFrame frame) {
    static const PufColor colors[] = {PUF_CYAN, PUF_BLUE, PUF_PURPLE};
    const double left = data->xpos[3] - FRAME_WIDTH / 2. / METRE;  // from the first body
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_box(frame, 0, FLOOR, FRAME_WIDTH, FRAME_HEIGHT, 0, PUF_PANEL);
    for (int mark = 0; mark <= FRAME_WIDTH / METRE; mark++) {
        const float x = (float)((ceil(left) + mark - left) * METRE);
        puf_draw_box(frame, x, FLOOR, 3, FRAME_HEIGHT, 0, PUF_GREY);
    }
    for (int i = 0; i < model->ngeom; i++) {
        if (model->geom_type[i] == mjGEOM_PLANE) continue;
        const mjtNum *centre = data->geom_xpos + 3 * i, *axes = data->geom_xmat + 9 * i;
        const mjtNum *size = model->geom_size + 3 * i;
        const double half = model->geom_type[i] == mjGEOM_CAPSULE ? size[1] * METRE : 0;
        const float x = (float)((centre[0] - left) * METRE), y = (float)(FLOOR - centre[2] * METRE);
        const float dx = (float)(axes[2] * half), dy = (float)(-axes[8] * half);
        puf_draw_line(frame, x - dx, y - dy, x + dx, y + dy, (float)(2 * size[0] * METRE),
                      colors[model->geom_bodyid[i] % 3]);
    }
}
