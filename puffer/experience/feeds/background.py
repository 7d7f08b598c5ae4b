"""Background threads whose failures, and stalls, surface in the thread that waits for them."""

import threading
import time
from collections.abc import Callable

from puffer._core.bindings import progress_marks
from puffer.errors import RunFailed
from puffer.system.stalls import TICK_SECONDS, StallClock

WATCHDOG_HEAD_START = 1.0  # where there is a watchdog, it says more


class BackgroundThreads:
    """`condition` guards all that the threads share. Hold it to call `check` and `wait_until`."""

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
