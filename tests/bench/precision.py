"""What bfloat16 does to scores."""

import math
import statistics

from gauntlet import BUDGET, rows_without_an_ini, scores_of, source_of

import puffer

PRECISIONS = ("float32", "bfloat16")


def compare(label, env, settings):
    sides = [scores_of(env, settings | {"train.precision": each}) for each in PRECISIONS]
    means, spreads = map(statistics.mean, sides), [*map(statistics.stdev, sides)]
    (plain, rounded), error = means, math.hypot(*spreads) / math.sqrt(len(sides[0]))
    gain = (rounded - plain) / error if error else 0
    cells = f"{plain:.4g} ({spreads[0]:.2g})", f"{rounded:.4g} ({spreads[1]:.2g})", f"{gain:+.1f}"
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def precision_by_default(_):
    print("\nwithout an INI: mean (spread) in each precision, and the gain in standard errors")
    for gap in 0.02, 0.002:
        compare(f"scales, gap {gap}", source_of("scales"), BUDGET | {"env.gap": gap})
    for label, env, settings, _ in rows_without_an_ini():
        compare(label, env, settings)


def precision_in_stock_runs(_):
    print("\nstock settings: mean (spread) in each precision, and the gain in standard errors")
    for env in puffer.env_names():
        compare(env, env, {})


SUITES = (precision_by_default, precision_in_stock_runs)
