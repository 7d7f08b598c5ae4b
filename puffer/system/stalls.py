"""Telling that a wait has gone on too long."""

import time

TICK_SECONDS = 0.1  # how long a waiter sleeps between looks
# A longer gap between two looks counts as this. The process may have been frozen, as in a paused
# container, and must not then wake to a stall.
LONGEST_GAP = 1.0


class StallClock:
    """Counts the time for which some sign of progress has kept its value."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._waited, self._looked_at = timeout, 0.0, time.monotonic()
        self._progress: object = None

    def has_stalled(self, progress: object) -> bool:
        earlier, self._looked_at = self._looked_at, time.monotonic()
        gap = min(self._looked_at - earlier, LONGEST_GAP)
        self._waited = self._waited + gap if progress == self._progress else 0
        self._progress = progress
        return self._waited > self._timeout
