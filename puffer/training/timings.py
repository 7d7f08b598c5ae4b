"""Where the loop's time goes, and how stale its experience is."""

import time

from puffer._core import bindings
from puffer.report.log import Log
from puffer.store.state import State


class Timings:
    def __init__(self) -> None:
        self._seconds = {"collecting": 0.0, "learning": 0.0, "logging": 0.0}
        self._phase, self._since = "logging", time.monotonic()
        self._epoch_ended = self._since
        self.epoch_seconds = 0.0  # of the last, with the hooks before it
        self._lags: list[int] = []  # since the last log
        self._evicted_earlier = 0

    def enter(self, phase: str) -> None:
        bindings.enter_phase(phase)
        now = time.monotonic()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def end_epoch(self) -> None:
        self.enter("logging")
        self.epoch_seconds, self._epoch_ended = self._since - self._epoch_ended, self._since

    def note_lags(self, version: int, played_by: list[int]) -> None:
        self._lags += [version - each for each in played_by]

    def log(self) -> Log:
        return {
            "perf/collect": self._seconds["collecting"],
            "perf/learn": self._seconds["learning"],
        }

    def collector_log(self, evicted: int) -> Log:
        lags, self._lags = self._lags or [0], []
        return {
            "collector/lag_mean": sum(lags) / len(lags),
            "collector/lag_max": max(lags),
            "collector/evicted": self._evicted_earlier + evicted,
            "collector/wait_seconds": self._seconds["collecting"],
        }

    def state(self, evicted: int) -> State:
        return {"seconds": self._seconds, "evicted": self._evicted_earlier + evicted}

    def restore(self, state: State) -> None:
        self._seconds, self._evicted_earlier = state["seconds"], state["evicted"]
