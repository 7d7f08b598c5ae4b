"""Collecting in the background."""

import threading
import time

import numpy as np
import pytest
from support import (
    CHORES,
    KEEP_ALL,
    PROBE,
    SMALL,
    checkpoints_of,
    epochs,
    played,
    rewind,
    rows_of,
    task_set,
    trained,
    wait_until,
)

import puffer
from puffer.config.schema import CollectorSettings
from puffer.experience.collector import Collector
from puffer.experience.window import WindowFeed
from puffer.policy.weights import Version
from puffer.store.state import decode_state

RUN = SMALL | KEEP_ALL
BRIEF = {"env.max_steps": 16}  # so that no env waits, and every epoch has as many steps
BACKGROUND = ["fixed_lag", "window"]
PATHS = {
    "native": {},
    "native recurrent": {"policy.network": "mingru"},
    "torch stepped": {"train.backend": "torch", "train.collector": "stepped"},
}
every_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


def mode(name, staleness=1):
    return {"collector.mode": name, "collector.max_staleness": staleness}


@every_path
def test_a_lag_of_zero_is_sync_bit_for_bit(path):
    assert trained("cartpole", SMALL | path | mode("fixed_lag", 0)) == trained(
        "cartpole", SMALL | path
    )


@pytest.mark.parametrize("lag", [1, 3])
def test_rollout_j_has_version_j_minus_the_lag(build_trainer, lag):
    trainer = build_trainer(PROBE, SMALL | mode("fixed_lag", lag) | {"env.jitter_us": 200})
    trainer.start()
    lags = [trainer.log()["collector/lag_mean"] for _ in epochs(trainer)]
    assert lags == [min(j, lag) for j in range(8)]


@every_path
def test_fixed_lag_repeats_and_resumes_exactly(path):
    settings = SMALL | path | mode("fixed_lag", 2)
    expected = trained("cartpole", settings)
    assert trained("cartpole", settings | KEEP_ALL, run_dir="run") == expected
    rewind("run", 3)
    assert trained(None, {}, resume="run") == expected
    for change in ({"collector.correct_staleness": False}, {"collector.importance_cap": 1}):
        assert trained("cartpole", settings | change) != expected


@pytest.mark.parametrize("first", ["sync", *BACKGROUND])
@pytest.mark.parametrize("second", ["sync", *BACKGROUND])
def test_a_checkpoint_of_any_mode_resumes_in_any(first, second):
    puffer.train("cartpole", RUN | BRIEF | mode(first), run_dir="run")
    rewind("run", 4)
    summary = puffer.train(None, mode(second), resume="run")
    assert (summary["agent_steps"], summary["epoch"]) == (2048, 8)
    assert summary["collector/lag_max"] <= (second != "sync")


@pytest.mark.parametrize("name", BACKGROUND)
@pytest.mark.parametrize("collector", ["fused", "stepped"])
def test_task_epochs_go_on_through_resumes_to_a_clean_end(name, collector):
    settings = RUN | mode(name) | {"trace_episodes": True, "train.collector": collector}
    puffer.train(
        CHORES,
        settings | task_set(source="seeds:0..499", max_epochs=3) | {"train.total_timesteps": 512},
        run_dir="run",
    )
    boundary = puffer.train(None, {"train.total_timesteps": 10**9}, resume="run")
    assert (boundary["stop_reason"], boundary["tasks/a/epoch"], boundary["episodes"]) == (
        "out_of_tasks",
        3,
        1500,
    )
    assert puffer.train(resume="run")["epoch"] == boundary["epoch"]
    assert puffer.train(None, {"tasks.a.max_epochs": 4}, resume="run")["tasks/a/epoch"] == 4
    assert sorted(played("run")) == [(epoch, task) for epoch in range(4) for task in range(500)]


@pytest.mark.parametrize("name", BACKGROUND)
def test_the_first_task_after_a_resume_is_at_the_restored_position(name, monkeypatch):
    puffer.train(CHORES, RUN | task_set(source="seeds:0..99"), run_dir="run")
    saved = decode_state(checkpoints_of("run")[-1].read_bytes())["ranks"][0]["tasks"]["sets"]["a"][
        "source"
    ]
    cursors, collect = [], Collector.collect

    def noting(self, *arguments):
        cursors.append(self.dealer.sets[0].source.cursor)
        collect(self, *arguments)

    monkeypatch.setattr(Collector, "collect", noting)
    puffer.train(None, mode(name) | {"train.total_timesteps": 2304}, resume="run")
    assert cursors[0] == saved["cursor"] > 1000


@pytest.mark.parametrize("name", BACKGROUND)
def test_a_collectors_exception_reaches_the_trainer(name, monkeypatch):
    def failing(self, *arguments, collect=Collector.collect):
        if self.carried.steps.max() >= 24:
            raise ZeroDivisionError("in the collector")
        collect(self, *arguments)

    monkeypatch.setattr(Collector, "collect", failing)
    with pytest.raises(ZeroDivisionError, match="in the collector"):
        puffer.train("cartpole", SMALL | mode(name))
    assert "collector" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("name", BACKGROUND)
