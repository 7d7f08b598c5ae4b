"""Using fewer threads while other processes take the cores.

A thread that loses its core in the middle of a loop holds up the rest of its team, so a crowded
team is slower than a smaller one. Each loop's tuner sees that, but not what idle workers take from
the process's share. So where the kernel reports queueing, all teams shrink together. No result
depends on a team's size.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

WINDOW_SECONDS, SECONDS_A_THREAD = 0.025, 0.005  # a look reads a file for each thread
FIRST_REST, LONGEST_REST = 0.5, 16.0  # seconds before the whole team is tried again
CROWDED = 0.3  # threads that are ready to run and have no core, on average


def queued_seconds() -> float:
    """That this process's threads have waited for a core; see the kernel's sched-stats."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has ended
            nanoseconds += int(path.read_bytes().split()[1])
    return nanoseconds / 1e9


class Clocks(NamedTuple):
    wall: Callable[[], float] = time.monotonic
    running: Callable[[], float] = time.process_time
    queued: Callable[[], float] = queued_seconds


class Crowding:
    def __init__(self, threads: int, clocks: Clocks = Clocks()) -> None:  # noqa: B008
        self._threads = self._size = threads
        self._window = max(WINDOW_SECONDS, SECONDS_A_THREAD * threads)
        self._clocks, self._rest, self._retry_at = clocks, FIRST_REST, 0.0
        self._since, self._ran = clocks.wall(), clocks.running()
        self._queued: float | None = None  # read only while some threads are seen not to run

    def team_size(self) -> int:
        """Call it often, between jobs."""
        now = self._clocks.wall()
        if self._threads == 1 or (window := now - self._since) < self._window:
            return self._size
        ran, earlier = self._clocks.running(), self._queued
        cores, self._since, self._ran = (ran - self._ran) / window, now, ran
        self._queued = (
            self._clocks.queued() if cores < self._size - 0.5 and self._size > 1 else None
        )
        if self._queued is not None and earlier is not None:
            if self._queued - earlier > CROWDED * window:
                self._size, self._queued = max(round(cores), 1), None
                self._retry_at, self._rest = now + self._rest, min(2 * self._rest, LONGEST_REST)
        elif self._size == self._threads and now > self._retry_at + FIRST_REST:
            self._rest = FIRST_REST
        if now >= self._retry_at:
            self._size = self._threads
        return self._size
