"""puffer train --seeds: a process for each seed, side by side on the usable CPUs."""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from puffer._core import bindings
from puffer.cli.console import complain
from puffer.config.entries import Entry, last_value
from puffer.config.resuming import check_resumable, saved_entries
from puffer.envs.batch import open_envs
from puffer.errors import BadInput
from puffer.ranks import under_torchrun
from puffer.report import formats
from puffer.report.intervals import mean_with_margin
from puffer.report.log import finite, quietly
from puffer.store.checkpoints import read_run
from puffer.store.files import user_path, writing
from puffer.store.run_folder import RunFolder
from puffer.system.machine import usable_cpus
from puffer.system.processes import start_child
from puffer.training.pacing import Clock, planned_steps, with_steps
from puffer.training.request import Request
from puffer.training.warm_start import START

MAX_SEEDS = 10_000
POLL_SECONDS = 0.02
OTHER_SCORES = ("eval/score", "selfplay/elo")


def parse_seeds(text: str) -> list[int]:
    parts = [
        re.fullmatch(r"\s*(\d{1,18})(?:\.\.(\d{1,18}))?\s*", p, re.ASCII) for p in text.split(",")
    ]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else () for part in parts]
    if not all(ranges) or sum(map(len, ranges)) > MAX_SEEDS:
        raise BadInput(f"--seeds must be like 0..4 or 1,5,9, and at most {MAX_SEEDS:,} of them")
    return list(dict.fromkeys(seed for each in ranges for seed in each))


def train_seeds(request: Request, seeds: Sequence[int]) -> int:
    """Gives the exit status."""
    if under_torchrun() or any(entry.key == "base.seed" for entry in request.overrides):
        raise BadInput("--seeds goes with neither --seed nor torchrun")
    cpus = usable_cpus().usable
    width = min(len(seeds), cpus)
    folder, request, like = _prepare(request, seeds, cpus // width)
    command = _command(request, threads=cpus // width)
    print(
        formats.printable(f"training {formats.several(len(seeds), 'seed')} in {folder}"), flush=True
    )
    bindings.defer_signals(True)
    is_new = {seed: not RunFolder(folder / f"seed-{seed}").has_begun for seed in seeds}
    statuses = _run_all({seed: command + like * is_new[seed] for seed in seeds}, folder, width)
    if number := bindings.deferred_signal():
        return 128 + number
    summaries = [_summary(folder, seed) for seed in seeds if statuses[seed] == 0]
    is_rated = any("selfplay/elo" in each for each in summaries)  # env/score is against itself
    for key in OTHER_SCORES if is_rated else ("env/score", *OTHER_SCORES):
        _report_mean(key, [score for each in summaries if (score := finite(each, key)) is not None])
    if len(summaries) == len(seeds):
        return 0
    return 2 if set(statuses.values()) == {2} else 1


def _command(request: Request, threads: int) -> list[str]:
    """All but the seed and its folder."""
    command = [sys.executable, "-m", "puffer", "train", f"--vec.num-threads={threads}"]
    if request.env:
        command.append(request.env)
    if request.config_file:
        command.append(f"--config={request.config_file}")
    if request.resume:
        command.append("--resume=auto")
    return command + [f"--{entry.key}={entry.value}" for entry in request.overrides]


def _prepare(
    request: Request, seeds: Sequence[int], threads: int
) -> tuple[Path, Request, list[str]]:
    """Gives the folder, the request, and more flags for a seed that a resume has yet to start.

    Bad settings are refused once, and before there is a folder.
    """
    given = request.run_dir if request.resume in (None, "auto") else user_path(request.resume)
    if request.resume == "latest":
        given = request.run_dir or RunFolder.find("latest").path.parent
    if request.resume == "auto" and not given:
        raise BadInput("--resume=auto continues what is in --run-dir: give that too")
    if given and RunFolder(given).holds_run:
        raise BadInput(f"{given} holds one run, and --seeds needs a folder for several")
    inside = RunFolder(given).seeds() if given else []
    begun = [run for run in inside if run.path.name.startswith("seed-") and run.has_begun]
    if request.resume not in (None, "auto") and not begun:
        raise BadInput(f"there are no seeds in {given}")
    for run in (RunFolder(given / f"seed-{seed}") for seed in seeds) if given else ():
        if not (request.resume and run.has_begun):
            run.check_free()
    earlier = read_run(begun[0]) if begun else None
    config = request.config(earlier if request.resume else None)
    if config.guessed:  # all must have the same sizes
        first = earlier and last_value(saved_entries(earlier), "train.total_timesteps")
        own = config.with_settings({"vec.num_threads": config.vec.num_threads or threads})
        steps = first or planned_steps(request, own, Clock())
        request = with_steps(request, config, steps)
        with quietly():
            config = request.config()
    if earlier and earlier.state:  # a new seed must be like the others
        with quietly(), closing(open_envs(config)) as batch:
            check_resumable(
                batch.config, earlier.state["settings"] | {"base.seed": config.base.seed}
            )
    start = Entry(START, config.base.load_model_path, "--seeds")  # `latest` moves as they train
    request = replace(request, overrides=[*request.overrides, start])
    like = (
        [f"--config={begun[0].config}"]
        if begun and request.resume and not request.config_file
        else []
    )
    return given or RunFolder.new(config.definition.name).path, request, like


def _run_all(commands: dict[int, list[str]], folder: Path, width: int) -> dict[int, int]:
    waiting, statuses = list(reversed(commands)), {}
    notices_from: dict[int, int] = {}
    running: dict[int, subprocess.Popen[bytes]] = {}
    while running or waiting:
        bindings.mark_progress()  # each has a watchdog of its own
        if number := bindings.deferred_signal():
            waiting.clear()
            for process in running.values():
                process.send_signal(number)
        if waiting and len(running) < width:
            seed = waiting.pop()
            running[seed], notices_from[seed] = _start(commands[seed], folder, seed)
        time.sleep(POLL_SECONDS)
        for seed in [seed for seed, process in running.items() if process.poll() is not None]:
            statuses[seed] = running.pop(seed).returncode
            _report(folder, seed, statuses[seed], notices_from[seed])
    return statuses


def _start(command: list[str], folder: Path, seed: int) -> "tuple[subprocess.Popen[bytes], int]":
    """Gives where its notices begin too, after any earlier ones."""
    own = [f"--seed={seed}", f"--run-dir={folder / f'seed-{seed}'}"]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"seed-{seed}.txt").open("ab") as notices:
            first = notices.tell()
            return start_child(command + own, stdout=subprocess.DEVNULL, stderr=notices), first


def _summary(folder: Path, seed: int) -> dict[str, float]:
    return RunFolder(folder / f"seed-{seed}").summary()


def _report(folder: Path, seed: int, status: int, notices_from: int) -> None:
    notices = (folder / f"seed-{seed}.txt").read_bytes()[notices_from:]
    for line in notices.decode(errors="replace").splitlines():
        complain(f"seed {seed}: {line.removeprefix('puffer: ')}")
    if status:
        result = f"ended with status {status}"
    elif (rating := finite(summary := _summary(folder, seed), "selfplay/elo")) is not None:
        result = f"rating {round(rating)}"
    else:
        result = f"score {formats.number(finite(summary, 'env/score'))}"
    print(f"seed {seed}: {result}", flush=True)


def _report_mean(key: str, scores: list[float]) -> None:
    if scores:
        mean, margin = (formats.number(float(each)) for each in mean_with_margin(scores))
        interval = f" +/- {margin} (95% interval)" if len(scores) > 1 else ""
        print(f"{key}: mean {mean}{interval} over {formats.several(len(scores), 'seed')}")
