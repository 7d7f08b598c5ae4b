// RLtools' SAC on its own pendulum, with the settings of its benchmark.
// usage: rltools_sac SEED     Prints the seconds of training, and the mean return afterward.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/algorithms/sac/loop/core/config.h>
#include <rl_tools/rl/loop/steps/evaluation/config.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>
#include <rl_tools/rl/loop/steps/evaluation/operations_generic.h>
// clang-format on

#include "rltools_timing.h"

namespace sac = rlt::rl::algorithms::sac;

struct Settings : sac::loop::core::DefaultParameters<Types, Index, Env> {
    struct SAC_PARAMETERS : sac::DefaultParameters<Types, Index, Env::ACTION_DIM> {
        static constexpr Index ACTOR_BATCH_SIZE = 100, CRITIC_BATCH_SIZE = 100;
    };
};

int main(int, char **arguments) {
    train_and_report<sac::loop::core::Config<Types, Index, Rng, Env, Settings>>(arguments[1]);
}
