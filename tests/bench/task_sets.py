"""What task sets cost, and what filtering gives."""

import tempfile
from pathlib import Path

from harness import Process, flags, unversioned

ROOM = """\
##########
#        #
# $  # . #
#  ## $  #
# .  @   #
#   #  $ #
# $ .    #
#  #   . #
#        #
##########
"""
HELD_OUT = "--tasks=seeds:1000000..1004095"
MIXED = {
    "tasks.one.source": "seeds:0..19999",
    "tasks.two.source": "seeds:20000..39999",
    "tasks.two.env.boxes": 2,
    "tasks.min_episodes": 4,
}
FILTER = {
    f"tasks.{name}.{key}_threshold": value
    for name in ("one", "two")
    for key, value in (("easy", 0.9), ("hard", 0.1))
}


def task_costs(bench):
    sets = {
        "no task sets": {},
        "procedural": {"tasks.a.source": "procedural"},
        "two finite sets, filtered": MIXED | FILTER | {"tasks.two.env.boxes": 1},
    }
    jobs = {
        label: bench.job("puffer", "puffer_train", env="sokoban", settings=each, seconds=4)
        for label, each in sets.items()
    }
    bench.compare("training stock sokoban", jobs)
    for filtered in (False, True):
        jobs = {
            f"{size:,} tasks": unversioned(
                bench.job("puffer", "dealing", size=size, filtered=filtered)
            )
            for size in (10**6, 10**3)
        }
        bench.compare(f"dealing, filter {'on' if filtered else 'off'}", jobs, "ns a task", 1e9)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "million.txt")
        with path.open("w") as file:
            file.writelines(f"; {index}\n{ROOM}\n" for index in range(10**6))
        seconds, memory = bench.measure("puffer", "million_levels", path=str(path))
    print(f"\na million 10 x 10 levels load in {seconds:.1f} s and {memory:.0f} MB")


def sokoban(bench):
    print("\nsokoban, by seed: share of held-out levels solved (seconds)")
    variants = {
        "stock; one box": ({}, []),
        "mixed, filter off; two boxes": (MIXED, ["--env.boxes=2"]),
        "mixed, filter on; two boxes": (MIXED | FILTER, ["--env.boxes=2"]),
    }
    for label, (settings, more) in variants.items():
        runs = [
            Process("sokoban", *flags(settings), f"--seed={seed}", evaluate=[HELD_OUT, *more])
            for seed in range(3)
        ]
        print(
            f"  {label:30}",
            *(f"{run.evaluation['solved']:.3f} ({run.seconds:.0f})" for run in runs),
            flush=True,
        )


SUITES = (task_costs, sokoban)
