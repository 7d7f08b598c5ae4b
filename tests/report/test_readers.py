"""Every reader of a log carries on, whatever the log lacks."""

import dataclasses
import io
import json
import math
import os
from pathlib import Path

import pytest
from rich.console import Console
from support import SMALL, rows_of

import puffer
from puffer.report.dashboard import Dashboard, sparkline
from puffer.report.formats import Lines
from puffer.report.log import RunInfo, recordable
from puffer.training.trainer import Trainer

INFO = RunInfo("cartpole", Path("run"), 2048, "native", 2, "avx2")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    puffer.train("cartpole", SMALL, run_dir=folder)
    return rows_of(folder / "metrics.jsonl")[-1]


def lines(stream, info):
    return Lines(info, stream)


def dashboard(stream, info):
    return Dashboard(info, Console(file=stream, force_terminal=True, color_system=None, width=100))


def shown(reader, *logs, info=INFO):
    stream = io.StringIO()
    reporter = reader(stream, info)
    for log in logs:
        reporter.report(log)
    reporter.close()
    return stream.getvalue()


def test_dict_get_default():
    assert puffer.dict_get_default({"a": 0}, "a", 5) == 0
    assert [puffer.dict_get_default(log, "a", 5) for log in ({}, {"a": None}, None)] == [5] * 3


@pytest.mark.parametrize("reader", [lines, dashboard])
def test_any_key_may_be_missing_or_nan(reader, log):
    for key in log:
        without = {k: v for k, v in log.items() if k != key}
        assert "SPS" in shown(reader, without, log | {key: math.nan}, log | {key: None})
        assert json.dumps(recordable(log | {key: math.nan})) == json.dumps(without)


def test_a_missing_value_is_a_dash():
    assert shown(lines, {}).startswith("steps -  SPS -  uptime -  left -  score -")
    assert "- / 2.05K steps, - left" in shown(dashboard, {})


def test_a_run_finishes_whichever_key_is_dropped(log, monkeypatch):
    whole = Trainer.log
    for key in log:
        monkeypatch.setattr(
            Trainer, "log", lambda self, key=key: {k: v for k, v in whole(self).items() if k != key}
        )
        summary = puffer.train("cartpole", SMALL)
        assert summary["stop_reason"] == "total_timesteps"
        assert key not in summary or key.startswith("util/")


def test_users_text_stays_text():
    info = dataclasses.replace(INFO, env="[red]x[/oops]", folder=Path("a\x1b]0;b"))
    text = shown(dashboard, {"env/[bold]": 1}, info=info)
    assert "[red]x[/oops]" in text and "[bold]" in text and "\x1b]0" not in text


def test_the_sparkline_spans_the_history():
    assert sparkline(range(800), 8) == "▁▂▃▄▅▆▇█"
    assert (sparkline([], 8), sparkline([3, 3], 8)) == ("-", "▁▁")


def test_a_full_pipe_blocks_nothing():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    filled = os.write(writing, bytes(1 << 20))
    os.set_blocking(writing, True)
    with os.fdopen(reading, "rb", 0) as source, os.fdopen(writing, "w") as stream:
        reporter = Lines(INFO, stream)
        reporter.report({"SPS": 7})
        assert len(source.read(1 << 20)) == filled
        reporter.close()
        assert b"SPS 7" in source.read(1000)


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_the_dashboard_shows_whole_words(log, width):
    def narrow(stream, info):
        return Dashboard(info, Console(file=stream, color_system=None, width=width))

    log = log | {"loss/explained_variance": -1.234e-5, "env/a_rather_long_metric": 1}
    text = shown(narrow, log, info=dataclasses.replace(INFO, threads=1))
    assert all(word in text for word in ("explained_variance", "-1.234e-05", "rather_long_metric"))
    assert "threads" not in text and ("1 thread " in text or width == 40)
