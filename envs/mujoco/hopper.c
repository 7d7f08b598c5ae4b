// Gymnasium's Hopper-v5.
#include "locomotion.h"

static bool is_healthy(const Config *config, const mjData *data) {
    for (int i = 2; i < config->model->nq + config->model->nv; i++) {
        if (!within(config->healthy_state_range, state_at(config, data, i))) return false;
    }
    return within(config->healthy_z_range, data->qpos[1]) &&
           within(config->healthy_angle_range, state_at(config, data, 2));
}

static const Task TASK = {
    .hidden_positions = 1, .velocity_bound = 10, .best_score = 4000, .is_healthy = is_healthy};

LOCOMOTION("hopper", "Hop forward on one leg", "hopper.xml", 4, 1, 1e-3, 1, 5e-3,
           PUF_TEXT(healthy_state_range, "-100,100", "low,high: each angle and velocity"),
           PUF_TEXT(healthy_z_range, "0.7,inf", "low,high: the height of the torso"),
           PUF_TEXT(healthy_angle_range, "-0.2,0.2", "low,high: the angle of the torso"))
