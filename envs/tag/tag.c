// Tag. One hunter chases some hiders round a field with a pillar in it, and wins by catching them
// all in time. The two teams see and do different things, so each gets a policy of its own.
#include <puffer/env.h>

enum { SIDE = 400, PILLAR = 56, BODY = 10, MAX_HIDERS = 7, DASH_STEPS = 4, REST_STEPS = 40 };
enum { HUNTER, HIDERS };            // the teams. Agent 0 is the hunter
enum { ACROSS, DOWN, DASH, DIMS };  // the action's dimensions, in the order of its parts

// The parameters: each is a key under [env], and a flag such as --env.hiders=5.
typedef struct {
    int32_t hiders, steps;
    float hunter_speed, hider_speed;
} Config;

static const PufParam PARAMS[] = {
    PUF_INT(hiders, 3, 1, MAX_HIDERS, "against the one hunter"),
    PUF_INT(steps, 110, 1, 100000, "in a game"),
    PUF_FLOAT(hunter_speed, 6, 0, 20, "pixels a step; a dash doubles it"),
    PUF_FLOAT(hider_speed, 6, 0, 20, "pixels a step"),
    {0},
};

// One env's state: plain data, without pointers. Raise state_version below when you change it.
typedef struct {
    PufPoint places[1 + MAX_HIDERS];  // from the field's middle
    bool is_caught[1 + MAX_HIDERS];
    int32_t step, resting;  // the hunter dashes as its rest begins
} Field;

// Every agent's row has all the parts, as the members of this struct lie. A team uses some.
typedef struct {
    float self[4];  // where it is, the share of the game that is left, and of the hunter's rest
    float hunter[4], hiders[MAX_HIDERS][4];  // each a bearing; a row of zeros is an empty slot
} Seen;

static const PufControl CONTROLS[] = {
    PUF_CONTROL_LEFT,  PUF_CONTROL_IDLE,
    PUF_CONTROL_RIGHT,  // across
    PUF_CONTROL_UP,    PUF_CONTROL_IDLE,
    PUF_CONTROL_DOWN,  // down
    PUF_CONTROL_IDLE,  {"Dash", "Space", 0, 0, 0, 0},
};

static const char *describe(Config *config, PufSpec *spec) {
    static const uint8_t TEAMS[] = {HUNTER, HIDERS, HIDERS, HIDERS, HIDERS, HIDERS, HIDERS, HIDERS};
    spec->agents = 1 + config->hiders;
    spec->obs_parts[0] = puf_floats("self", 4);
    spec->obs_parts[1] = puf_floats("hunter", 4);
    spec->obs_parts[2] = puf_set("hiders", MAX_HIDERS, 4);
    spec->action_parts[ACROSS] = puf_choice("across", 3);
    spec->action_parts[DOWN] = puf_choice("down", 3);
    spec->action_parts[DASH] = puf_choice("dash", 2);
    spec->teams = TEAMS;
    spec->team_specs[HUNTER] = puf_team("hunter", "self hiders", "across down dash");
    spec->team_specs[HIDERS] = puf_team("hiders", "self hunter", "across down");
    spec->controls = CONTROLS;
    spec->rules =
        "The hunter wins by catching every hider before the count reaches 0. If one stays free, "
        "all the hiders win.";
    spec->frame_width = spec->frame_height = SIDE;
    spec->frame_rate = 12;
    return NULL;  // or why these parameters cannot work
}

// ---- The rules

static float length_of(float x, float y) { return sqrtf(x * x + y * y); }
static float distance(PufPoint a, PufPoint b) { return length_of(a.x - b.x, a.y - b.y); }

// It slides along the walls, and round the pillar.
static PufPoint moved(PufPoint from, int across, int down, float speed) {
    const float stride = across && down ? 0.7071f * speed : speed, edge = SIDE / 2 - BODY;
    const float x = from.x + stride * (float)across, y = from.y + stride * (float)down;
    const float out = fmaxf((PILLAR + BODY) / length_of(x, y), 1);
    return (PufPoint){fminf(fmaxf(out * x, -edge), edge), fminf(fmaxf(out * y, -edge), edge)};
}

static bool is_dashing(const Field *field) { return field->resting > REST_STEPS - DASH_STEPS; }

static int free_hiders(const Config *config, const Field *field) {
    int count = 0;
    for (int agent = 1; agent <= config->hiders; agent++) count += !field->is_caught[agent];
    return count;
}

// All chance must come from `rng`: that is what makes runs repeat, and resume.
static void reset(const Config *config, Field *field, PufRng *rng, const PufTask *task) {
    (void)task;
    *field = (Field){0};
    for (int agent = 0; agent <= config->hiders; agent++) {
        PufPoint *place = &field->places[agent];
        do {
            place->x = puf_rng_uniform(rng, BODY - SIDE / 2, SIDE / 2 - BODY);
            place->y = puf_rng_uniform(rng, BODY - SIDE / 2, SIDE / 2 - BODY);
        } while (length_of(place->x, place->y) < PILLAR + BODY ||
                 (agent && distance(*place, field->places[0]) < SIDE / 4));
    }
}

