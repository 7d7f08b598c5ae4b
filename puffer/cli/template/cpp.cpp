// Push a puck to the middle of the rink. Change anything, then run `puffer check` again.
#include <puffer/env.h>

#include <complex>

namespace {

using Point = std::complex<float>;

constexpr float PIXELS = 160;  // from the middle to the boards
constexpr float GOAL_RADIUS = 0.1f;

// The parameters: each is a key under [env], and a flag such as --env.friction=0.3. Other members,
// such as a std::vector that `describe` fills from a file, are shared by all envs.
struct Config {
    float friction;
};

const PufParam PARAMS[] = {
    PUF_FLOAT(friction, 0.1, 0, 1, "the share of its speed that the puck loses in a step"),
    {},
};

// One env's state. A member that owns memory, such as a std::vector, works too, but then a resumed
// run restarts its episodes. Raise state_version below when you change it.
struct Puck {
    Point place, speed;

    bool is_home() const { return std::abs(place) < GOAL_RADIUS; }
};

const char *describe(Config *, PufSpec *spec) {
    spec->obs_shape[0] = 4;
    spec->action_type = PUF_BOX;  // from -1 to 1
    spec->action_dims = 2;
    spec->rules = "Push the white puck onto the green goal.";
    spec->action_names[0] = "across", spec->action_names[1] = "down";
    spec->max_steps = 60;
    spec->frame_width = spec->frame_height = 2 * PIXELS;
    return nullptr;  // or why these parameters cannot work; throwing does the same
}

// All chance must come from `rng`: that is what makes runs repeat, and resume.
void reset(const Config *, Puck *puck, PufRng *rng, const PufTask *) {
    const float distance = puf_rng_uniform(rng, 0.3f, 1);
    *puck = {std::polar(distance, puf_rng_uniform(rng, 0, 6.2832f)), 0};
}

PufOutcome step(const Config *config, Puck *puck, PufRng *, PufAction push) {
    const float before = std::abs(puck->place);
    puck->speed = (1 - config->friction) * puck->speed + 0.01f * Point(push.box[0], push.box[1]);
    puck->place += puck->speed;
    return {before - std::abs(puck->place) + puck->is_home(), puck->is_home()};
}

void observe(const Config *, const Puck *puck, void *row) {
    const Point seen[] = {puck->place, 10.f * puck->speed};
    memcpy(row, seen, sizeof seen);
}

// A script to beat. `puffer eval expert` scores it, and --train.imitate=expert learns from it.
void expert(const Config *, const Puck *puck, PufRng *, int, PufChoice push) {
    const Point wanted = -3.f * puck->place - 20.f * puck->speed;
    push.box[0] = wanted.real(), push.box[1] = wanted.imag();
}

void report(const Config *, const Puck *puck, const PufEpisode *, PufReport *report) {
    report->perf = puck->is_home();
}

// On the page, it is then pushed toward the pointer.
PufPoint locate(const Config *, const Puck *puck, int) {
    return {PIXELS * (puck->place.real() + 1), PIXELS * (puck->place.imag() + 1)};
}

void render(const Config *config, const Puck *puck, PufFrame frame) {
    const PufPoint pixel = locate(config, puck, 0);
    puf_draw_fill(frame, PUF_BACKGROUND);
    puf_draw_disc(frame, PIXELS, PIXELS, PIXELS * GOAL_RADIUS, PUF_GREEN);
    puf_draw_disc(frame, pixel.x, pixel.y, 6, PUF_WHITE);
}

}  // namespace

PUF_ENV(Config, Puck, .name = "NAME", .summary = "Push a puck to the middle", .state_version = 1,
        .params = PARAMS, .describe = describe, .reset = reset, .step = step, .observe = observe,
        .expert = expert, .report = report, .render = render, .locate = locate)
