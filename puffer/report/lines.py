"""Plain, flushed lines, for when there is no terminal."""

import contextlib
import math
import select
import time
from typing import IO, TextIO

from puffer.report import formats
from puffer.report.log import Log, RunInfo, finite, team_scores

_SCORES_WHERE_PRESENT = (
    "selfplay/elo",
    "selfplay/win_rate",
    "eval/score",
    "imitation_weight",
    "sac/q",
)
MOST_TEAMS = 4
_LOSSES = ("loss/policy", "loss/value", "loss/entropy")


def drains(stream: IO[str]) -> bool:
    """False while a stopped terminal or a full pipe would block a write, and the run with it."""
    try:
        return bool(select.select([], [stream], [], 0)[1])
    except (OSError, ValueError):  # it is no file
        return True


class Lines:
    """One a second at first, thinning to one a minute, and always the last."""

    def __init__(self, info: RunInfo, stream: TextIO) -> None:
        self._info, self._stream = info, stream
        self._started, self._due = time.monotonic(), -math.inf
        self._unshown: Log | None = None

    def report(self, log: Log) -> None:
        self._unshown, now = log, time.monotonic()
        if now >= self._due and drains(self._stream):
            self._due = now + min(max((now - self._started) / 30, 1), 60)
            self._show()

    def _show(self) -> None:
        log, self._unshown = self._unshown, None
        if log is None:
            return
        present = [key for key in _SCORES_WHERE_PRESENT if finite(log, key) is not None]
        present = [*team_scores(log)[:MOST_TEAMS], *present]
        losses = [key for key in _LOSSES if key in log] or _LOSSES
        fields = [
            f"steps {formats.count(finite(log, 'agent_steps'))}",
            f"SPS {formats.count(finite(log, 'SPS'))}",
            f"uptime {formats.duration(finite(log, 'uptime'))}",
            f"left {formats.duration(formats.seconds_left(log, self._info.total_steps))}",
            f"score {formats.number(finite(log, 'env/score'))}",
            *(f"{key} {formats.number(finite(log, key))}" for key in (*present, *losses)),
        ]
        with contextlib.suppress(OSError):  # a reader that went away must not end the run
            print(formats.printable("  ".join(fields)), file=self._stream, flush=True)

    def close(self) -> None:
        self._show()
