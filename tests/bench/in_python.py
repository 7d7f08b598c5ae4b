"""Envs in Python beside their forms in C, and a player's time for one observation."""

import os
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from field import EVALUATION, FIELD, ONE_THREAD
from gauntlet import FRESH_SEEDS
from harness import Process, unversioned

import puffer

# Each is about ten seconds' worth.
BUDGETS = {"chain": 1e7, "heating": 1e7, "mines": 2e6, "jobs": 5e6}


def forms_of(name):
    return {"C": FIELD / f"{name}.c", "Python, compiled": FIELD / "python" / f"{name}.py"}


def speed_job(env, steps, threads, seconds):
    """The run has the sizes of its whole budget, and is stopped early."""

    def job(_):
        marks = []

        def mark(log):
            marks.append((time.perf_counter(), log["agent_steps"]))
            return marks[-1][0] - marks[0][0] < seconds

        settings = {
            "train.total_timesteps": steps,
            "vec.num_threads": threads,
            "train.judge": False,
        }
        with tempfile.TemporaryDirectory() as folder:
            puffer.train(env, settings, run_dir=folder, callback=mark, progress=False)
        taken, made = np.subtract(marks[-1], marks[0])
        return made / taken

    return unversioned(job)


def compiled_speed(bench):
    for name, steps in BUDGETS.items():
        for threads in 1, 2:
            jobs = {
                k: speed_job(x, steps, threads, bench.seconds) for k, x in forms_of(name).items()
            }
            bench.compare(f"training {name}, {threads} threads", jobs)


def compiled_scores(_):
    def score(job):
        env, steps, seed = job
        given = [f"--train.total-timesteps={steps}", f"--seed={seed}", ONE_THREAD]
        return Process(env, *given, evaluate=["--greedy", *EVALUATION]).evaluation["score"]

    print("\ngreedy scores after equal steps, by seed")
    with ThreadPoolExecutor(2) as pool:
        for name, steps in BUDGETS.items():
            for label, env in forms_of(name).items():
                scores = [*pool.map(score, [(env, steps, seed) for seed in FRESH_SEEDS[:4]])]
                each = ", ".join(f"{x:.4g}" for x in scores)
                print(f"| {name} | {label} | {each} | {statistics.mean(scores):.4g} |", flush=True)


def routes(bench):
    from chain_forms import Plain, Vector

    forms = forms_of("chain") | {"a vector in numpy": Vector, "plain Gymnasium": Plain}
    jobs = {label: speed_job(env, 1e7, 1, bench.seconds) for label, env in forms.items()}
    bench.compare("training chain, one thread", jobs)


def starting(bench):
    def job(env, is_cached):
        def seconds(_):
            with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
                os.environ.update({} if is_cached else {"PUFFER_CACHE": folder})
                return Process(env, "--train.total-timesteps=1", "--train.judge=false").seconds

        return unversioned(seconds)

    for name in "chain", "mines":
        c, python = forms_of(name).values()
        jobs = {"C": job(c, True), "Python, first": job(python, False), "Python": job(python, True)}
        bench.compare(f"a whole run of one epoch of {name}", jobs, "s", 1)


def acting(bench):
    jobs = {}
    for name in "cartpole", "pendulum", "connect4", FIELD / "jobs.c":
        with tempfile.TemporaryDirectory() as folder, puffer.make(name) as envs:
            puffer.train(name, {"train.total_timesteps": 1}, run_dir=folder, progress=False)
            player, (obs, info) = puffer.load_player(folder), envs.reset()
        obs = {k: x[0] for k, x in obs.items()} if isinstance(obs, dict) else obs[0]
        mask = info["action_mask"][0] if "action_mask" in info else None
        timer = timeit.Timer(lambda p=player, obs=obs, mask=mask: p.act(obs, mask=mask))
        jobs[Path(name).stem] = unversioned(lambda _, timer=timer: timer.timeit(10_000) / 10_000)
    bench.compare("a player's act, on one observation", jobs, "microseconds", 1e6)


SUITES = (compiled_speed, compiled_scores, routes, starting, acting)
