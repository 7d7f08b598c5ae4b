// Push every box onto a goal. Levels are generated, or read from XSB files.
#include <puffer/env.h>

#include "board.h"
#include "generate.h"
#include "observe.h"
#include "picture.h"
#include "xsb.h"

typedef struct {
    int32_t size, boxes;
    const char *levels;  // the runtime reads these files, and passes each level in a task
    int32_t side;        // derived: `size`, or the least that a generated level needs
} Config;

static const PufParam PARAMS[] = {
    PUF_PARAM(PUF_PARAM_EXTENT, size, 10, 3, MAX_SIDE,
              "the board's side; auto is the largest level named, or 10"),
    PUF_INT(boxes, 1, 1, 64, "in a generated level"),
    PUF_TEXT(levels, "", "an XSB file, folder or glob to play in place of generated levels"),
    {0},
};

static const float STEP_REWARD = -.1f, GOAL_REWARD = 1, SOLVED_REWARD = 10;

static const PufControl CONTROLS[] = {PUF_CONTROL_UP, PUF_CONTROL_DOWN, PUF_CONTROL_LEFT,
                                      PUF_CONTROL_RIGHT};

static const char *describe(Config *config, PufSpec *spec) {
    const int side = config->side = config->size < MIN_SIDE ? MIN_SIDE : config->size;
    if (config->boxes > most_boxes(side)) {
        return "boxes may fill at most a quarter of the room: lower boxes, or raise size";
    }
    spec->obs_type = PUF_UINT8;
    spec->obs_shape[0] = PLANES;
    spec->obs_shape[1] = spec->obs_shape[2] = side;
    spec->action_sizes[0] = DIRECTIONS;
    spec->controls = CONTROLS;
    spec->hides_nothing = true;
    spec->rules = "Push every box onto a green goal. A box cannot be pulled back.";
    spec->max_steps = 120;
    spec->frame_width = FRAME_WIDTH;
    spec->frame_height = FRAME_HEIGHT;
    spec->frame_rate = 6;
    spec->env_bytes += (size_t)(side * side + CHUNK);
    return NULL;
}

// Walls are many and boxes few: unscaled, the walls would drown them out.
static void describe_obs(const Config *config, int index, PufObsInfo *info) {
    const int plane = index / (config->side * config->side);
    const bool is_wall = plane == WALLS || plane == WALLS_FROM_BOX;
    *info = (PufObsInfo){.high = 1, .offset = is_wall ? .35f : 0, .scale = is_wall ? 1 : 3};
}

static void reset(const Config *config, Board *board, PufRng *rng, const PufTask *task) {
    if (task && task->level) {
        load_level(board, config->side, (const Level *)task->level);
    } else {
        generate_level(board, config->side, config->boxes, rng);
    }
}

static PufOutcome step(const Config *config, Board *board, PufRng *rng, PufAction action) {
    (void)config, (void)rng;
    const int loose_before = board->loose_boxes;
    move_player(board, *action.discrete);
    const bool solved = board->loose_boxes == 0;
    const float reward = STEP_REWARD + GOAL_REWARD * (float)(loose_before - board->loose_boxes);
    return (PufOutcome){.reward = solved ? reward + SOLVED_REWARD : reward, .terminated = solved};
}

static void observe(const Config *config, const Board *board, void *obs) {
    (void)config;
    write_planes(board, obs);
}

// Without what is only for the picture, a search sees that it has walked in a circle.
static void redraw(const Config *config, Board *board, PufRng *rng, int agent) {
    (void)config, (void)rng, (void)agent;
    board->facing = DOWN, board->moves = 0;
}

static void report(const Config *config, const Board *board, const PufEpisode *episode,
                   PufReport *report) {
    (void)config, (void)board;
    report->perf = episode->terminated;
}

static void render(const Config *config, const Board *board, PufFrame frame) {
    (void)config;
    draw_board(frame, board);
}

static PufPoint locate(const Config *config, const Board *board, int agent) {
    (void)config, (void)agent;
    const Tile tile = tile_at(board, board->player % board->side, board->player / board->side);
    return (PufPoint){tile.x, tile.y};
}

PUF_ENV(Config, Board, .name = "sokoban", .summary = "Push every box onto a goal",
        .state_version = 1, .params = PARAMS, .describe = describe, .describe_obs = describe_obs,
        .reset = reset, .step = step, .observe = observe, .report = report, .render = render,
        .locate = locate, .redraw = redraw, .read_level = read_level)
