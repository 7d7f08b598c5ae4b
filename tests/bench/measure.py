"""One measurement in one process: measure.py NAME JSON-ARGUMENTS prints its result.

It runs under each peer's own interpreter, so every function imports what it needs.
"""

import importlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import sys
import time

SECONDS = 1.0


def rate(step, batches, size, seconds=SECONDS):
    """Steps a second, after a warm-up. The clock is read once in many steps."""
    batches, repeats = list(batches), max(1, 1024 // size // 16)
    for actions in batches:
        step(actions)
    began = time.perf_counter()
    for done in itertools.count(1):
        for actions in batches * repeats:
            step(actions)
        if (elapsed := time.perf_counter() - began) > seconds:
            return done * repeats * len(batches) * size / elapsed


def random_actions(space, size):
    import numpy as np

    rng = np.random.default_rng(0)
    if space.shape:
        return rng.uniform(space.low, space.high, (64, size, *space.shape)).astype(np.float32)
    return rng.integers(space.n, size=(64, size), dtype=np.int32)


def version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return str(importlib.import_module(package).__version__)


# ---- Stepping


def puffer_step(env, size, threads=None):
    import puffer

    with puffer.make(env, size, num_threads=threads) as envs:
        envs.reset()
        return rate(
            envs.step, random_actions(envs.single_action_space, envs.num_agents), envs.num_agents
        )


def default_over_best(size, cpus):
    """The thread counts take many short turns, so that the machine's noise falls on all."""
    import statistics

    import puffer

    counts = [None, *(1 << power for power in range((cpus - 1).bit_length()))]
    rates = {puffer.make("cartpole", size, num_threads=count): [] for count in counts}
    for envs in rates:
        envs.reset()
    actions = random_actions(envs.single_action_space, size)[:4]
    for _ in range(15):
        for envs, own in rates.items():
            own.append(rate(envs.step, actions, size, 0.015))
    medians = [statistics.median(own) for own in rates.values()]
    return medians[0] / max(medians)


def pufferlib_step(env, size):
    module = importlib.import_module(f"pufferlib.ocean.{env}.{env}")
    frameskip = {"breakout": {"frameskip": 4}, "pong": {"frameskip": 8}}.get(env, {})
    envs = getattr(module, env.title())(num_envs=size, **frameskip)
    envs.reset()
    return rate(envs.step, random_actions(envs.single_action_space, size), size)


def gymnasium_step(env, size, **options):
    import gymnasium

    envs = gymnasium.make_vec(env, size, "vector_entry_point", **options)
    envs.reset(seed=0)
    return rate(envs.step, random_actions(envs.single_action_space, size), size)


def envpool_step(env, size):
    """The better of one and two threads."""
    import envpool

    rates = []
    for threads in (1, 2):
        envs = envpool.make_gymnasium(env, num_envs=size, num_threads=threads)
        envs.reset()
        rates.append(rate(envs.step, random_actions(envs.action_space, size), size, SECONDS / 2))
    return max(rates)


def gymnax_step(env, size):
    """Inside one jitted scan, with the actions drawn beforehand."""
    import gymnax
    import jax

    single, parameters = gymnax.make(env)
    keys = jax.random.split(jax.random.key(0), (256, size))
    actions = jax.vmap(jax.vmap(single.action_space(parameters).sample))(keys)
    _, start = jax.vmap(single.reset, (0, None))(keys[0], parameters)

    def advance(state, inputs):
        obs, state, reward, *_ = jax.vmap(single.step, (0, 0, 0, None))(
            inputs[0], state, inputs[1], parameters
        )
        return state, (obs, reward)

    scan = jax.jit(lambda state: jax.lax.scan(advance, state, (keys, actions)))
    return rate(lambda state: jax.block_until_ready(scan(state)), [start], 256 * size)


# ---- Training


def puffer_train(env, settings, seconds=2.0, isa=None):
    """Through the command line, which every version has. The first epochs are left out."""
    import subprocess
    from pathlib import Path

    os.environ |= {"PUFFER_ISA": isa} if isa else {}
    command = [sys.executable, "-m", "puffer", "train", env]
    given = [f"--{key}={value}" for key, value in settings.items()]
    # Sizes follow the budget, so a run under the env's own budget settles them.
    with subprocess.Popen([*command, *given, "--run-dir=sized"], stdout=subprocess.PIPE) as process:
        while not Path("sized/config.ini").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    command += [
        "--config=sized/config.ini",
        *given,
        f"--train.total_timesteps={2**60}",
        "--run-dir=run",
    ]
    metrics = Path("run/metrics.jsonl")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any("SPS" in line for line in process.stdout)
        time.sleep(seconds)
        while metrics.read_text().count("\n") < 2 and process.poll() is None:  # long epochs
            time.sleep(0.1)
        process.terminate()
        process.communicate()
    first, *_, last = map(json.loads, metrics.read_text().splitlines())
    return (last["agent_steps"] - first["agent_steps"]) / (last["uptime"] - first["uptime"])


def puffer_epochs(env, settings, seconds, variables):
    """As `puffer bench` does. Also gives collecting's share, the precision, and any warnings."""
    os.environ |= variables
    import logging.handlers

    from puffer.config.entries import entries_from
    from puffer.envs.batch import open_envs
    from puffer.ranks import Ranks
    from puffer.settings import resolve
    from puffer.training.trainer import Trainer

    sized = open_envs(resolve(env, overrides=entries_from(settings)))  # by the run's own budget
    sized.close()
    logging.getLogger("puffer").addHandler(said := logging.handlers.BufferingHandler(1000))
    trainer = Trainer(sized.config.with_settings({"train.total_timesteps": 2**62}), Ranks())
    trainer.start()
    marks = []  # from the end of the first epoch, which touches all memory and captures graphs
    while len(marks) < 2 or marks[-1][0] - marks[0][0] < seconds:
        trainer.run_epoch()
        collecting = trainer.timings.log()["perf/collect"]
        marks.append((time.perf_counter(), trainer.progress.steps, collecting))
    trainer.close()
    elapsed, steps, collecting = (b - a for a, b in zip(marks[0], marks[-1], strict=True))
    warnings = [each.getMessage() for each in said.buffer]
    return steps / elapsed, collecting / elapsed, trainer.precision, warnings


def gpu_name():
    import torch

    return (
        torch.cuda.is_available() and f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    )


def games_a_second(env, settings):
    """Of two players. The policy barely moves, so games are as long whoever plays."""
    import puffer

    summary = puffer.train(env, settings | {"train.learning_rate": 1e-9})
    return summary["episodes"] / 2 / summary["uptime"]


def pufferlib_train(env, compiles=False, workers=0):
    """Its own trainer and default policy: MLP 1 x 128 with GELU, and Muon. Torch has every core."""
    os.environ["TORCHDYNAMO_DISABLE"] = "0" if compiles else "1"
    sys.argv[1:] = []
    from pufferlib import pufferl

    name = f"puffer_{env}"
    arguments = pufferl.load_config(name)
    arguments["rnn_name"] = None
    arguments["vec"] |= {"backend": "Serial", "num_envs": 1}
    if workers:
        arguments["vec"] |= {"backend": "Multiprocessing", "overwork": True}
        arguments["vec"] |= dict.fromkeys(("num_envs", "num_workers", "batch_size"), workers)
    arguments["env"]["num_envs"] = 4096 // max(workers, 1)
    arguments["policy"]["hidden_size"] = 128
    arguments["train"] |= {
        "device": "cpu",
        "compile": compiles,
        "use_rnn": False,
        "update_epochs": 1,
        "batch_size": "auto",
    }
    arguments["train"] |= {"bptt_horizon": 64, "minibatch_size": 32768, "total_timesteps": 10**9}
    envs = pufferl.load_env(name, arguments)
    trainer = pufferl.PuffeRL(
        arguments["train"] | {"env": name}, envs, pufferl.load_policy(arguments, envs)
    )

    def epoch(_):
        trainer.evaluate()
        trainer.train()

    speed = rate(epoch, [None] * 2, 4096 * 64, seconds=2)  # the compiler needs two to warm up
    envs.close()
    return speed


def sb3_cartpole(seed):
    """Seconds of training, with RL Zoo's settings, until the last 100 episodes average 475."""
    import numpy as np
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # faster than two, at this size
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        learning_rate=lambda left: 0.001 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
    )

    def unsolved(*_):
        returns = [episode["r"] for episode in model.ep_info_buffer]
        return len(returns) < 100 or np.mean(returns) < 475

    began = time.perf_counter()
    model.learn(100_000, callback=unsolved)
    return time.perf_counter() - began


