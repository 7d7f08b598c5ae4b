"""What a large machine gives, in under eight minutes. Each row runs once, in its own process."""

import functools
import importlib.util
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from gauntlet import without_its_ini
from harness import ROOT, Process
from networks import CONV
from speed import LARGE

from puffer._core.bindings import bfloat16_on
from puffer.envs.cpu import supported_isas
from puffer.system.machine import usable_cpus

ALL_SECONDS, TESTS_SECONDS = 460, 100
SPARE_SECONDS = 30  # that a row may take besides those that are timed
RUNS = {
    "stock breakout": ("breakout", {}),
    "minibatches of 32,768": ("breakout", LARGE),
    "tag": ("tag", {}),
    "Ant, PPO": ("mujoco:ant", {}),
    "HalfCheetah, SAC": (
        "mujoco:halfcheetah",
        {"train.algorithm": "sac", "sac.learning_starts": 1},
    ),
}
NETWORKS = {  # the widest first, since the last rows are the ones that may lack time
    "MLP 3 x 512": ("breakout", LARGE | {"policy.num_layers": 3, "policy.hidden_size": 512}),
    "MinGRU 4 x 128": ("breakout", LARGE | {"policy.network": "mingru", "policy.num_layers": 4}),
    "LSTM 128": ("breakout", LARGE | {"policy.network": "lstm"}),
    "convolutions on sokoban": ("sokoban", CONV | {"vec.total_agents": 4096}),
    "MLP 1 x 128": ("breakout", LARGE),
    "stock breakout": ("breakout", {}),
}
ROUNDED, ON_GPU = {"train.precision": "bfloat16"}, {"train.device": "cuda"}
# What each needs, its settings and its environment variables.
WAYS = {
    "float32": (None, {"train.precision": "float32"}, {}),
    "bfloat16 vectors": ("avx512_bf16", ROUNDED, {"PUFFER_ISA": "avx512"}),
    "AMX": ("AMX", ROUNDED, {"PUFFER_ISA": "amx"}),
    "GPU, no graphs": ("GPU", ON_GPU | {"train.cuda_graphs": False}, {}),
    "GPU": ("GPU", ON_GPU, {}),
    "GPU, TF32": ("GPU", ON_GPU, {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}),
}
TESTS = {
    "AMX": ["tests/learning/test_precision.py"],
    "GPU": ["tests/policy/test_cuda_graphs.py", "-k", "real_gpu"],
}


class Table:
    """Prints each row as it ends, whatever becomes of it."""

    def __init__(self, bench):
        self.bench, self.began, self.failures = bench, time.monotonic(), 0
        self.first = None  # the speed of this part's first row
        self.has = {None, *filter(importlib.util.find_spec, ["mujoco", "pytest", "torch"])}
        if "avx512" in supported_isas() and bfloat16_on("avx512"):
            self.has.add("avx512_bf16")
        if "amx" in supported_isas():
            self.has.add("AMX")

    def part(self, title):
        self.first = None
        print(f"\n{title}", flush=True)

    def row(self, label, job, *needs, seconds=None):
        """`job` takes a timeout, and gives the row's text."""
        left = ALL_SECONDS - (time.monotonic() - self.began)
        lacking = [each for each in needs if each not in self.has] + ["time left"] * (left <= 0)
        timeout = min(seconds or self.bench.seconds + SPARE_SECONDS, left)
        try:
            text = f"skipped: no {lacking[0]}" if lacking else job(timeout)
        except subprocess.TimeoutExpired:
            text, self.failures = f"FAILED: not over in {timeout:.0f} s", self.failures + 1
        except Exception as error:
            lines = str(error).strip().splitlines()[-6:]
            text, self.failures = "FAILED: " + "\n      ".join(lines), self.failures + 1
        print(f"  {label:24} {text}", flush=True)

    def trains(self, env, settings, variables=None, processes=1):
        given = {"env": env, "settings": settings, "variables": variables or {}}
        measure = functools.partial(self.bench.measure, seconds=self.bench.seconds, **given)

        def job(timeout):
            with ThreadPoolExecutor(processes) as pool:
                runs = [
                    *pool.map(
                        lambda _: measure("puffer", "puffer_epochs", timeout), range(processes)
                    )
                ]
            speed, (_, collecting, precision, warnings) = sum(run[0] for run in runs), runs[0]
            self.first = self.first or speed
            text = f"{speed / 1e3:9,.1f}K steps/s {speed / self.first:6.2f}x"
            text += f"  {collecting:4.0%} collecting  {precision}"
            return "\n      ".join([text, *warnings])

        return job

    def find_gpu(self, timeout):
        name = self.bench.measure("puffer", "gpu_name", timeout)
        self.has.add("GPU" if name else None)
        return name or "none"


def passes(arguments, timeout):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-m", "", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
    if result.returncode:
        raise RuntimeError(result.stderr + result.stdout)
    return result.stdout.splitlines()[-1]


def to_850(timeout):
    run = Process("breakout", "--train.stop-score=850", timeout=timeout)
    return f"{run.seconds:.2f} s, ended by {run.summary['stop_reason']}"


def on_threads(table, cpus):
    table.part("breakout without its INI: target 8x on 16 threads, and never slower with more")
    with tempfile.TemporaryDirectory() as folder:
        env = str(without_its_ini("breakout", folder))
        for count in sorted({*(1 << power for power in range(cpus.bit_length())), cpus}):
            table.row(f"threads: {count}", table.trains(env, {"vec.num_threads": count}))
        apart = table.trains(env, {"vec.num_threads": 1}, processes=cpus)
        table.row(f"processes: {cpus}", apart)
    for title, (env, settings) in RUNS.items():
        table.part(title)
        for count in sorted({1, cpus}):
            job = table.trains(env, settings | {"vec.num_threads": count})
            table.row(f"threads: {count}", job, "mujoco" if env.startswith("mujoco:") else None)
    table.part("stock breakout to 850")
    table.row("the whole process", to_850)

    def over_best(size, timeout):
        ratio = table.bench.measure("puffer", "default_over_best", timeout, size=size, cpus=cpus)
        return f"{ratio:.2f}"

    table.part("step: default threads over the best count, target 0.95")
    for size in 256, 4096, 65536:
        table.row(f"{size:,} cartpoles", functools.partial(over_best, size))


def machine(bench):
    table = Table(bench)
    on_threads(table, usable_cpus().usable)
    table.part("hardware, and its tests")
    table.row("GPU", table.find_gpu, "torch")
    for name, arguments in TESTS.items():
        job = functools.partial(passes, arguments)
        table.row(f"tests of {name}", job, name, "pytest", seconds=TESTS_SECONDS)
    for title, (env, settings) in NETWORKS.items():
        table.part(title + ": target 1,200K with AMX, and 4,000K on a GPU" * ("512" in title))
        for label, (need, more, variables) in WAYS.items():
            table.row(label, table.trains(env, settings | more, variables), need)
    print(f"\n{time.monotonic() - table.began:.0f} s in all; rows that failed: {table.failures}")


SUITES = (machine,)
