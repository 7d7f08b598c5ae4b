"""Envs that are not written in our C: Gymnasium's, and MuJoCo's tasks."""

import importlib.util
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from harness import Process, unversioned

MUJOCO = ("Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid")
CLEANRL = {"Hopper": 2383, "HalfCheetah": 1443, "Walker2d": 2288, "Humanoid": 716}
FROZEN = {"train.learning_rate": 0}  # the envs then do the same work as under random actions


def on_both_cores(job):
    def both(index):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(job, [index] * 2))

    return unversioned(both)


def on_one_core(job):
    def pinned(index):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(allowed)})
        try:
            return job(index)
        finally:
            os.sched_setaffinity(0, allowed)

    return unversioned(pinned)


def python_envs(bench):
    jobs = {"stock": bench.job("puffer", "puffer_train", env="gym:CartPole-v1", settings={})}
    bench.compare("training gym:CartPole-v1", jobs, "K steps/s", 1e-3)
    if not importlib.util.find_spec("Box2D"):
        print("\nLunarLander is left out: it needs Box2D")
        return
    env = "LunarLander-v3"
    train = bench.job("puffer", "puffer_train", env=f"gym:{env}", settings=FROZEN, seconds=3)
    alone = bench.job("puffer", "python_envs_alone", env=env, size=16)
    jobs = {
        "training, two cores": unversioned(train),
        "its envs alone, two cores": on_both_cores(alone),
        "training, one core": on_one_core(train),
        "its envs alone, one core": on_one_core(alone),
    }
    bench.compare(f"gym:{env}", jobs, "K steps/s", 1e-3)


def mujoco_speed(bench):
    for task in MUJOCO:
        env, peer = f"mujoco:{task}", f"{task}-v5"
        jobs = {
            "stepping": bench.job("puffer", "puffer_step", env=env, size=32),
            "EnvPool stepping": bench.job("envpool", "envpool_step", env=peer, size=32),
            "training": bench.job("puffer", "puffer_train", env=env, settings=FROZEN),
            "bare mj_step": on_both_cores(bench.job("puffer", "bare_mj_step", env=peer)),
        }
        jobs = {label: job and unversioned(job) for label, job in jobs.items()}
        bench.compare(f"{env}, 32 envs on two cores", jobs, "K steps/s", 1e-3)


def mujoco_scores(bench):
    print("\nstock MuJoCo, by seed: score in Gymnasium's own env (median seconds of training)")
    for task in MUJOCO:
        judged = [f"--env=gym:{task}-v5", "--episodes=32"]
        seeds = range(1 if task in ("Ant", "Humanoid") else 3)  # those take minutes
        runs = [Process(f"mujoco:{task}", f"--seed={seed}", evaluate=judged) for seed in seeds]
        scores = " ".join(f"{run.evaluation['score']:.0f}" for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        print(f"  {task:12}{scores} ({seconds:.0f}); CleanRL: {CLEANRL.get(task)}", flush=True)


SUITES = (python_envs, mujoco_speed, mujoco_scores)
