"""Reading a run's metrics.jsonl."""

import contextlib
import json
from pathlib import Path

from puffer.report.log import Log, finite

GROUPS = ("env", "eval", "tasks")  # that have scores
UNGROUPED = ("SPS", "episodes", "epoch", "learning_rate", "agent_steps", "uptime")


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
