// Gymnasium's Humanoid-v5.
#include "locomotion.h"

static bool is_healthy(const Config *config, const mjData *data) {
    return within(config->healthy_z_range, state_at(config, data, 2));
}

static double centre_of_mass_x(const Config *config, const mjData *data) {
    const mjModel *model = config->model;
    double moment = 0;
    for (int i = 0; i < model->nbody; i++) moment += model->body_mass[i] * data->xipos[3 * i];
    return moment / mj_getTotalmass(model);
}

static double contact_cost(const Config *config, const mjData *data) {
    const double sum = mju_dot(data->cfrc_ext, data->cfrc_ext, 6 * (int)config->model->nbody);
    const Range range = config->contact_cost_range;
    return fmax(fmin(config->contact_weight * sum, range.high), range.low);
}

// Inertias, velocities and forces, but for the world's and the free joint's.
static int bodies(const Config *config, const mjData *data, float *obs) {
    const int others = (int)config->model->nbody - 1;
    const int joints = (int)mju_max((mjtNum)config->model->nv - 6, 0);
    const int inertias = 10 * others * config->include_cinert_in_observation;
    const int velocities = 6 * others * config->include_cvel_in_observation;
    const int torques = joints * config->include_qfrc_actuator_in_observation;
    const int contacts = 6 * others * config->include_cfrc_ext_in_observation;
    if (data) {
        mju_n2f(obs, data->cinert + 10, inertias);
        mju_n2f(obs + inertias, data->cvel + 6, velocities);
        mju_n2f(obs + inertias + velocities, data->qfrc_actuator + 6, torques);
        mju_n2f(obs + inertias + velocities + torques, data->cfrc_ext + 6, contacts);
    }
    return inertias + velocities + torques + contacts;
}

static const Task TASK = {.hidden_positions = 2,
                          .velocity_bound = INFINITY,
                          .best_score = 8000,
                          .is_healthy = is_healthy,
                          .progress = centre_of_mass_x,
                          .contact_cost = contact_cost,
                          .extras = bodies};

LOCOMOTION("humanoid", "Walk forward upright", "humanoid.xml", 5, 1.25, 0.1, 5, 0.01,
           PUF_FLOAT(contact_cost_weight, 5e-7, 0, 1e6, "on the sum of squared contact forces"),
           PUF_TEXT(contact_cost_range, "-inf,10", "low,high: clips the contact cost"),
           PUF_TEXT(healthy_z_range, "1,2", "low,high: the height of the torso"),
           PUF_BOOL(include_cinert_in_observation, true, "the bodies' masses and inertias"),
           PUF_BOOL(include_cvel_in_observation, true, "the bodies' velocities"),
           PUF_BOOL(include_qfrc_actuator_in_observation, true, "the actuators' forces"),
           PUF_BOOL(include_cfrc_ext_in_observation, true, "the contact forces"))
