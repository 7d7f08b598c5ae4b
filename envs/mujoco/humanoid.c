// Gymnasium's Humanoid-v5.
#include "locomotion.h"

static bool is_healthy(const mjModel *model, const mjData *data) {
    return state_at(model, data, 2) > 1 && state_at(model, data, 2) < 2;
}

static double centre_of_mass_x(const mjModel *model, const mjData *data) {
    double moment = 0;
    for (int i = 0; i < model->nbody; i++) moment += model->body_mass[i] * data->xipos[3 * i];
    return moment / mj_getTotalmass(model);
}

static double contact_cost(const mjModel *model, const mjData *data) {
    return fmin(5e-7 * mju_dot(data->cfrc_ext, data->cfrc_ext, 6 * (int)model->nbody), 10);
}

// Inertias, velocities and forces, but for the world's and the free joint's.
static int bodies(const mjModel *model, const mjData *data, float *obs) {
    const int others = (int)model->nbody - 1, joints = (int)mju_max((mjtNum)model->nv - 6, 0);
    if (data) {
        mju_n2f(obs, data->cinert + 10, 10 * others);
        mju_n2f(obs + 10 * others, data->cvel + 6, 6 * others);
        mju_n2f(obs + 16 * others, data->qfrc_actuator + 6, joints);
        mju_n2f(obs + 16 * others + joints, data->cfrc_ext + 6, 6 * others);
    }
    return 22 * others + joints;
}

static const Task TASK = {.hidden_positions = 2,
                          .velocity_bound = INFINITY,
                          .best_score = 8000,
                          .is_healthy = is_healthy,
                          .progress = centre_of_mass_x,
                          .contact_cost = contact_cost,
                          .extras = bodies};

LOCOMOTION("humanoid", "Walk forward upright", "humanoid.xml", 5, 1.25, 0.1, 5, 0.01)
