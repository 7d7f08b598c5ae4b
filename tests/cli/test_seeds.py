"""Several seeds: training them, their mean, and their curve."""

import contextlib
import fcntl
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import ENDLESS, SMALL, cli, flags, spawn, trained, wait_until, weights_of

import puffer
from puffer.cli.plot import curve_of
from puffer.report.intervals import mean_with_margin


def summary_of(seed):
    return json.loads(Path(f"run/seed-{seed}/summary.json").read_text())


def test_each_seed_is_the_run_that_it_would_be_alone():
    result = cli("train", "cartpole", *flags(SMALL), "--seeds=1..2,7", "--run-dir=run")
    scores = [summary_of(seed)["env/score"] for seed in (1, 2, 7)]
    mean, margin = map(float, re.search(r"mean (\S+) \+/- (\S+)", result.stdout).groups())
    expected = np.mean(scores), 4.303 * np.std(scores, ddof=1) / 3**0.5
    assert (mean, margin) == pytest.approx(expected, rel=0.01) and result.returncode == 0
    assert weights_of("run/seed-7") == trained("cartpole", SMALL | {"seed": 7})
    assert cli("plot", "run", "run/seed-1", "--metric=loss/entropy").returncode == 0
    assert Path("plot.png").stat().st_size > 10_000


def test_a_signal_saves_every_seed_and_they_resume_together():
    with spawn("train", "cartpole", *flags(ENDLESS), "--seeds=0..1") as process:
        wait_until(
            lambda: (
                Path("run/seed-0/metrics.jsonl").exists()
                and Path("run/seed-0/metrics.jsonl").stat().st_size
            )
        )
        process.terminate()
        assert process.wait(30) == 143 and summary_of(0)["stop_reason"] == "SIGTERM"
    more = f"--train.total-timesteps={summary_of(0)['agent_steps'] + 1}"
    epoch, settings = summary_of(0)["epoch"], flags(SMALL)[:-1]
    assert cli("train", "cartpole", *settings, "--resume=run", "--seeds=0..1", more).returncode == 0
    assert summary_of(0)["epoch"] == epoch + 1 <= summary_of(1)["epoch"]


@pytest.mark.parametrize(
    ("command", "run"),
    [
        ("train cartpole --seeds=0 --run-dir=out", "out/seed-0"),
        ("sweep cartpole --sweep-dir=out", "out/trials/0000/run"),
    ],
)
def test_no_child_outlives_a_kill(command, run):
    def is_free():
        with Path(run, ".lock").open() as lock, contextlib.suppress(BlockingIOError):
            return not fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    with spawn(*command.split(), "--train.total-timesteps=1e12") as process:
        wait_until(Path(run, "config.ini").exists)
        assert not is_free()
        process.kill()
    wait_until(is_free, 10)


def test_every_seed_starts_as_the_first_did():
    puffer.train("pendulum", SMALL)
    first = ["train", "pendulum", *flags(SMALL), "--load-model-path=latest", "--run-dir=runs/five"]
    assert cli(*first, "--seeds=0..2").returncode == 0
    assert cli("train", "--resume=runs/five", "--seeds=0..3").returncode == 0
    configs = [path.read_text() for path in Path().glob("runs/five/seed-*/config.ini")]
    assert len(configs) == 4 and len({re.sub("(seed|threads) = .*", "", c) for c in configs}) == 1


@pytest.mark.parametrize(
    "flag", ["--seeds=4..1", "--seeds=", "--seeds=0..99999999", "--seed=1", "--x=1"]
)
def test_bad_input_is_refused_once(flag):
    result = cli("train", "cartpole", "--seeds=0..3", flag)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and not Path("runs").exists()


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (5, 2.776), (31, 2.042)])
def test_the_margin_is_students(count, t):
    values = np.arange(count)
    assert mean_with_margin(values)[1] == pytest.approx(t * values.std(ddof=1) / count**0.5, 1e-3)


def test_seeds_that_log_at_different_steps_make_one_curve():
    x, mean, margin = curve_of([[(0, 0), (2, 4), (4, 8)], [(1, 2), (3, 6)]])
    assert (x.tolist(), mean.tolist()) == ([1, 2, 3, 4], [2, 4, 6, 7])
    assert margin == pytest.approx([0, 0, 0, 12.706], 1e-3)


def test_a_new_seed_must_be_like_the_others():
    command = ["train", "cartpole", *flags(SMALL), "--run-dir=run"]
    assert cli(*command, "--seeds=0").returncode == 0
    for more in (["--seeds=0..1", "--resume=auto"], ["--seeds=1"]):
        result = cli(*command, *more, "--env.gravity=2")
        assert result.returncode == 2 and "env.gravity" in result.stderr
    assert not list(Path("run").glob("seed-1*"))
