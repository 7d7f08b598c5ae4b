"""Running rival measurements in turn, and printing their medians and ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEASURE = Path(__file__).with_name("measure.py")


class Bench:
    def __init__(self, interpreters, rounds, plot=None):
        self.interpreters = interpreters  # by package
        self.rounds, self.plot = rounds, plot

    def measure(self, package, name, /, **arguments):
        with tempfile.TemporaryDirectory() as folder:
            command = [self.interpreters[package], MEASURE, name, json.dumps(arguments)]
            variables = {"OPENBLAS_NUM_THREADS": "1"} if package == "puffer" else {}
            result = subprocess.run(
                command, capture_output=True, text=True, cwd=folder, env=os.environ | variables
            )
        if result.returncode:
            raise RuntimeError(f"{name} failed:\n{result.stderr[-2000:]}")
        return json.loads(result.stdout.splitlines()[-1])

    def job(self, package, name, **arguments):
        """A function of the round; None for a peer that is not installed."""
        if package in self.interpreters:
            return lambda _: self.measure(package, name, **arguments)

    def compare(self, title, jobs, unit="M steps/s", scale=1e-6, rounds=None):
        """Each round runs every job once, so that a slow spell of the machine falls on all."""
        results = {label: [] for label, job in jobs.items() if job}
        for index in range(rounds or self.rounds):
            for label, values in results.items():
                values.append(jobs[label](index) * scale)
        print(f"\n{title} ({unit})")
        first = statistics.median(next(iter(results.values())))
        for label, values in results.items():
            median = statistics.median(values)
            spread = f"({min(values):.4g} to {max(values):.4g})"
            print(
                f"  {label:34} {median:9.4g}  {spread:22} first / this = {first / median:.3g}",
                flush=True,
            )
        return results


class Process:
    """A whole `puffer train`, timed from outside."""

    def __init__(self, *arguments, launcher=(), evaluate=None):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            command = [
                sys.executable,
                *launcher,
                "-m",
                "puffer",
                "train",
                *map(str, arguments),
                f"--run-dir={folder}",
            ]
            subprocess.run(command, check=True, capture_output=True)
            self.seconds = time.perf_counter() - began
            self.rows = list(
                map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
            )
            self.summary = json.loads(Path(folder, "summary.json").read_text())
            if evaluate is not None:
                command = [sys.executable, "-m", "puffer", "eval", folder, "--json", *evaluate]
                self.evaluation = json.loads(subprocess.check_output(command))


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]
