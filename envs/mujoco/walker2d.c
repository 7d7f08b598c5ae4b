// Gymnasium's Walker2d-v5.
#include "locomotion.h"

static bool is_healthy(const mjModel *model, const mjData *data) {
    return data->qpos[1] > 0.8 && data->qpos[1] < 2 && fabs(state_at(model, data, 2)) < 1;
}

static const Task TASK = {
    .hidden_positions = 1, .velocity_bound = 10, .best_score = 6000, .is_healthy = is_healthy};

LOCOMOTION("walker2d", "Walk forward on two legs", "walker2d_v5.xml", 4, 1, 1e-3, 1, 5e-3)
