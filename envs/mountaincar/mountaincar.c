// Rock a weak car out of a valley: Moore's task, as in MountainCar-v0.
#include <puffer/columns.h>

#define LEFT_EDGE (-1.2f)
#define RIGHT_EDGE 0.6f
#define GOAL 0.5f
#define MAX_SPEED 0.07f

typedef struct {
    float force, gravity;
} Config;

static const PufParam PARAMS[] = {
    PUF_FLOAT(force, 0.001, 0, 1, "the speed that a push adds"),
    PUF_FLOAT(gravity, 0.0025, 0, 1, "the speed that the steepest slope adds"),
    {0},
};

enum { POSITION, VELOCITY, VARIABLES };

static const PufControl CONTROLS[] = {PUF_CONTROL_LEFT, PUF_CONTROL_IDLE, PUF_CONTROL_RIGHT};

static const char *describe(void *config, PufSpec *spec) {
    (void)config;
    spec->obs_shape[0] = VARIABLES;
    spec->action_sizes[0] = 3;  // left, coast, right
    spec->hides_nothing = true;
    spec->controls = CONTROLS;
    spec->rules = "The car is too weak to climb. Rock it to and fro, up to the flag.";
    spec->max_steps = 200;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    spec->frame_width = 540;
    spec->frame_height = 320;
    return NULL;
}

static void describe_obs(const void *config, int index, PufObsInfo *info) {
    (void)config;
    static const PufObsInfo infos[] = {{LEFT_EDGE, RIGHT_EDGE, -.5f, 3},
                                       {-MAX_SPEED, MAX_SPEED, 0, 100}};
    *info = infos[index];
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    (void)task;
    puf_column(block, POSITION)[env] = puf_rng_uniform(&block->rngs[env], -.6f, -.4f);
    puf_column(block, VELOCITY)[env] = 0;
}

static void observe(const PufBlock *block, int env) { puf_copy_obs(block, env, VARIABLES); }

// cos(3x), as a series about the valley's middle: within 1e-4 on the track, where gravity is
// 0.0025.
PUF_INLINE puf_f32 slope(puf_f32 position) {
    static const float series[] = {
        1.f / 6227020800, -1.f / 39916800, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1};
    const puf_f32 angle = puf_fma(position, puf_splat(3), puf_splat(1.57079633f));
    return angle * puf_polynomial(angle * angle, series, 7);
}

static void step(const PufBlock *shared) {
    // Copies, so that stores to the rows cannot be taken to change them.
    const PufBlock block = *shared;
    const Config config = *(const Config *)block.config;
    for (int env = 0; env < block.envs; env += PUF_LANES) {
        puf_f32 car[VARIABLES];
        puf_read_state(&block, env, car, VARIABLES);
        const puf_f32 push = puf_to_float(puf_load_int(block.actions.discrete + env) - 1);
        const puf_f32 pushed = car[VELOCITY] + config.force * push;
        const puf_f32 speed =
            puf_clamp(puf_fma(puf_splat(-config.gravity), slope(car[POSITION]), pushed), -MAX_SPEED,
                      MAX_SPEED);
        car[POSITION] = puf_clamp(car[POSITION] + speed, LEFT_EDGE, RIGHT_EDGE);
        car[VELOCITY] = puf_where((car[POSITION] > LEFT_EDGE) | (speed >= 0), speed);
        puf_write_state(&block, env, car, VARIABLES);
        puf_write_obs(&block, env, car, VARIABLES);
        puf_store(block.rewards + env, puf_splat(-1));
        puf_store_flags(block.terminated + env, (car[POSITION] >= GOAL) & (speed >= 0));
    }
}

static void report(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report) {
    (void)block, (void)env;
    report->perf = episode->terminated;
}

// ---- Drawing

typedef struct {
    float x, y;
} Point;

// `along` and `above` the track from a position, in pixels.
static Point on_track(PufFrame frame, float position, float along, float above) {
    const float scale = (float)frame.width / (RIGHT_EDGE - LEFT_EDGE), height = 105;
    const float tilt = atanf(3 * height / scale * cosf(3 * position));
    return (Point){scale * (position - LEFT_EDGE) + along * cosf(tilt) - above * sinf(tilt),
                   180 - height * sinf(3 * position) - along * sinf(tilt) - above * cosf(tilt)};
}

static void draw_segment(PufFrame frame, Point from, Point to, float thickness, PufColor color) {
    puf_draw_line(frame, from.x, from.y, to.x, to.y, thickness, color);
}

static void render(const PufBlock *block, int env, PufFrame frame) {
    const float car = puf_column(block, POSITION)[env];
    const float pixel = (RIGHT_EDGE - LEFT_EDGE) / (float)frame.width;
    puf_draw_fill(frame, PUF_BACKGROUND);
    for (int x = 0; x < frame.width; x++) {
        const Point ground = on_track(frame, LEFT_EDGE + pixel * (float)x, 0, 0);
        puf_draw_box(frame, (float)x, ground.y, 1, (float)frame.height, 0, PUF_PANEL);
    }
    for (int x = 0; x < frame.width; x += 6) {
        const float position = LEFT_EDGE + pixel * (float)x;
        draw_segment(frame, on_track(frame, position, 0, 0),
                     on_track(frame, position + 6 * pixel, 0, 0), 3, PUF_GREY);
    }
    const Point flag = on_track(frame, GOAL, 0, 0);
    puf_draw_box(frame, flag.x, flag.y - 46, 22, 15, 2, PUF_GREEN);
    puf_draw_line(frame, flag.x, flag.y, flag.x, flag.y - 46, 3, PUF_WHITE);
    draw_segment(frame, on_track(frame, car, -6, 22), on_track(frame, car, 3, 22), 13, PUF_ORANGE);
    draw_segment(frame, on_track(frame, car, -14, 14), on_track(frame, car, 14, 14), 13,
                 PUF_ORANGE);
    for (int side = -1; side <= 1; side += 2) {
        const Point wheel = on_track(frame, car, 11 * (float)side, 7);
        puf_draw_disc(frame, wheel.x, wheel.y, 5.5f, PUF_WHITE);
    }
}

PUF_BLOCK_ENV(.name = "mountaincar", .summary = "Rock a weak car out of a valley (MountainCar-v0)",
              .state_version = 1, .config_size = sizeof(Config), .params = PARAMS,
              .describe = describe, .describe_obs = describe_obs, .reset = reset, .step = step,
              .observe = observe, .report = report, .render = render)
