"""SAC, against its peers and against published scores."""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import Process, flags, unversioned
from networks import race, race_rltools, trains

from puffer.learning.replay import Replay
from puffer.store.files import Folder

SAC = {"train.algorithm": "sac"}
# What both peers do. They update after every step, and we make as many updates after every 32.
PLAIN_SAC = SAC | {"vec.total_agents": 1, "train.horizon": 32, "collector.mode": "sync"}
PLAIN_SAC |= {"policy.layer_norm": False, "train.anneal_lr": False, "train.max_grad_norm": None}
PLAIN_SAC |= {"sac.updates_per_step": 1, "sac.learning_starts": 100, "sac.tau": 0.005}
PLAIN_SAC |= {"sac.actor_interval": 1, "sac.critic_layers": 2, "train.optimizer": "adam"}
PLAIN_SAC |= {"train.gamma": 0.99}
RLTOOLS = PLAIN_SAC | {
    "policy.hidden_size": 64,
    "sac.batch_size": 100,
    "train.learning_rate": 0.001,
}
RLTOOLS |= {"train.total_timesteps": 10_000, "vec.num_threads": 1}
SB3 = PLAIN_SAC | {"policy.hidden_size": 256, "sac.batch_size": 256, "train.learning_rate": 0.0003}

# Steps, and DQN's settings: RL Zoo's for LunarLander, and highway-env's own.
DQN = {
    "LunarLander-v3": (
        50_000,
        {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
        | {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
        | {"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
    ),
    "highway_env:highway-fast-v0": (
        20_000,
        {"learning_rate": 5e-4, "batch_size": 32, "buffer_size": 15_000, "learning_starts": 200}
        | {"target_update_interval": 50, "train_freq": 1, "gamma": 0.8},
    ),
}
BODIES = "HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid"
SCORES = {f"mujoco:{body}": 100_000 for body in BODIES} | {"gym:highway_env:parking-v0": 100_000}
LONG_SCORES = {f"mujoco:{body}": 1_000_000 for body in ("HalfCheetah", "Walker2d", "Ant")}
# These had no part in choosing the defaults.
UNSEEN = "FrozenLake-v1", "Blackjack-v1", "MountainCar-v0"
UNSEEN += "Reacher-v5", "InvertedDoublePendulum-v5", "Swimmer-v5"
SEEDS, EPISODES = (100, 101, 102), 30


def sac_rltools(bench):
    stock = SAC | {"train.total_timesteps": 10_000}
    race_rltools(bench, "rltools_sac.cpp", RLTOOLS, stock, ["--greedy"])


def sac_sb3(bench):
    jobs = {
        "Stable-Baselines3": "stable_baselines3" in bench.interpreters
        and (lambda seed: bench.measure("stable_baselines3", "sb3_sac_pendulum", seed=seed)),
        "puffer": trains("gym:Pendulum-v1", RLTOOLS | {"train.precision": "float32"}, ["--greedy"]),
    }
    race(bench, "SAC on Pendulum-v1, on one thread, with RLtools' settings", jobs)
    env = "HalfCheetah-v5"

    def ours(settings):
        return unversioned(
            bench.job("puffer", "puffer_train", env=f"gym:{env}", settings=settings, seconds=3)
        )

    jobs = {"puffer": ours(SB3), "the same in float32": ours(SB3 | {"train.precision": "float32"})}
    for threads in 1, 2:
        jobs[f"Stable-Baselines3, threads: {threads}"] = bench.job(
            "stable_baselines3", "sb3_sac", env=env, threads=threads
        )
    bench.compare(f"SAC on {env}, with Stable-Baselines3's settings", jobs, "steps/s", 1)


def sac_dqn(bench):
    for env, (steps, settings) in DQN.items():

        def peer(seed, env=env, steps=steps, settings=settings):
            given = {"env": env, "steps": steps, "episodes": EPISODES, "settings": settings}
            return bench.measure("stable_baselines3", "sb3_dqn", seed=seed, **given)

        budget, judged = {"train.total_timesteps": steps}, ["--greedy", f"--episodes={EPISODES}"]
        jobs = {
            "Stable-Baselines3's DQN": "stable_baselines3" in bench.interpreters and peer,
            "puffer": trains(f"gym:{env}", SAC | budget, judged),
        }
        race(bench, f"{env} at {steps:,} steps", jobs)


def show_scores(budgets, algorithms=("sac",), episodes=EPISODES):
    """MuJoCo's tasks are judged in Gymnasium's own envs."""
    print("\nsteps; and for each algorithm, its scores by seed and the median seconds")
    for env, steps in budgets.items():
        kind, _, name = env.partition(":")
        judge = [f"--env=gym:{name}-v5"] * (kind == "mujoco")
        judged, cells = ["--greedy", f"--episodes={episodes}", *judge], [name, f"{steps:,}"]
        for algorithm in algorithms:
            given = flags({"train.algorithm": algorithm, "train.total_timesteps": steps})
            runs = [Process(env, *given, f"--seed={seed}", evaluate=judged) for seed in SEEDS]
            cells.append(", ".join(f"{run.evaluation['score']:.5g}" for run in runs))
            cells.append(f"{statistics.median(run.seconds for run in runs):.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def sac_scores(_):
    show_scores(SCORES)


def sac_long_scores(_):
    show_scores(LONG_SCORES)


def sac_unseen(_):
    budgets = {f"gym:{env}": 20_000 for env in UNSEEN}
    show_scores(budgets, ("sac", "ppo"), episodes=100)


def sac_checkpoints(bench):
    record, capacity = np.dtype([("bytes", np.uint8, 192)]), 1_000_000  # as HalfCheetah's

    def saving(held):
        def job(_):
            with tempfile.TemporaryDirectory() as path, closing(Folder(Path(path))) as folder:
                replay, new = Replay(record, capacity, 3), np.zeros(50_000, record)
                for _ in range(held // len(new)):
                    replay.add(new)
                    began = time.perf_counter()
                    replay.save(folder)
                return time.perf_counter() - began

        return unversioned(job)

    jobs = {"a full buffer": saving(capacity), "a tenth of it": saving(capacity // 10)}
    bench.compare("saving the buffer after 50,000 more steps", jobs, "ms", 1000)


SUITES = (sac_rltools, sac_sb3, sac_dqn, sac_scores, sac_long_scores, sac_unseen, sac_checkpoints)
