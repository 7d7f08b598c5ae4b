"""What the defaults learn in a CPU minute, against each env's own script.

Run this file to narrow a suite: `field.py field jobs mines --seeds 0 --minutes 0.2`.
Any other flag goes to `puffer train`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gauntlet import FRESH_SEEDS
from harness import Process

from puffer.system.machine import usable_cpus

FIELD = Path(__file__).resolve().with_name("field")
ONE_THREAD = "--vec.num-threads=1"
EVALUATION = ["--episodes=1000", ONE_THREAD]


def baseline(player, env):
    command = [sys.executable, "-m", "puffer", "eval", player, f"--env={env}", "--json"]
    return json.loads(subprocess.check_output([*command, *EVALUATION]))["score"]


def table(title, folder, flags=(), names=(), seeds=FRESH_SEEDS[:3], minutes=1):
    envs = [folder / f"{name}.c" for name in names] or sorted(folder.glob("*.c"))
    baselines = {env: (baseline("random", env), baseline("expert", env)) for env in envs}

    def train(env, seed):
        given = [f"--train.minutes={minutes}", f"--seed={seed}", ONE_THREAD, *flags]
        run = Process(env, *given, evaluate=["--greedy", *EVALUATION])
        chance, script = baselines[env]
        return run.summary["agent_steps"], (run.evaluation["score"] - chance) / (script - chance)

    print(f"\n{title}, {minutes:g} min: steps, each seed, median; 0 is random play, 1 the script")
    medians = []
    with ThreadPoolExecutor(usable_cpus().usable) as pool:
        results = pool.map(lambda job: train(*job), [(env, x) for env in envs for x in seeds])
        for env in envs:
            steps, scores = zip(*(next(results) for _ in seeds), strict=True)
            medians.append(statistics.median(scores))
            millions, each = statistics.median(steps) / 1e6, ", ".join(f"{x:.2f}" for x in scores)
            print(f"| {env.stem} | {millions:.1f}M | {each} | {medians[-1]:.2f} |", flush=True)
    print(f"{sum(each > 1 for each in medians)} of {len(envs)} are over 1")


def field(_, **narrowed):
    table("the field, by reward alone", FIELD, **narrowed)


def field_taught(_, flags=(), **narrowed):
    table("the field, taught by its scripts", FIELD, ["--train.imitate=expert", *flags], **narrowed)


def held_out(_, **narrowed):
    """These envs judge the defaults, and so must have no part in choosing them."""
    table("the held-out envs, by reward alone", FIELD / "held_out", **narrowed)


SUITES = (field, field_taught, held_out)


def main():
    suites = {each.__name__: each for each in SUITES}
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", default=[], metavar="env", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--minutes", type=float)
    options, flags = parser.parse_known_args()
    narrowed = vars(options)
    suites[narrowed.pop("suite")](None, flags=flags, **narrowed)


if __name__ == "__main__":
    main()