// A catch pays the hunter 1, costs the hider 1, and ends that hider's episode. A hider that is free
// at the end earns 1. Gives true when the game is over.
static bool step_agents(const Config *config, Field *field, PufRng *rng, PufAgents agents) {
    (void)rng;
    field->resting -= field->resting > 0;
    if (agents.actions.discrete[DASH] && !field->resting) field->resting = REST_STEPS;
    const bool is_time = ++field->step == config->steps;
    for (int agent = 0; agent <= config->hiders; agent++) {
        if (field->is_caught[agent]) continue;
        const int32_t *action = agents.actions.discrete + agent * DIMS;
        const float speed =
            agent ? config->hider_speed : config->hunter_speed * (is_dashing(field) ? 2 : 1);
        field->places[agent] =
            moved(field->places[agent], action[ACROSS] - 1, action[DOWN] - 1, speed);
        if (!agent) continue;
        const bool is_caught = distance(field->places[agent], field->places[0]) < 2 * BODY;
        field->is_caught[agent] = is_caught;
        agents.terminated[agent] = is_caught;
        agents.rewards[0] += is_caught;
        agents.rewards[agent] = is_caught ? -1 : is_time;
    }
    return is_time || !free_hiders(config, field);
}

// Without this, matches and ratings would go by the teams' returns.
static int winner(const Config *config, const Field *field) {
    return free_hiders(config, field) ? HIDERS : HUNTER;
}

// ---- The agents

// A direction, a distance and a nearness are easier to learn from than an offset.
static void write_bearing(float *bearing, PufPoint from, PufPoint to) {
    const float far = distance(from, to) + 1;
    bearing[0] = (to.x - from.x) / far, bearing[1] = (to.y - from.y) / far;
    bearing[2] = far / SIDE, bearing[3] = 2 * BODY / (far + BODY);
}

// Write every element for every agent.
static void observe(const Config *config, const Field *field, void *rows) {
    Seen *seen = memset(rows, 0, (size_t)(1 + config->hiders) * sizeof *seen);
    for (int agent = 0; agent <= config->hiders; agent++) {
        const PufPoint place = field->places[agent];
        seen[agent].self[0] = 2 * place.x / SIDE, seen[agent].self[1] = 2 * place.y / SIDE;
        seen[agent].self[2] = 1 - (float)field->step / (float)config->steps;
        seen[agent].self[3] = (float)field->resting / REST_STEPS;
        if (!agent || field->is_caught[agent]) continue;
        write_bearing(seen[agent].hunter, place, field->places[0]);
        write_bearing(seen[0].hiders[agent - 1], field->places[0], place);
    }
}

// A hider that is caught sits out the rest of the game.
static void active(const Config *config, const Field *field, uint8_t *acts) {
    for (int agent = 0; agent <= config->hiders; agent++) acts[agent] = !field->is_caught[agent];
}

// `perf` is the share of the hiders that the hunter caught, or whether a hider stayed free.
static void report(const Config *config, const Field *field, const PufEpisode *episode,
                   PufReport *report) {
    const float caught = 1 - (float)free_hiders(config, field) / (float)config->hiders;
    report->perf = episode->agent ? !field->is_caught[episode->agent] : caught;
}

// ---- A script for each side

static float nearest_hider(const Config *config, const Field *field, PufPoint place) {
    float nearest = SIDE;
    for (int agent = 1; agent <= config->hiders; agent++) {
        if (!field->is_caught[agent])
            nearest = fminf(nearest, distance(place, field->places[agent]));
    }
    return nearest;
}

// A hider wants to be far from the hunter, and out of the corners.
static float safety(const Field *field, PufPoint place) {
    const float out = length_of(place.x, place.y);
    return distance(place, field->places[0]) - out * out / 300;
}

// Each takes the step that leaves it best placed, and the hunter dashes when it is close.
static void expert(const Config *config, const Field *field, PufRng *rng, int agent,
                   PufChoice action) {
    (void)rng;
    float best = -INFINITY;
    for (int way = 0; way < 9; way++) {
        const PufPoint place = moved(field->places[agent], way % 3 - 1, way / 3 - 1, BODY);
        const float merit = agent ? safety(field, place) : -nearest_hider(config, field, place);
        if (merit <= best) continue;
        best = merit, action.discrete[ACROSS] = way % 3, action.discrete[DOWN] = way / 3;
    }
    action.discrete[DASH] = !agent && -best < 3.5f * BODY;
}

// ---- The picture, and the page

static PufPoint locate(const Config *config, const Field *field, int agent) {
    (void)config;
    return (PufPoint){field->places[agent].x + SIDE / 2, field->places[agent].y + SIDE / 2};
}

static void describe_seat(const Config *config, int agent, PufSeat *seat) {
    (void)config;
    seat->name = agent ? "a blue hider, ringed in white" : "the red hunter, ringed in white";
}

static void render_for(const Config *config, const Field *field, int viewer, PufFrame frame) {
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_disc(frame, SIDE / 2, SIDE / 2, PILLAR, PUF_PANEL);
    puf_draw_number(frame, SIDE / 2, SIDE / 2, 28, (uint32_t)(config->steps - field->step),
                    PUF_GREY);
    for (int agent = config->hiders; agent >= 0; agent--) {
        const PufPoint at = locate(config, field, agent);
        const PufColor hider = field->is_caught[agent] ? PUF_GREY : PUF_CYAN;
        if (agent == viewer) puf_draw_disc(frame, at.x, at.y, BODY + 4, PUF_WHITE);
        puf_draw_disc(frame, at.x, at.y, BODY, agent ? hider : PUF_RED);
        if (!agent && !field->resting)
            puf_draw_disc(frame, at.x, at.y, 4, PUF_YELLOW);  // it can dash
    }
}

static void render(const Config *config, const Field *field, PufFrame frame) {
    render_for(config, field, -1, frame);
}

PUF_ENV(Config, Field, .name = "tag", .summary = "A hunter has to catch every hider in time",
        .state_version = 1, .params = PARAMS, .describe = describe, .reset = reset,
        .step_agents = step_agents, .observe = observe, .active = active, .winner = winner,
        .report = report, .expert = expert, .render = render, .render_for = render_for,
        .locate = locate, .describe_seat = describe_seat)
