"""Live sources, against a server that counts its claims."""

import itertools
import signal
import sys
import threading
import types
from pathlib import Path

import pytest
from support import CHORES, KEEP_ALL, SMALL, cli, flags, played, rewind, rows_of, task_set

import puffer

RUN = SMALL | KEEP_ALL | {"trace_episodes": True} | task_set(source="python:server:tasks")
ENDLESS = {"train.total_timesteps": 10**9}


@pytest.fixture
def server(monkeypatch):
    server = types.ModuleType("server")
    server.claimed, server.connections, server.limit = 0, 0, 10**9

    def tasks():
        server.connections += 1
        while server.claimed < server.limit:
            server.claimed += 1
            yield server.claimed - 1

    server.tasks = tasks
    monkeypatch.setitem(sys.modules, "server", server)
    return server


def test_a_restore_pulls_nothing_and_prefetch_is_bounded(server):
    summary = puffer.train(CHORES, RUN, run_dir="run")
    assert summary["tasks/a/dealt"] == server.claimed
    assert all(
        row["tasks/a/dealt"] - row["tasks/a/finished"] <= 8 * 32
        for row in rows_of("run/metrics.jsonl")
    )
    assert puffer.train(resume="run") == summary
    assert (server.claimed, server.connections) == (summary["tasks/a/dealt"], 1)


def test_claimed_tasks_are_played_first_and_none_is_lost(server):
    puffer.train(CHORES, RUN, run_dir="run")
    claimed = server.claimed
    rewind("run", 2)
    with Path("run/tasks/a.0.jsonl").open("a") as journal:
        journal.write("12")  # a torn line
    assert (
        puffer.train(None, {"train.total_timesteps": 1024}, resume="run")["tasks/a/dealt"]
        < claimed
        == server.claimed
    )
    server.limit = claimed + 100
    summary = puffer.train(None, ENDLESS, resume="run")
    assert sorted(task for _, task in played("run")) == list(range(server.limit))
    assert (
        summary["tasks/a/dealt"] == server.limit and "tasks.a has no more" in summary["stop_detail"]
    )


def test_no_claimed_task_is_lost_to_sigkill():
    Path("server.py").write_text("""
import os, pathlib
def tasks():
    claims = pathlib.Path("claims")
    while (count := int(claims.read_text())) < 1500:
        if count in (20, 700) and not os.path.exists(f"died{count}"):
            open(f"died{count}", "w").close()
            os.kill(os.getpid(), 9)
        claims.write_text(str(count + 1))
        yield count
""")
    Path("claims").write_text("0")
    arguments = [
        "train",
        CHORES,
        *flags(RUN | ENDLESS | {"checkpoint_interval": 3}),
        "--run-dir=run",
        "--resume=auto",
    ]
    assert [cli(*arguments).returncode for _ in range(3)] == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert sorted(task for _, task in played("run")) == list(range(1500))


def test_level_texts_survive_a_resume(server):
    server.tasks = lambda: ("x" * (1 + count % 5) + "\r\n" for count in itertools.count())
    puffer.train(CHORES, RUN | {"env.size": 5}, run_dir="run")
    rewind("run", 4)
    puffer.train(resume="run")
    rows = rows_of("run/episodes.jsonl")
    assert len(rows) > 900 and all(round(100 * row["perf"]) == 1 + row["task"] % 5 for row in rows)


def raising():
    yield from range(300)
    raise ConnectionError("gone")


@pytest.mark.parametrize("mode", ["sync", "fixed_lag", "window"])
@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (raising, r"tasks\.a's source raised ConnectionError\('gone'\)"),
        (
            lambda: itertools.chain(range(300), iter(threading.Event().wait, None)),
            r"tasks\.a gave no task for 1 s",
        ),
        (lambda: [-1], r"tasks\.a's source gave -1"),
        (lambda: ["abc"], "this level spans 3 cells, and env.size is 2"),
        (lambda: ["a\nb"], "one level, not 2"),
    ],
)
def test_a_broken_source_ends_the_run_with_its_name(server, mode, tasks, message):
    server.tasks = tasks
    with pytest.raises(RuntimeError, match=message):
        puffer.train(CHORES, RUN | {"stall_timeout": 1, "collector.mode": mode})


def test_eval_and_a_weight_of_zero_claim_nothing(server):
    puffer.train(
        CHORES, RUN | task_set(weight=0) | task_set("b", source="procedural"), run_dir="idle"
    )
    assert server.connections == 0
    puffer.train(CHORES, RUN, run_dir="run")
    assert puffer.evaluate("run")["episodes"] == 256 and server.connections == 1