def sb3_sac(env, threads, steps=500):
    """Steps a second with its default settings, once it has begun to learn."""
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(threads)
    model = SAC("MlpPolicy", env, seed=0).learn(150)
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - began)


def sb3_sac_pendulum(seed):
    """Seconds of training with the settings of RLtools' benchmark, and the return reached."""
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    sizes = {"batch_size": 100, "policy_kwargs": {"net_arch": [64, 64]}}
    model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=0.001, seed=seed, **sizes)
    began = time.perf_counter()
    model.learn(10_000)
    return time.perf_counter() - began, evaluate_policy(model, model.get_env(), 100)[0]


def sb3_dqn(env, steps, seed, episodes, settings):
    """Seconds of training on one thread, and the return reached."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    network = {"net_arch": [256, 256]}
    model = DQN("MlpPolicy", env, seed=seed, policy_kwargs=network, **settings)
    began = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - began, evaluate_policy(model, model.get_env(), episodes)[0]


def rltools_headers():
    (folder,) = importlib.util.find_spec("rltools").submodule_search_locations
    return f"{folder}/external/rl_tools/include"


def rejax_minatar(seed, steps):
    """Seconds of PPO in pure JAX, with PureJaxRL's settings, once it is compiled; and its score.

    rejax needs gymnax<1, and so an interpreter of its own.
    """
    import jax
    from rejax import PPO

    ppo = PPO.create(
        env="Breakout-MinAtar",
        agent_kwargs={"activation": "relu", "hidden_layer_sizes": (64, 64)},
        num_envs=64,
        num_steps=128,
        num_minibatches=8,
        num_epochs=4,
        learning_rate=0.002,  # it scores far less at PureJaxRL's 0.005, and at 0.0005
        max_grad_norm=0.5,
    )

    def train(run):
        return jax.lax.fori_loop(0, steps // (64 * 128), lambda _, r: ppo.train_iteration(r), run)

    start = ppo.init_state(key := jax.random.PRNGKey(seed))
    compiled = jax.jit(train).lower(start).compile()
    began = time.perf_counter()
    trained = jax.block_until_ready(compiled(start))
    seconds, (_, returns) = time.perf_counter() - began, ppo.eval_callback(ppo, trained, key)
    return seconds, float(returns.mean())


def torch_mm():
    """FLOP a second on two threads, at the best of three sizes."""
    import torch

    torch.set_num_threads(2)
    squares = (torch.rand(side, side) for side in (512, 1024, 2048))
    return max(rate(lambda m: m @ m, [each], 2 * len(each) ** 3, 0.5) for each in squares)


def share_of_defaults(env):
    """Of training's time, that in normalising and in watching for symptoms. Two runs, with and
    without, would differ by less than the machine's noise."""
    import puffer
    from puffer.learning.native import NativeBackend
    from puffer.learning.normalizers import Standardizer
    from puffer.learning.novelty import Explorer
    from puffer.learning.returns import RewardScaler
    from puffer.training.symptoms import Symptoms

    inside = []

    def timed(method):
        def call(*given):
            began = time.perf_counter()
            result = method(*given)
            inside.append(time.perf_counter() - began)
            return result

        return call

    added = {RewardScaler: ["add"], Symptoms: ["observe"], Explorer: ["bonus"]}
    added |= {
        Standardizer: ["first_scaling", "next_scaling"],
        NativeBackend: ["set_scaling", "clamp"],
    }
    for kind, names in added.items():
        for name in names:
            setattr(kind, name, timed(getattr(kind, name)))
    uptime = puffer.train(env, {"train.total_timesteps": 3_000_000})["uptime"]
    return sum(inside) / uptime


