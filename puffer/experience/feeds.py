"""Where the training loop gets its rollouts: collected in turn with learning, or beside it."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from puffer._core.bindings import progress_marks
from puffer.errors import RunFailed
from puffer.experience.collector import Collector
from puffer.experience.rollout import Rollout
from puffer.policy.weights import Version
from puffer.store.state import State
from puffer.system.processes import TICK_SECONDS, StallClock

WATCHDOG_HEAD_START = 1.0  # where there is a watchdog, it says more


class Feed:
    """A feed is built from its own saved state, and from collectors whose envs and tasks are
    already started or restored. So nothing is left to restore once it has a thread."""

    evicted = 0  # segments, since it was built

    def next_rollout(self) -> Rollout:
        """It is the caller's until `publish`."""
        raise NotImplementedError

    def publish(self, version: Version) -> None:
        raise NotImplementedError

    @property
    def out_of_tasks(self) -> bool:
        """The tasks have run out, and all that they gave has been handed over."""
        raise NotImplementedError

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[State]:
        """While nothing is being collected, gives what is queued."""
        yield {}

    def close(self) -> None:
        pass


class SyncFeed(Feed):
    """Collects on the caller's thread, with the newest weights."""

    def __init__(self, collector: Collector, version: Version) -> None:
        self._collector, self._version = collector, version
        self._rollout = collector.new_rollout()

    def next_rollout(self) -> Rollout:
        self._collector.collect(self._rollout, self._version)
        return self._rollout

    def publish(self, version: Version) -> None:
        self._version = version

    @property
    def out_of_tasks(self) -> bool:
        return self._collector.out_of_tasks


class BackgroundThreads:
    """Their failures and stalls surface in the thread that waits for them. `condition` guards all
    that they share: hold it to call `check` and `wait_until`."""

    def __init__(self, timeout: float) -> None:
        self.condition = threading.Condition()
        self.closing = False
        self._timeout = timeout
        self._threads: list[threading.Thread] = []
        self._error: BaseException | None = None
        self._stalled = False

    def start(self, work: Callable[[], None]) -> bool:
        """Gives False where the system refuses a thread."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                with self.condition:
                    self._error = self._error or error
                    self.condition.notify_all()

        thread = threading.Thread(target=run, name="collector", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return False
        self._threads.append(thread)
        return True

    def check(self) -> None:
        if self._error:
            raise self._error

    def wait_until(self, ready: Callable[[], object]) -> None:
        clock = StallClock(self._timeout + WATCHDOG_HEAD_START)
        while True:
            self.check()
            if ready():
                return
            if not self.condition.wait(TICK_SECONDS) and clock.has_stalled(progress_marks()):
                self._stalled = True
                raise RunFailed(
                    f"the collector made no progress for {self._timeout:g} s (base.stall_timeout)"
                )

    def stop(self) -> None:
        with self.condition:
            self.closing = True
            self.condition.notify_all()
        deadline = time.monotonic() + (0 if self._stalled else self._timeout)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))


class _Collected(NamedTuple):
    rollout: Rollout
    last: bool  # the tasks ran out in it


class FixedLagFeed(Feed):
    """Collects rollout j with version max(0, j - lag), whatever the timing. Each published version
    orders one rollout. Without a thread, the caller fills the orders."""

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
