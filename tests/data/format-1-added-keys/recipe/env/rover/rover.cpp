// In C++, with a state that owns memory. A step pays the map's next number, times its library's
// gain.
#include <puffer/env.h>

#include <vector>

#include "gain.h"

std::vector<float> read_map(const char *path);

struct Config {
    const char *map;
    std::vector<float> cells;
    float bonus = 100;
};

static const PufParam PARAMS[] = {PUF_TEXT(map, "maps/plain.txt", "numbers", .alias = "world"), {}};

struct Rover {
    std::vector<int> trail{0};
};

static const char *describe(Config *config, PufSpec *spec) {
    config->cells = read_map(config->map);
    spec->obs_shape[0] = 1;
    spec->action_sizes[0] = 2;
    return nullptr;
}

static void reset(const Config *, Rover *rover, PufRng *, const PufTask *) {
    rover->trail.resize(1);
}

static PufOutcome step(const Config *config, Rover *rover, PufRng *, PufAction) {
    const int cell = rover->trail.back();
    rover->trail.push_back(cell + 1);
    const bool last = rover->trail.size() > config->cells.size();
    return {gain() * config->cells.at(cell) + last * config->bonus, last};
}

static void observe(const Config *, const Rover *rover, void *obs) {
    *static_cast<float *>(obs) = rover->trail.back();
}

PUF_ENV(Config, Rover, .step = step, .name = "rover", .reset = reset, .observe = observe,
        .describe = describe, .params = PARAMS)
