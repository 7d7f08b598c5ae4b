"""Logs, and what reads them. Any key may be missing from any log."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Log = dict[str, float]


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


class Reporter(Protocol):
    def report(self, log: Log) -> None: ...
    def close(self) -> None: ...
