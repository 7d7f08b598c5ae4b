"""When checkpoints fall, by a clock that only the test moves."""

import types

import numpy as np
import pytest
from support import SMALL

import puffer
from puffer.training import saving


def saved_at(monkeypatch, epoch_seconds, costs, epochs=120):
    """Gives the time at which each began, but for the last. The last of the `costs` goes on."""
    clock, times, save = types.SimpleNamespace(now=0.0), [], saving.save_checkpoint

    def slow_save(*arguments):
        times.append(clock.now)
        clock.now += costs[min(len(times), len(costs)) - 1]
        save(*arguments)

    def tick(log):
        clock.now += epoch_seconds

    monkeypatch.setattr(saving, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(saving, "save_checkpoint", slow_save)
    puffer.train("cartpole", SMALL | {"train.total_timesteps": 256 * epochs}, callback=tick)
    return np.array(times[:-1])


def test_a_kill_in_the_first_minute_loses_a_few_seconds(monkeypatch):
    times = saved_at(monkeypatch, 0.5, [0.01])
    assert np.diff([*times, 60]).max() < 4 and np.diff(times).min() >= 2


def test_a_disk_that_stalls_once_does_not_put_off_the_next(monkeypatch):
    assert np.diff(saved_at(monkeypatch, 0.25, [0.03, 0.03, 1, 0.03], epochs=60)).max() < 4


def test_large_checkpoints_take_a_small_share_of_the_time(monkeypatch):
    times = saved_at(monkeypatch, 1, [0.5])
    assert 0.5 / np.diff(times) == pytest.approx([0.02] * 4, abs=0.002)


def test_even_the_largest_is_saved_once_a_minute(monkeypatch):
    assert np.diff(saved_at(monkeypatch, 2, [10], epochs=60)) == pytest.approx([60, 60], abs=2)
