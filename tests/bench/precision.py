"""What bfloat16 does to scores."""

import math
import statistics

from gauntlet import BUDGET, rows_without_an_ini, scores_of, source_of
from harness import Process, flags

import puffer
from puffer._core.bindings import bfloat16_on
from puffer.envs.cpu import current_isa

PRECISIONS = ("float32", "bfloat16")
# Twenty whole runs of each of these take from several minutes to an hour.
CUT_SHORT = dict.fromkeys(
    ("arena", "connect4", "g2048", "leduc", "minatar_breakout", "sokoban"), BUDGET
)
CUT_SHORT |= {
    f"mujoco:{task}": {"train.total_timesteps": 100_000}
    for task in ("hopper", "halfcheetah", "walker2d", "ant", "humanoid")
}


def compare(label, env, settings):
    probe = settings | {"train.precision": "bfloat16", "train.total_timesteps": 1}
    if Process(env, *flags(probe)).summary["precision"] == "float32":
        print(f"| {label} | no layer is rounded | | |", flush=True)
        return
    sides = [scores_of(env, settings | {"train.precision": each}) for each in PRECISIONS]
    means, spreads = map(statistics.mean, sides), [*map(statistics.stdev, sides)]
    (plain, rounded), error = means, math.hypot(*spreads) / math.sqrt(len(sides[0]))
    gain = (rounded - plain) / error if error else 0
    cells = f"{plain:.4g} ({spreads[0]:.2g})", f"{rounded:.4g} ({spreads[1]:.2g})", f"{gain:+.1f}"
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def has_bfloat16():
    if not (found := bfloat16_on(current_isa())):
        print("\nprecisions are not compared: this CPU has no bfloat16")
    return found


def precision_by_default(_):
    if not has_bfloat16():
        return
    print("\nwithout an INI: mean (spread) in each precision, and the gain in standard errors")
    for gap in 0.02, 0.002:
        compare(f"scales, gap {gap}", source_of("scales"), BUDGET | {"env.gap": gap})
    for label, env, settings, _ in rows_without_an_ini():
        compare(label, env, settings)


def precision_in_stock_runs(_):
    if not has_bfloat16():
        return
    print("\nstock settings: mean (spread) in each precision, and the gain in standard errors")
    for env in dict.fromkeys([*puffer.env_names(), *CUT_SHORT]):
        compare(env, env, CUT_SHORT.get(env, {}))


SUITES = (precision_by_default, precision_in_stock_runs)