# ---- Envs from elsewhere


def python_envs_alone(env, size, seconds=2.0):
    """With random actions, and nothing between the loop and the envs."""
    import gymnasium

    envs = [gymnasium.make(env) for _ in range(size)]
    for seed, each in enumerate(envs):
        each.reset(seed=seed)

    def step(actions):
        for each, action in zip(envs, actions, strict=True):
            if any(each.step(action)[2:4]):
                each.reset()

    return rate(step, random_actions(envs[0].action_space, size)[:8], size, seconds)


def bare_mj_step(env):
    """Steps of the task a second, counting only the time inside mj_step."""
    import gymnasium
    import mujoco

    task, inside, real = gymnasium.make(env), [], mujoco.mj_step

    def timed(*given, **options):
        began = time.perf_counter()
        real(*given, **options)
        inside.append(time.perf_counter() - began)

    mujoco.mj_step = timed
    task.reset(seed=0)
    while sum(inside) < 1.5:
        for action in random_actions(task.action_space, 8).reshape(512, -1):
            if any(task.step(action)[2:4]):
                task.reset()
    return len(inside) / sum(inside)


# ---- Tasks


def million_levels(path):
    """Seconds to load them, and the process's peak memory in MB."""
    from puffer.envs.vector.library import EnvLibrary
    from puffer.system.machine import peak_memory_mb

    began = time.perf_counter()
    assert len(EnvLibrary("sokoban").read_levels(path)) == 10**6
    return time.perf_counter() - began, peak_memory_mb()


