// Times one of RLtools' training loops on its pendulum. Include it after that loop's headers.
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace rlt = rl_tools;
namespace evaluation = rlt::rl::utils::evaluation;
namespace pendulum = rlt::rl::environments::pendulum;

using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Types = rlt::numeric_types::Policy<float>;
using Rng = Device::SPEC::RANDOM::ENGINE<>;
using Env = rlt::rl::environments::Pendulum<pendulum::Specification<float, Index>>;

template <typename Loop>
void train_and_report(const char *seed) {
    Device device;
    static typename Loop::template State<Loop> run;
    rlt::malloc(device, run);
    rlt::init(device, run, std::atoi(seed));
    const auto began = std::chrono::steady_clock::now();
    while (!rlt::step(device, run)) continue;
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

    static evaluation::Result<evaluation::Specification<Types, Index, Env, 256, 200>> result;
    Env env;
    rlt::rl::environments::DummyUI no_display;
    rlt::init(device, env);
    rlt::evaluate(device, env, no_display, rlt::get_actor(run), result, run.rng,
                  rlt::Mode<rlt::mode::Evaluation<>>{});
    std::printf("%f %f\n", seconds.count(), result.returns_mean);
}
