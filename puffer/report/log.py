"""Logs, their history in metrics.jsonl, and notices. Any key may be missing from any log."""

import contextlib
import json
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from puffer._core import bindings

Log = dict[str, float]

GROUPS = ("env", "eval", "tasks")  # that have scores
UNGROUPED = (
    "SPS",
    "episodes",
    "epoch",
    "learning_rate",
    "agent_steps",
    "uptime",
    "total_timesteps",
)

logger = logging.getLogger("puffer")


def dict_get_default(log: Mapping[str, Any] | None, key: str, default: Any = None) -> Any:
    """Gives `default` where the log lacks the key, or holds None for it."""
    value = log.get(key) if log else None
    return default if value is None else value


def finite(log: Mapping[str, Any], key: str) -> float | None:
    value = dict_get_default(log, key)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def team_scores(log: Mapping[str, Any], prefix: str = "env/") -> list[str]:
    """The keys of those that it has."""
    return [key for key in log if re.fullmatch(f"{prefix}.+/score", key)]


def recordable(log: Mapping[str, Any]) -> Log:
    """What belongs in a history: JSON has no NaN."""
    return {key: value for key in log if (value := finite(log, key)) is not None}


@dataclass(frozen=True)
class RunInfo:
    env: str
    folder: Path
    total_steps: int
    backend: str
    threads: int
    isa: str
    first_step: int = 0  # above 0 on a resume
    shown: tuple[str, ...] = ()  # of the algorithm's own keys


class Reporter(Protocol):
    def report(self, log: Log) -> None: ...
    def close(self) -> None: ...


def row_in(line: bytes) -> Log:
    """Empty unless it is a whole row, which the last may not be while a run goes on."""
    with contextlib.suppress(ValueError):
        if isinstance(row := json.loads(line), dict):
            return row
    return {}


def read_history(path: Path) -> list[Log]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
        return [row for line in lines if (row := row_in(line))]
    return []


def series(rows: list[Log], x_key: str, y_key: str) -> list[tuple[float, float]]:
    """From the rows that have both."""
    points = ((finite(row, x_key), finite(row, y_key)) for row in rows)
    return [(x, y) for x, y in points if x is not None and y is not None]


def metric_key(name: str) -> str:
    """`score` stands for `env/score`, and `TEAM/score` for `env/TEAM/score`."""
    group, _, rest = name.rpartition("/")
    is_teams = (
        rest in ("score", "perf", "episode_return", "episode_length")
        and group.split("/")[0] not in GROUPS
    )
    return f"env/{name}" if is_teams or not (group or name in UNGROUPED) else name


def announce(phase: str) -> None:
    """Names what the process is doing: for the user at start-up, and for the watchdog."""
    bindings.enter_phase(phase)
    logger.info("%s", phase)


def insist(notice: str, *values: object) -> None:
    """For a notice that this process gives only once, and so even inside `quietly`."""
    logger.warning(notice, *values, extra={"insists": True})


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For work that repeats, whose phases and notices have been seen or will be."""
    process = os.getpid()  # a worker that is forked meanwhile stays quiet

    def passes(record: logging.LogRecord) -> bool:
        return hasattr(record, "insists") and process == os.getpid()

    logger.addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)
