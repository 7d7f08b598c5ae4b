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
PLAIN_SAC |= {"sac.actor_interval": 1}
RLTOOLS = PLAIN_SAC | {
    "policy.hidden_size": 64,
    "sac.batch_size": 100,
    "train.learning_rate": 0.001,
}
RLTOOLS |= {"train.total_timesteps": 10_000, "vec.num_threads": 1}
SB3 = PLAIN_SAC | {"policy.hidden_size": 256, "train.learning_rate": 0.0003}

# Steps, seeds, RL Zoo's score, and the env that judges where that is another.
SCORES = [
    ("gym:Pendulum-v1", 20_000, 5, -157, None),
    ("gym:MountainCarContinuous-v0", 50_000, 5, 95, None),
    ("gym:LunarLander-v3", 50_000, 4, None, None),
    ("gym:highway_env:parking-v0", 100_000, 1, -6.8, None),
    ("mujoco:halfcheetah", 150_000, 3, None, "gym:HalfCheetah-v5"),
]
LONG_SCORES = [
    (f"mujoco:{task.lower()}", 1_000_000, 2, score, f"gym:{task}-v5")
    for task, score in {"HalfCheetah": 9535, "Walker2d": 3863, "Ant": 4616}.items()
]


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


def show_scores(rows):
    print("\nSAC's defaults: steps, RL Zoo's score, ours by seed, and the median seconds")
    for env, steps, seeds, theirs, judge in rows:
        judged = [
            "--greedy",
            *([f"--env={judge}", "--episodes=16"] if judge else ["--episodes=128"]),
        ]
        given = flags(SAC | {"train.total_timesteps": steps})
        runs = [Process(env, *given, f"--seed={100 + n}", evaluate=judged) for n in range(seeds)]
        scores = ", ".join(f"{run.evaluation['score']:.5g}" for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        print(f"| {env} | {steps:,} | {theirs or ''} | {scores} | {seconds:.0f} |", flush=True)


def sac_scores(_):
    show_scores(SCORES)


def sac_long_scores(_):
    show_scores(LONG_SCORES)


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


SUITES = (sac_rltools, sac_sb3, sac_scores, sac_long_scores, sac_checkpoints)
