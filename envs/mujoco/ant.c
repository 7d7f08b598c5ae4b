// Gymnasium's Ant-v5.
#include "locomotion.h"

static bool is_healthy(const mjModel *model, const mjData *data) {
    bool finite = true;
    for (int i = 0; i < model->nq + model->nv; i++) finite &= !!isfinite(state_at(model, data, i));
    return finite && state_at(model, data, 2) >= 0.2 && state_at(model, data, 2) <= 1;
}

static double torso_x(const mjModel *model, const mjData *data) {
    (void)model;
    return data->xpos[3];
}

static double contact_cost(const mjModel *model, const mjData *data) {
    double sum = 0;
    for (int i = 0; i < 6 * model->nbody; i++) sum += fmin(pow(data->cfrc_ext[i], 2), 1);
    return 5e-4 * sum;
}

// On every body but the world.
static int contact_forces(const mjModel *model, const mjData *data, float *obs) {
    const int count = 6 * ((int)model->nbody - 1);
    for (int i = 0; data && i < count; i++) obs[i] = (float)mju_clip(data->cfrc_ext[6 + i], -1, 1);
    return count;
}

static const Task TASK = {.hidden_positions = 2,
                          .velocity_bound = INFINITY,
                          .normal_velocities = true,
                          .best_score = 7000,
                          .is_healthy = is_healthy,
                          .progress = torso_x,
                          .contact_cost = contact_cost,
                          .extras = contact_forces};

LOCOMOTION("ant", "Walk forward on four legs", "ant.xml", 5, 1, 0.5, 1, 0.1)