def dealing(size, filtered):
    """Seconds to deal and to fold one task, a thousand at a time."""
    import numpy as np

    from puffer.envs.tasks import records
    from puffer.envs.tasks.pools import Filter
    from puffer.envs.tasks.sources import Finite
    from puffer.ranks import Ranks

    source = Finite(range(size), 0, Ranks(), None, Filter(0.9, 0.1, 8, 0.05) if filtered else None)
    finished = np.zeros(1000, records.RECORD)
    finished["perf"] = 0.5

    def deal(_):
        finished["task"] = source.draw(1000)
        source.finish(finished, 0)

    return 1 / rate(deal, range(100), 1000)


# ---- Exports


def header_microseconds(env, calls=300_000):
    """One sampled decision of the stock policy's exported header, built with plain `cc -O2`."""
    import subprocess
    from pathlib import Path

    for command in ["train", env], ["export", env]:
        subprocess.run([sys.executable, "-m", "puffer", *command], check=True, capture_output=True)
    Path("main.c").write_text(f"""
        #include <string.h>
        #include "policy.h"
        int main(void) {{
            float obs[POLICY_OBS_SIZE], actions[POLICY_ACTION_DIMS] = {{0}};
            uint64_t rng = 1;
            memcpy(obs, policy_example_obs, sizeof obs);
            for (int i = 0; i < {calls}; i++) {{
                obs[0] = actions[0];
                policy_act(obs, 0, 0, &rng, actions);
            }}
            return actions[0] < 0;
        }}""")
    subprocess.run(["cc", "-O2", "main.c", "-lm"], check=True)
    began = time.perf_counter()
    subprocess.run(["./a.out"], check=True)
    return (time.perf_counter() - began) / calls * 1e6


if __name__ == "__main__":
    print(f"\n{json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2])))}", flush=True)
    os._exit(0)  # some peers leave threads running
