"""Difficulty filtering: which of a finite set's tasks are dealt, and which are parked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from puffer.store.state import State
from puffer.system.machine import check_fits

NORMAL, EASY, HARD = range(3)
MAX_TASKS = 1 << 27
BYTES_PER_TASK = 25
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Filter:
    easy_threshold: float | None
    hard_threshold: float | None
    min_episodes: int
    retest_fraction: float


class Pools:
    """A task is judged on each run of `min_episodes` episodes, parked or not."""

    def __init__(self, size: int, settings: Filter) -> None:
        self._settings = settings
        check_fits(size * BYTES_PER_TASK, f"filtering {size:,} tasks")
        # Written at once, so that they count toward the memory in use.
        self.pool, self._perf = np.full(size, NORMAL, np.uint8), np.full(size, 0.0)
        self.parked_at, self._episodes = np.full((2, size), 0, np.int64)
        self.sizes = np.array([size, 0, 0])  # of the three pools
        self.recycled = 0

    def dealable(self, tasks: np.ndarray, epochs: np.ndarray) -> np.ndarray:
        """Parked tasks are retested in turn, each once in 1 / retest_fraction epochs."""
        fraction = self._settings.retest_fraction
        retested = (tasks * GOLDEN_RATIO + epochs * fraction) % 1 < fraction
        dealt: np.ndarray = retested | (self.pool[tasks] == NORMAL)
        return dealt

    def observe(self, tasks: np.ndarray, perf: np.ndarray, now: int) -> None:
        settings = self._settings
        np.add.at(self._episodes, tasks, 1)
        np.add.at(self._perf, tasks, perf)
        judged = np.unique(tasks[self._episodes[tasks] >= settings.min_episodes])
        # An env reports perf in float32, where a threshold such as 0.9 has to be met.
        mean = (self._perf[judged] / self._episodes[judged]).astype(np.float32)
        verdicts = np.full(len(judged), NORMAL, np.uint8)
        if settings.easy_threshold is not None:
            verdicts[mean >= np.float32(settings.easy_threshold)] = EASY
        if settings.hard_threshold is not None:
            verdicts[mean <= np.float32(settings.hard_threshold)] = HARD
        self.parked_at[judged[self.pool[judged] == NORMAL]] = now
        self._move(judged, verdicts)

    def _move(self, tasks: np.ndarray, pools: np.ndarray) -> None:
        self.sizes += np.bincount(pools, minlength=3) - np.bincount(self.pool[tasks], minlength=3)
        self.pool[tasks] = pools
        self._episodes[tasks] = self._perf[tasks] = 0

    def parked(self) -> np.ndarray:
        return np.flatnonzero(self.pool)

    def recycle(self, tasks: np.ndarray) -> None:
        self._move(tasks, np.full(len(tasks), NORMAL, np.uint8))
        self.recycled += len(tasks)

    @property
    def starving(self) -> bool:
        """So few are left that they would take the whole set's share: one, or under 1%."""
        normal, size = int(self.sizes[NORMAL]), len(self.pool)
        return normal < size and normal < max(2, size / 100)

    def state(self) -> State:
        arrays = {"pool": self.pool, "parked_at": self.parked_at}
        return arrays | {"episodes": self._episodes, "perf": self._perf, "recycled": self.recycled}

    def restore(self, state: State) -> None:
        self.pool[:], self.parked_at[:] = state["pool"], state["parked_at"]
        self._episodes[:], self._perf[:] = state["episodes"], state["perf"]
        self.sizes = np.array(
            [np.count_nonzero(self.pool == each) for each in (NORMAL, EASY, HARD)]
        )
        self.recycled = state["recycled"]
        settings = self._settings
        for pool, threshold in ((EASY, settings.easy_threshold), (HARD, settings.hard_threshold)):
            if threshold is None:
                self.recycle(np.flatnonzero(self.pool == pool))


def recycle_oldest(pools: Sequence[Pools], count: int) -> None:
    parked = [each.parked() for each in pools]
    ages = np.concatenate(
        [each.parked_at[tasks] for each, tasks in zip(pools, parked, strict=True)]
    )
    chosen = np.zeros(len(ages), bool)
    chosen[np.argsort(ages, kind="stable")[:count]] = True
    ends = np.cumsum([len(tasks) for tasks in parked])
    for each, tasks, own in zip(pools, parked, np.split(chosen, ends[:-1]), strict=True):
        each.recycle(tasks[own])
