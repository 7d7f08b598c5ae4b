// Gymnasium's Hopper-v5.
#include "locomotion.h"

static bool is_healthy(const mjModel *model, const mjData *data) {
    bool bounded = true;
    for (int i = 2; i < model->nq; i++) bounded &= fabs(data->qpos[i]) < 100;
    for (int i = 0; i < model->nv; i++) bounded &= fabs(data->qvel[i]) < 100;
    return bounded && data->qpos[1] > 0.7 && fabs(state_at(model, data, 2)) < 0.2;
}

static const Task TASK = {
    .hidden_positions = 1, .velocity_bound = 10, .best_score = 4000, .is_healthy = is_healthy};

LOCOMOTION("hopper", "Hop forward on one leg", "hopper.xml", 4, 1, 1e-3, 1, 5e-3)
