// Gymnasium's Ant-v5.
#include "locomotion.h"

static bool is_healthy(const Config *config, const mjData *data) {
    for (int i = 0; i < config->model->nq + config->model->nv; i++) {
        if (!isfinite(state_at(config, data, i))) return false;
    }
    const double z = state_at(config, data, 2);
    return config->healthy_z_range.low <= z && z <= config->healthy_z_range.high;
}

static double main_body_x(const Config *config, const mjData *data) {
    return data->xpos[3 * config->body];
}

static double force(const Config *config, const mjData *data, int i) {
    const Range range = config->contact_force_range;
    return mju_clip(data->cfrc_ext[i], range.low, range.high);
}

static double contact_cost(const Config *config, const mjData *data) {
    double sum = 0;
    for (int i = 0; i < 6 * config->model->nbody; i++) sum += pow(force(config, data, i), 2);
    return config->contact_weight * sum;
}

// On every body but the world.
static int contact_forces(const Config *config, const mjData *data, float *obs) {
    const int count = 6 * ((int)config->model->nbody - 1) * config->include_cfrc_ext_in_observation;
    for (int i = 0; data && i < count; i++) obs[i] = (float)force(config, data, 6 + i);
    return count;
}

static const Task TASK = {.hidden_positions = 2,
                          .velocity_bound = INFINITY,
                          .normal_velocities = true,
                          .best_score = 7000,
                          .is_healthy = is_healthy,
                          .progress = main_body_x,
                          .contact_cost = contact_cost,
                          .extras = contact_forces};

LOCOMOTION("ant", "Walk forward on four legs", "ant.xml", 5, 1, 0.5, 1, 0.1,
           PUF_FLOAT(contact_cost_weight, 5e-4, 0, 1e6, "on the sum of squared contact forces"),
           PUF_TEXT(main_body, "1", "the name or number of the body whose speed pays"),
           PUF_TEXT(healthy_z_range, "0.2,1", "low,high: the height of the torso"),
           PUF_TEXT(contact_force_range, "-1,1", "low,high: clips each contact force"),
           PUF_BOOL(include_cfrc_ext_in_observation, true, "the contact forces"))
