"""The processes that train one run together."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from puffer.config.schema import Config
from puffer.report.log import Log, dict_get_default
from puffer.store.state import State
from puffer.system.machine import usable_cpus

Summable = TypeVar("Summable")

# By a key's last part. Any other key is a count, and adds up.
_MERGED_BY: dict[str, Callable[[list[float]], float]] = {
    "epoch": min,
    **dict.fromkeys(("lag_max", "wait_seconds"), max),
    **dict.fromkeys(("score", "perf", "share", "lag_mean"), lambda x: sum(x) / len(x)),
}


class Ranks:
    """A single process. Every rank must make the same calls, in the same order."""

    rank = 0
    size = 1

    @property
    def cpus(self) -> int:
        """This rank's share."""
        return usable_cpus().usable

    def configure(self, config: Config) -> Config:
        """Called once the settings are known. Gives this rank's own."""
        return config

    def sum(self, values: Summable) -> Summable:
        """Adds an array or a tensor over the ranks, in place."""
        return values

    def gather(self, state: State) -> list[State]:
        """Gives every rank's to rank 0, and nothing to the others."""
        return [state]

    def broadcast(self, state: State) -> State:
        """Gives rank 0's."""
        return state

    def close(self) -> None:
        pass


def under_torchrun() -> bool:
    """With company. Some schedulers set WORLD_SIZE alone."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return launched and os.environ["WORLD_SIZE"] != "1"


def merge_logs(logs: Sequence[Log]) -> Log:
    merged = {}
    for key in dict.fromkeys(key for log in logs for key in log):
        values = [value for log in logs if (value := dict_get_default(log, key)) is not None]
        merged[key] = _MERGED_BY.get(key.rpartition("/")[2], sum)(values)
    return merged
