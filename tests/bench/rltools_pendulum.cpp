// RLtools' PPO on its own pendulum, with the settings of its benchmark.
// usage: rltools_pendulum SEED     Prints the seconds of training, and the mean return afterward.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/loop/steps/evaluation/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/loop/steps/evaluation/operations_generic.h>
// clang-format on

#include "rltools_timing.h"

namespace ppo = rlt::rl::algorithms::ppo;

struct Settings : ppo::loop::core::DefaultParameters<Types, Index, Env> {
    static constexpr Index N_ENVIRONMENTS = 4, ON_POLICY_RUNNER_STEPS_PER_ENV = 1024;
    static constexpr Index BATCH_SIZE = 256, EPISODE_STEP_LIMIT = 200;
    static constexpr Index STEP_LIMIT = 300000 / 4096 + 1;
    static constexpr bool NORMALIZE_OBSERVATIONS = true;
    struct PPO_PARAMETERS : ppo::DefaultParameters<Types, Index, BATCH_SIZE> {
        static constexpr float GAMMA = 0.9, ACTION_ENTROPY_COEFFICIENT = 0, INITIAL_ACTION_STD = 2;
        static constexpr Index N_EPOCHS = 2;
    };
};

int main(int, char **arguments) {
    train_and_report<ppo::loop::core::Config<Types, Index, Rng, Env, Settings>>(arguments[1]);
}
