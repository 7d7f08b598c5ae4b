"""Times puffer and each installed peer in turn. Run it with nothing else running."""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import elsewhere
import field
import gauntlet
import in_python
import machine
import modes
import networks
import precision
import sac
import search
import self_play
import span
import speed
import task_sets
import teams
from harness import Bench, Commit

from puffer.envs.cpu import current_isa
from puffer.system.machine import usable_cpus

SUITES = {
    each.__name__: each
    for module in (
        speed,
        networks,
        elsewhere,
        gauntlet,
        field,
        in_python,
        precision,
        sac,
        search,
        teams,
        task_sets,
        modes,
        machine,
        span,
        self_play,
    )
    for each in module.SUITES
}
PEERS = ("pufferlib", "envpool", "gymnasium", "gymnax", "stable_baselines3", "rltools", "rejax")


def find_peers(pythons):
    """Each comes from the last interpreter that has it."""
    found, versions = {"puffer": sys.executable}, {}
    for package in PEERS:
        for python in reversed([sys.executable, *map(os.path.abspath, pythons)]):
            try:
                versions[package] = Bench({package: python}, 1).measure(
                    package, "version", package=package
                )
            except RuntimeError:
                continue
            found[package] = python
            break
    return found, versions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        help="an interpreter with peers; the last that has one wins",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each row of suite machine")
    parser.add_argument("--plot", metavar="FILE", help="draw score against seconds")
    parser.add_argument("--against", metavar="COMMIT", help="also time that commit, in turn")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    interpreters, versions = find_peers(options.python)
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{cpu[1] if cpu else platform.machine()}, {usable_cpus().usable} CPUs, {current_isa()}")
    print(
        f"Python {platform.python_version()};",
        *(f"{p} {versions.get(p, 'absent')};" for p in PEERS),
    )
    with tempfile.TemporaryDirectory() as folder:
        against = options.against and Commit(options.against, folder)
        bench = Bench(interpreters, options.rounds, options.plot, against, options.seconds)
        for name in options.suites or SUITES:
            SUITES[name](bench)


if __name__ == "__main__":
    main()
