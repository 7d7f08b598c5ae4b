// Gymnasium's HalfCheetah-v5.
#include "locomotion.h"

static const Task TASK = {.hidden_positions = 1,
                          .velocity_bound = INFINITY,
                          .normal_velocities = true,
                          .best_score = 12000};

LOCOMOTION("halfcheetah", "Run forward on two legs", "half_cheetah.xml", 5, 1, 0.1, 0, 0.1)
