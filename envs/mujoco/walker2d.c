// Gymnasium's Walker2d-v5.
#include "locomotion.h"

static bool is_healthy(const Config *config, const mjData *data) {
    return within(config->healthy_z_range, data->qpos[1]) &&
           within(config->healthy_angle_range, state_at(config, data, 2));
}

static const Task TASK = {
    .hidden_positions = 1, .velocity_bound = 10, .best_score = 6000, .is_healthy = is_healthy};

LOCOMOTION("walker2d", "Walk forward on two legs", "walker2d_v5.xml", 4, 1, 1e-3, 1, 5e-3,
           PUF_TEXT(healthy_z_range, "0.8,2", "low,high: the height of the torso"),
           PUF_TEXT(healthy_angle_range, "-1,1", "low,high: the angle of the torso"))
