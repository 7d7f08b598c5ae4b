"""Collecting rollout j with version max(0, j - lag), whatever the timing."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from puffer.experience.collectors.base import Collector
from puffer.experience.feeds.background import BackgroundThreads
from puffer.experience.feeds.base import Feed
from puffer.experience.rollout import Rollout
from puffer.policy.weights import Version
from puffer.store.state import State


class _Collected(NamedTuple):
    rollout: Rollout
    last: bool  # the tasks ran out in it


class FixedLagFeed(Feed):
    """Each published version orders one rollout. Without a thread, the caller fills the orders."""

    def __init__(
        self, collector: Collector, version: Version, lag: int, timeout: float, saved: State
    ) -> None:
        self._collector, self._threads = collector, BackgroundThreads(timeout)
        self._ready: deque[_Collected] = deque()
        over = collector.out_of_tasks  # a resume may have brought more
        for arrays, last in saved.get("rollouts", ()):
            self._ready.append(_Collected(collector.new_rollout(), last and over))
            for name, array in self._ready[-1].rollout.arrays.items():
                array[...] = arrays[name]
        self._gave_last = saved.get("gave_last", True) and over
        self._orders = deque([version] * (lag + 1 - len(self._ready)))
        self._spare: list[Rollout] = []
        self._lent: Rollout | None = None
        self._threaded = self._threads.start(self._serve)

    def _serve(self) -> None:
        threads = self._threads
        while True:
            with threads.condition:
                threads.condition.wait_for(lambda: self._orders or threads.closing)
                if threads.closing:
                    return
            self._fill_order()

    def _fill_order(self) -> None:
        rollout = self._spare.pop() if self._spare else self._collector.new_rollout()
        self._collector.collect(rollout, self._orders[0])
        with self._threads.condition:
            self._orders.popleft()
            self._ready.append(_Collected(rollout, self._collector.out_of_tasks))
            self._threads.condition.notify_all()

    def next_rollout(self) -> Rollout:
        if not self._threaded and not self._ready:
            self._fill_order()
        with self._threads.condition:
            self._threads.wait_until(lambda: self._ready)
            self._lent, self._gave_last = self._ready.popleft()
        return self._lent

    def publish(self, version: Version) -> None:
        assert self._lent is not None
        with self._threads.condition:
            self._threads.check()
            self._spare.append(self._lent)
            self._orders.append(version)
            self._threads.condition.notify_all()

    @property
    def out_of_tasks(self) -> bool:
        return bool(self._gave_last)

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[State]:
        while self._orders and not self._threaded:
            self._fill_order()
        with self._threads.condition:
            self._threads.wait_until(lambda: not self._orders)
        rollouts = [(each.rollout.arrays, each.last) for each in self._ready]
        yield {"rollouts": rollouts, "gave_last": self._gave_last}

    def close(self) -> None:
        self._threads.stop()
