"""What the defaults learn, on envs that have no INI."""

import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, Process, flags, unversioned

from puffer.envs.building.catalog import find_env
from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import current_isa
from puffer.system.machine import usable_cpus

BUDGET = {"train.total_timesteps": 3_000_000}
FRESH_SEEDS = range(100, 110)  # the defaults were chosen on those from 0

# The score that counts as learned: a published threshold, or else most of what tuning reaches.
BUNDLED = {"acrobot": -100, "breakout": 800, "cartpole": 475, "g2048": 500, "memory": 0.9}
BUNDLED |= {"minatar_asterix": 15, "minatar_breakout": 28, "minatar_freeway": 58}
BUNDLED |= {"minatar_space_invaders": 131, "mountaincar": -120, "pendulum": -200, "pong": 19}
BUNDLED |= {"snake": 40, "sokoban": 7, "squared": 0.9}
OTHERS = {
    "sparse": ("vault", {}, 0.9),
    "delayed": ("exam", {"env.questions": 40, "env.delayed": True}, 0.9),
    "many actions": ("exam", {"env.choices": 256}, 0.9),
    "masked": ("nim", {}, 0.9),
    "quadrotor": ("quadrotor", {}, 0.75),
    "badly scaled": ("boiler", {}, 0.9),
    "key and door": ("maze", {}, 0.9),
    "Deep Sea 20": ("deep_sea", {}, 0.9),
}
# Steps, and the score of RL Zoo's tuned PPO. On MultiRoom it scores 0, after 10M steps.
ZOO = {
    "gym:LunarLander-v3": (1_000_000, 242),
    "mountaincar": (1_000_000, -110),
    "gym:MountainCarContinuous-v0": (100_000, 88),
    "pendulum": (100_000, -172),
    "gym:MiniGrid-DoorKey-5x5-v0": (100_000, 0.96),
    "gym:MiniGrid-Unlock-v0": (100_000, 0.96),
    "gym:MiniGrid-KeyCorridorS3R1-v0": (500_000, 0.95),
    "gym:MiniGrid-MultiRoom-N4-S5-v0": (1_500_000, 0),
    "mujoco:halfcheetah": (1_000_000, 5819),
    "mujoco:hopper": (1_000_000, 2410),
    "mujoco:walker2d": (1_000_000, 3479),
    "mujoco:ant": (1_000_000, 1327),
}
UNITS = {
    "as it is": {},
    **{
        f"{key} {x:g}": {f"env.{key}": x}
        for key in ("reward_unit", "obs_unit")
        for x in (1e-4, 1e4)
    },
    "box 15 to 30": {"env.least_thrust": 15, "env.most_thrust": 30},
    "box 0 to 1000": {"env.least_thrust": 0, "env.most_thrust": 1000},
}


def source_of(name):
    return ROOT / "tests" / "envs" / "gauntlet" / f"{name}.c"


def without_its_ini(name, folder):
    binary = find_env(name).path.with_name(f"{ISAS[current_isa()].envs}.so")
    return shutil.copy(binary, Path(folder, f"{name}.so"))


def scores_of(env, settings, seeds=FRESH_SEEDS, greedy=False):
    """A run of self-play is scored by its rating."""

    episodes = 16 if str(env).startswith("mujoco:") else 128  # or it takes longer than training

    def score(seed):
        given = settings | {"seed": seed, "vec.num_threads": 1}
        run = Process(
            env, *flags(given), evaluate=[f"--episodes={episodes}", *["--greedy"] * greedy]
        )
        return run.summary.get("selfplay/elo", run.evaluation["score"])

    with ThreadPoolExecutor(usable_cpus().usable) as pool:
        return list(pool.map(score, seeds))


def row(label, env, settings, target, seeds=FRESH_SEEDS):
    scores = scores_of(env, settings, seeds)
    reached = f"{sum(each >= target for each in scores)} of {len(scores)}"
    spread = f"{statistics.median(scores):.3g} ({min(scores):.3g} to {max(scores):.3g})"
    print(f"| {label} | {target:g} | {reached} | {spread} |", flush=True)


def rows_without_an_ini(budget=BUDGET):
    for label, (name, settings, target) in OTHERS.items():
        yield label, source_of(name), budget | settings, target
    with tempfile.TemporaryDirectory() as folder:
        for name, target in BUNDLED.items():
            given = budget | ({"policy.network": "lstm"} if name == "memory" else {})
            yield name, without_its_ini(name, folder), given, target


def gauntlet(_):
    print("\nwithout an INI, 3M steps: target, seeds that reach it, median score (range)")
    for each in rows_without_an_ini():
        row(*each)


def long_gauntlet(_):
    print("\nthe same at 10M steps")
    for each in rows_without_an_ini({"train.total_timesteps": 10**7}):
        row(*each)


def zoo(_):
    """As in RL Zoo, the likeliest actions are evaluated, but for MiniGrid."""
    print("\nwithout an INI: steps, RL Zoo's score, our mean, and each seed")
    with tempfile.TemporaryDirectory() as folder:
        for name, (steps, theirs) in ZOO.items():
            env = name if ":" in name else without_its_ini(name, folder)
            scores = scores_of(
                env, {"train.total_timesteps": steps}, FRESH_SEEDS[:3], "MiniGrid" not in name
            )
            each = ", ".join(f"{score:.4g}" for score in scores)
            print(
                f"| {name} | {steps:,} | {theirs:,} | {statistics.mean(scores):.4g} | {each} |",
                flush=True,
            )


def default_time(bench):
    """Run it with --against."""

    def seconds(name, settings):
        return lambda seed: Process(source_of(name), *flags(settings), f"--seed={seed}").summary[
            "uptime"
        ]

    labels = "sparse", "many actions", "masked", "quadrotor", "badly scaled"
    bench.compare("10M steps without an INI", {x: seconds(*OTHERS[x][:2]) for x in labels}, "s", 1)


def units(_):
    print("\nthe quadrotor in other units, 1M steps")
    for label, settings in UNITS.items():
        row(label, source_of("quadrotor"), settings | {"train.total_timesteps": 10**6}, 0.75)


def default_costs(bench):
    jobs = {
        name: unversioned(bench.job("puffer", "share_of_defaults", env=str(source_of(name))))
        for name in ("quadrotor", "vault", "nim")
    }
    bench.compare("the defaults' share of training", jobs, "%", 100)


SUITES = (gauntlet, long_gauntlet, zoo, default_time, units, default_costs)
