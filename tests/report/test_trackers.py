"""Trackers and plots."""

import errno
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image
from support import KEEP_ALL, SMALL, cli, flags, rewind, rows_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import puffer
from puffer.cli.plot import plot_runs
from puffer.errors import explained
from puffer.report import trackers
from puffer.report.log import RunInfo


def test_tensorboard_holds_the_history_once_even_after_a_resume():
    puffer.train("cartpole", SMALL | KEEP_ALL | {"tensorboard": True}, run_dir="run")
    rewind("run", 3)
    puffer.train(resume="run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss/value")
    expected = [
        (row["agent_steps"], pytest.approx(row["loss/value"]))
        for row in rows_of("run/metrics.jsonl")
    ]
    assert [(event.step, event.value) for event in events] == expected


def test_wandb_records_a_run_offline():
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(Path.cwd())}
    variables |= dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), "")
    options = ["--wandb", "--wandb-project", "my-project", "--wandb-group=my-group", "--tag=my-tag"]
    result = cli("train", "cartpole", *flags(SMALL), *options, "--run-dir=run", env=variables)
    assert result.returncode == 0 and "going on without" not in result.stderr
    assert [path.name for path in Path().iterdir()] == ["run"]
    (record,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert all(
        word in record.read_bytes()
        for word in (b"my-project", b"my-group", b"my-tag", b"loss/value")
    )


def test_a_missing_tracker_names_its_install_command_and_the_run_goes_on(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert puffer.train("cartpole", SMALL | {"wandb": True})["epoch"] == 8
    assert "pip install 'puffer-runtime[wandb]'" in caplog.text


@pytest.mark.parametrize(
    ("fault", "notice"), [("raise", "going on without"), ("hang", "did not finish")]
)
def test_a_failing_tracker_never_stops_a_run(monkeypatch, caplog, fault, notice):
    release = threading.Event()
    monkeypatch.setattr(trackers, "CLOSE_SECONDS", 2 if fault == "raise" else 0.1)
    monkeypatch.setattr(
        trackers.TensorBoard, "report", lambda *_: release.wait() if fault == "hang" else 1 / 0
    )
    assert puffer.train("cartpole", SMALL | {"tensorboard": True})["epoch"] == 8
    assert notice in caplog.text
    release.set()


def test_a_run_goes_on_where_its_tracker_gets_no_descriptor(monkeypatch, caplog):
    def refuse(path):
        raise explained(OSError(errno.EMFILE, "Too many open files"), f"cannot make {path}")

    monkeypatch.setattr(trackers, "Folder", refuse)
    assert puffer.train("cartpole", SMALL | {"tensorboard": True})["epoch"] == 8
    assert "going on without TensorBoard" in caplog.text


def test_a_tracker_that_outlives_its_run_still_writes_in_that_runs_folder(monkeypatch):
    release, report = threading.Event(), trackers.TensorBoard.report
    monkeypatch.setattr(trackers, "CLOSE_SECONDS", 0.1)
    monkeypatch.setattr(trackers.TensorBoard, "report", lambda *a: release.wait() and report(*a))
    earlier = set(threading.enumerate())
    puffer.train("cartpole", SMALL | {"tensorboard": True}, run_dir="run")
    (late,) = (x for x in set(threading.enumerate()) - earlier if x.name == "TensorBoard")
    release.set()
    late.join()
    assert EventAccumulator("run/tensorboard").Reload().Scalars("epoch")[-1].value == 8


def test_tensorboard_and_plots_take_rows_with_any_key_missing():
    row = {"agent_steps": 5, "uptime": 1.0, "env/score": 2.0}
    rows = [{k: v for k, v in row.items() if k != key} for key in row]
    board = trackers.TensorBoard(RunInfo("cartpole", Path(), 9, "native", 1, "baseline"), Path())
    for each in rows:
        board.report(each)
    board.close()
    assert len(EventAccumulator("tensorboard").Reload().Scalars("env/score")) == 1
    Path("plot.svg").write_bytes(plot_runs({"run": [rows]}, "env/score", "svg"))
    assert "seconds" in Path("plot.svg").read_text()


def test_plot_draws_several_runs_whatever_their_names():
    for name in ("_first", r"$\oops$"):
        puffer.train("cartpole", SMALL, run_dir=name)
    with Path("_first/metrics.jsonl").open("a") as metrics:
        metrics.write('{"torn')
    assert cli("plot", "_first", r"$\oops$", "--out=both.png").returncode == 0
    assert Image.open("both.png").size == (1200, 480)
    unknown = cli("plot", "_first", "--metric=luck")
    assert unknown.returncode == 2 and "has logged no env/luck" in unknown.stderr
