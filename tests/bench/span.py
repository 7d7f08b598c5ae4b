"""Work over span for 16 threads, measured on one core.

The span is the time outside parallel loops, plus each loop's time on 16 threads that never wait for
memory or for each other. `python tests/bench/span.py ENV [KEY=VALUE ...]` shows it by loop.
"""

import contextlib
import ctypes
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ROOT, show

HOOKS = Path(__file__).with_suffix(".c")
THREADS, BARRIER_SECONDS = 16, 3.5e-6  # as measured among 16 Xeon cores
WARMING_SECONDS, SECONDS, MARK_SECONDS = 1.0, 12.0, 0.25
ROWS = {
    "breakout without its INI": ("breakout.so", {"train.total_timesteps": 10**7}),
    "minibatches of 32,768": (
        "breakout",
        {"policy.num_layers": 1, "policy.hidden_size": 128, "vec.total_agents": 4096}
        | {"train.horizon": 64, "train.minibatch_size": 32768, "train.total_timesteps": 10**8},
    ),
    "SAC on HalfCheetah": (
        "mujoco:halfcheetah",
        {"train.algorithm": "sac", "collector.mode": "sync"},
    ),
    "stock tag": ("tag", {}),
}


def build(tree, folder):
    """Links a built tree's objects again, with the hooks. Gives the folder to import from."""
    hooks, library = Path(folder, "span.o"), Path(folder, "library")
    subprocess.run(["cc", "-O2", "-fPIC", f"-I{tree}/csrc", "-c", HOOKS, "-o", hooks], check=True)
    wraps = [f"-Wl,--wrap={name}" for name in set(re.findall(r"__wrap_(\w+)", HOOKS.read_text()))]
    shutil.copytree(Path(tree, "puffer"), library / "puffer")
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", library]
    flags = {"LDFLAGS": " ".join([str(hooks), *wraps])}
    subprocess.run(command, cwd=tree, env=os.environ | flags, check=True)
    return library


def time_loops(env, settings):
    """Needs the hooked library. Gives seconds, steps, and the totals of each kind of loop."""
    # Logs and checkpoints go by the clock, so the run is given that of the imagined machine.
    saved = ctypes.c_int64()
    time.monotonic = lambda: time.perf_counter() - saved.value / 1e9

    from gauntlet import without_its_ini

    import puffer
    from puffer._core import bindings
    from puffer.training.trainer import Trainer

    library = ctypes.CDLL(bindings.__file__)
    table = (ctypes.c_int64 * 6 * 64).in_dll(library, "puf_kinds_of_loop")
    saved = ctypes.c_int64.in_dll(library, "puf_time_saved")
    marks = []

    def run_epoch(trainer, run=Trainer.run_epoch):
        """A callback would have the run log in every epoch."""
        run(trainer)
        if marks and time.perf_counter() - marks[-1][0] < MARK_SECONDS:
            return
        marks.append((time.perf_counter(), trainer.progress.steps, np.array(table)))
        if marks[-1][0] - marks[0][0] > WARMING_SECONDS + SECONDS:
            raise TimeoutError

    env = without_its_ini(env.removesuffix(".so"), ".") if re.fullmatch(r"\w+\.so", env) else env
    Trainer.run_epoch = run_epoch
    with contextlib.suppress(TimeoutError):
        puffer.train(env, settings | {"vec.num_threads": THREADS}, run_dir="run")
    first = next((x for x in marks[:-1] if x[0] - marks[0][0] > WARMING_SECONDS), marks[0])
    seconds, steps, totals = (b - a for a, b in zip(first, marks[-1], strict=True))
    symbols = subprocess.check_output(["nm", "--defined-only", bindings.__file__], text=True)
    names = {int(line.split()[0], 16): line.split()[-1] for line in symbols.splitlines()}
    kinds = zip(marks[-1][2][:, 0], totals[:, 1:] / [1, 1, 1, 1e9, 1e9], strict=True)
    return seconds, steps, [(names[at], *row) for at, row in kinds if row[0]]


class Timing:
    def __init__(self, library, env, settings):
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output(
                [sys.executable, Path(__file__).resolve(), "--child", json.dumps([env, settings])],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(library), "OPENBLAS_NUM_THREADS": "1"},
            )
        self.work, self.steps, self.loops = json.loads(output.splitlines()[-1])
        _, barriers, _, work, span = np.sum([each[1:] for each in self.loops], axis=0)
        self.serial, self.barriers = self.work - work, barriers * BARRIER_SECONDS
        self.span = self.serial + span

    def show(self):
        unit = 1e9 / self.steps
        print(f"{'ns a step':28} {'work':>9} {'span':>9} {'items':>6} {'span of one, µs':>16}")
        for name, loops, _, items, work, span in sorted(self.loops, key=lambda each: -each[-1]):
            times = f"{work * unit:9.1f} {span * unit:9.1f}"
            print(f"{name:28} {times} {items / loops:6.1f} {span / loops * 1e6:16.1f}")
        print(f"{'outside loops':28} {self.serial * unit:9.1f} {self.serial * unit:9.1f}")
        print(f"{'all':28} {self.work * unit:9.1f} {self.span * unit:9.1f}")
        print(f"{'barriers':28} {'':9} {self.barriers * unit:9.1f}")
        ratios = self.work / self.span, self.work / (self.span + self.barriers)
        print("work over span: {:.1f}; with barriers: {:.1f}".format(*ratios))


def span(bench):
    with tempfile.TemporaryDirectory() as now, tempfile.TemporaryDirectory() as then:
        libraries = {"now": build(ROOT, now)}
        if bench.against:
            libraries[f"at {bench.against.name}"] = build(bench.against.folder, then)
        for title, row in ROWS.items():
            rounds = [[Timing(x, *row) for x in libraries.values()] for _ in range(bench.rounds)]
            print(f"\n{title}: work over span for {THREADS} threads")
            for label, timings in zip(libraries, zip(*rounds, strict=True), strict=True):
                slowed = [x.work / (x.span + x.barriers) for x in timings]
                show(label, [x.work / x.span for x in timings], "with barriers / this", slowed)
                speed = statistics.median(x.steps / (x.span + x.barriers) for x in timings)
                print(f"    at most {speed:,.0f} steps/s, with barriers")


SUITES = (span,)

if __name__ == "__main__" and sys.argv[1] == "--child":
    print(json.dumps(time_loops(*json.loads(sys.argv[2]))))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Timing(build(ROOT, scratch), sys.argv[1], dict(x.split("=") for x in sys.argv[2:])).show()