def test_a_stuck_collector_ends_the_run(name, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Collector, "collect", lambda *_: release.wait())
    with pytest.raises(RuntimeError, match="the collector made no progress"):
        puffer.train("cartpole", SMALL | mode(name) | {"stall_timeout": 0.2})
    release.set()


def test_stock_cartpole_is_solved_in_window_mode():
    summary = puffer.train("cartpole", mode("window") | {"train.stop_score": 475}, run_dir="run")
    assert summary["stop_reason"] == "stop_score"
    assert max(row["collector/lag_max"] for row in rows_of("run/metrics.jsonl")) == 1


def test_evicted_steps_are_not_counted():
    summary = puffer.train(
        "cartpole", RUN | BRIEF | mode("window", 0) | {"train.total_timesteps": 256 * 40}
    )
    assert summary["collector/evicted"] > 0 and summary["epoch"] == 40


# ---- The window's gates, with collectors that wait for a permit


class Window:
    def __init__(self, build_trainer, tasks=None, **settings):
        trainer = build_trainer(CHORES, SMALL | {"vec.num_buffers": 2} | (tasks or {}))
        trainer.batch.start()
        self.weights = dict(trainer.learner.version.weights)
        self.collectors = [trainer.make_collector(buffer) for buffer in range(2)]
        self.permits = [threading.Semaphore(0) for _ in range(2)]
        for collector, permits in zip(self.collectors, self.permits, strict=True):
            collector.collect = lambda *given, p=permits, collect=collector.collect: (
                p.acquire() and collect(*given)
            )
        self.feed = WindowFeed(
            self.collectors, Version(0, self.weights), CollectorSettings(**settings), 20, {}
        )

    def allow(self, *counts):
        for permits, count in zip(self.permits, counts, strict=True):
            for _ in range(count):
                permits.release()

    def settles(self, queued, in_flight):
        for pause in (0.05, 0):
            wait_until(lambda: (len(self.feed.buffer), self.feed.in_flight) == (queued, in_flight))
            time.sleep(pause)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.allow(99, 99)
        self.feed.close()


def test_capacity_holds_the_collector_back_and_the_trainers_version_does_not(build_trainer):
    with Window(build_trainer, capacity=9, max_staleness=0) as window:
        window.allow(99, 99)
        window.settles(queued=9, in_flight=0)
        assert window.feed.gate(window.collectors[0]) == "capacity"
        with window.feed.at_rest() as state:
            assert len(state["segments"]) == 9
        window.feed.next_rollout()
        window.settles(queued=9, in_flight=0)


def test_max_in_flight_holds_it_back(build_trainer):
    with Window(build_trainer, max_in_flight=1) as window:
        window.settles(queued=0, in_flight=1)
        assert window.feed.gate(window.collectors[1]) == "max_in_flight"
        window.allow(1, 1)
        assert sorted(window.feed.next_rollout().blocks) == [0, 1]


def test_a_swap_takes_effect_between_segments(build_trainer):
    with Window(build_trainer, capacity=4, sample_freshest_first=False) as window:
        window.settles(queued=0, in_flight=2)
        window.feed.publish(Version(1, window.weights | {"critic.bias": np.float32([1000])}))
        for version in (0, 1):
            window.allow(1, 1)
            rollout = window.feed.next_rollout()
            assert rollout.versions.tolist() == [version] * 2
            assert np.all((rollout.values > 500) == version)


def test_a_pause_holds_it_back_until_resume(build_trainer):
    with Window(build_trainer, capacity=4) as window:
        window.allow(99, 99)
        window.settles(queued=4, in_flight=0)
        window.feed.pause()
        window.feed.next_rollout()
        window.settles(queued=2, in_flight=0)
        window.feed.resume()
        window.settles(queued=4, in_flight=0)


def test_a_lack_of_tasks_holds_it_back(build_trainer):
    with Window(build_trainer, task_set(source="seeds:0..0", max_epochs=1), capacity=9) as window:
        window.allow(99, 99)
        window.settles(queued=1, in_flight=0)
        assert [window.feed.gate(each) for each in window.collectors] == ["tasks"] * 2
        assert not window.feed.out_of_tasks
        assert len(window.feed.next_rollout()) == 1 and window.feed.out_of_tasks


def test_a_slow_buffer_holds_up_no_other_and_is_reported(build_trainer, caplog):
    with Window(build_trainer, max_staleness=1) as window:
        window.allow(999, 0)
        for version in range(1, 19):
            assert window.feed.next_rollout().blocks.tolist() == [0, 0]
            window.feed.publish(Version(version, window.weights))
            if version % 3 == 0:
                before = window.collectors[1].carried.steps[1]
                window.allow(0, 1)
                wait_until(lambda before=before: window.collectors[1].carried.steps[1] > before)
        assert "buffer 1's segments keep being evicted" in caplog.text
