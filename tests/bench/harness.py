"""Running rival measurements in turn, and printing their medians and ratios."""

import compileall
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

MEASURE = Path(__file__).with_name("measure.py")
ROOT = Path(__file__).resolve().parents[2]
OWN_PATH = os.environ.get("PYTHONPATH")


class Commit:
    """Another version of puffer, built outside the tree. It borrows this one's dependencies."""

    def __init__(self, name, folder):
        git = ["git", "-C", ROOT]
        found = [*git, "rev-parse", "--short", "--verify", "--end-of-options", f"{name}^{{commit}}"]
        self.name, self.folder = subprocess.check_output(found, text=True).strip(), folder
        archive = subprocess.check_output([*git, "archive", self.name])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        subprocess.run(build, cwd=folder, check=True)
        compileall.compile_dir(Path(folder, "puffer"), quiet=1)  # as build.sh does
        with self.in_use():
            where = [sys.executable, "-c", "import puffer; print(puffer.__file__)"]
            assert subprocess.check_output(where, cwd="/", text=True).startswith(folder)

    def lacks_env(self, name):
        return not Path(self.folder, "envs", name).exists()

    def in_use(self):
        """Processes started inside import this version."""
        return mock.patch.dict(os.environ, PYTHONPATH=self.folder)


class Bench:
    def __init__(self, interpreters, rounds, plot=None, against=None, seconds=2.0):
        self.interpreters = interpreters  # by package
        self.rounds, self.plot, self.against, self.seconds = rounds, plot, against, seconds

    def measure(self, package, name, timeout=None, /, **arguments):
        with tempfile.TemporaryDirectory() as folder:
            command = [self.interpreters[package], MEASURE, name, json.dumps(arguments)]
            variables = {"OPENBLAS_NUM_THREADS": "1"} if package == "puffer" else {}
            options = {"cwd": folder, "env": os.environ | variables, "timeout": timeout}
            result = subprocess.run(command, capture_output=True, text=True, **options)
        if result.returncode:
            raise RuntimeError(f"{name} ended with {result.returncode}:\n{result.stderr[-2000:]}")
        return json.loads(result.stdout.splitlines()[-1])

    def job(self, package, name, **arguments):
        """A function of the round; None for a peer that is not installed."""
        if package in self.interpreters:
            job = lambda _: self.measure(package, name, **arguments)  # noqa: E731
            return job if package == "puffer" else unversioned(job)

    def compare(self, title, jobs, unit="M steps/s", scale=1e-6, rounds=None):
        """Each round runs every job once, so that a slow spell of the machine falls on all."""
        results = {label: [] for label, job in jobs.items() if job}
        earlier = {k: [] for k in results if self.against and not hasattr(jobs[k], "unversioned")}
        for index in range(rounds or self.rounds):
            for label, values in results.items():
                turns = [(contextlib.nullcontext, values)]
                turns += [(self.against.in_use, earlier[label])] if label in earlier else []
                for version, into in turns[:: -1 if index % 2 else 1]:
                    with version():
                        into.append(jobs[label](index) * scale)
        print(f"\n{title} ({unit})")
        first = next(iter(results.values()))
        for label, values in results.items():
            show(label, values, "first / this", first)
            if label in earlier:
                show(f"  at {self.against.name}", earlier[label], "now / then", values)
        return results


def unversioned(job):
    """Marks a job that --against does not run twice: a peer's, or one that uses our internals."""
    job.unversioned = True
    return job


def show(label, values, ratio, others):
    median, spread = statistics.median(values), f"({min(values):.4g} to {max(values):.4g})"
    quotient = statistics.median(others) / median
    print(f"  {label:34} {median:9.4g}  {spread:22} {ratio} = {quotient:.3g}", flush=True)


class Process:
    """A whole `puffer train`, timed from outside."""

    def __init__(self, *arguments, launcher=(), evaluate=None, timeout=None):
        with tempfile.TemporaryDirectory() as folder:
            self.is_current = os.environ.get("PYTHONPATH") == OWN_PATH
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
            subprocess.run(command, check=True, capture_output=True, cwd=folder, timeout=timeout)
            self.seconds = time.perf_counter() - began
            self.rows = list(
                map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
            )
            self.summary = json.loads(Path(folder, "summary.json").read_text())
            if evaluate is not None:
                command = [sys.executable, "-m", "puffer", "eval", folder, "--json", *evaluate]
                self.evaluation = json.loads(subprocess.check_output(command, cwd=folder))


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]
