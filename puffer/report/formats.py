"""Numbers, names and a run's progress as plain text. A missing value is a dash."""

import contextlib
import math
import select
import sys
import time
from typing import IO, TextIO

from puffer.report.log import Log, RunInfo, dict_get_default, finite, team_scores

DASH = "-"

_SCORES_WHERE_PRESENT = ("selfplay/elo", "selfplay/win_rate", "eval/score", "imitation_weight")
MOST_TEAMS = 4
_LOSSES = ("loss/policy", "loss/value", "loss/entropy")


def count(value: float | None) -> str:
    if value is None:
        return DASH
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if abs(value) >= size * 0.9995:
            return f"{value / size:.3g}{unit}"
    return f"{value:.0f}"


def several(amount: int, noun: str) -> str:
    return f"1 {noun}" if amount == 1 else f"{amount:,} {noun}s"


def number(value: float | None) -> str:
    if value is None:
        return DASH
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def printable(text: object) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def budget(log: Log, info: RunInfo) -> float:
    """train.minutes may have revised it."""
    return finite(log, "total_timesteps") or info.total_steps


def seconds_left(log: Log, total_steps: float) -> float | None:
    steps, rate = finite(log, "agent_steps"), finite(log, "SPS")
    return max(total_steps - steps, 0) / rate if steps is not None and rate else None


def drains(stream: IO[str]) -> bool:
    """False while a stopped terminal or a full pipe would block a write, and the run with it."""
    try:
        return bool(select.select([], [stream], [], 0)[1])
    except (OSError, ValueError):  # it is no file
        return True


class Lines:
    """Without a terminal. One a second at first, thinning to one a minute, and the last."""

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
        wanted = (*_SCORES_WHERE_PRESENT, *self._info.shown)
        present = [key for key in wanted if finite(log, key) is not None]
        present = [*team_scores(log)[:MOST_TEAMS], *present]
        own = [key for key in log if key.startswith("loss/")][: len(_LOSSES)]
        losses = [key for key in _LOSSES if key in log] or own or _LOSSES
        fields = [
            f"steps {count(finite(log, 'agent_steps'))}",
            f"SPS {count(finite(log, 'SPS'))}",
            f"uptime {duration(finite(log, 'uptime'))}",
            f"left {duration(seconds_left(log, budget(log, self._info)))}",
            f"score {number(finite(log, 'env/score'))}",
            *(f"{key} {number(finite(log, key))}" for key in (*present, *losses)),
        ]
        with contextlib.suppress(OSError):  # a reader that went away must not end the run
            print(printable("  ".join(fields)), file=self._stream, flush=True)

    def close(self) -> None:
        self._show()


class Bar:
    """For `puffer.train`. A notebook shows it without any widget."""

    def __init__(self, info: RunInfo) -> None:
        from tqdm import tqdm

        class Steps(tqdm):  # type: ignore[type-arg]
            monitor_interval = 0  # or tqdm starts a thread that outlives the run

        self._info = info
        self._bar = Steps(
            desc=printable(info.env),
            total=info.total_steps,
            initial=min(info.first_step, info.total_steps),
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=sys.stderr.isatty(),
        )

    def report(self, log: Log) -> None:
        bar, score = self._bar, dict_get_default(log, "env/score")
        if score is not None:
            bar.set_postfix_str(f"score {number(score)}", refresh=False)
        steps: float = dict_get_default(log, "agent_steps", 0)
        bar.total = budget(log, self._info)
        bar.update(min(steps, bar.total) - bar.n)

    def close(self) -> None:
        self._bar.close()
