"""The processes that train one run together. training/distributed.py connects them."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from puffer.config.schema import Config
from puffer.report.log import Log, dict_get_default

Value = TypeVar("Value")
Reduce = Callable[[Any], object]  # adds a flat array or tensor over the ranks, in place

# By a key's last part. Any other key is a count, and adds up.
_MERGED_BY: dict[str, Callable[[list[float]], float]] = {
    "epoch": min,
    **dict.fromkeys(("lag_max", "wait_seconds"), max),
    **dict.fromkeys(("score", "perf", "share", "lag_mean"), lambda x: sum(x) / len(x)),
}


class Ranks:
    """A process that talks to no other. Every rank must make the same calls, in the same order.

    Each has an equal share of the envs, and the tasks whose index is `rank` modulo `size`.
    """

    cpus: int | None = None  # its share, if others use the machine
    reduce: Reduce | None = None  # for a gradient, where there are others

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size, self.is_first = rank, size, rank == 0

    def configure(self, config: Config) -> Config:
        """Called once the settings are known. Gives this rank's own."""
        return config

    def sum(self, values: Value) -> Value:
        """Adds an array or a tensor over the ranks, in place."""
        return values

    def gather(self, value: Value) -> list[Value]:
        """Gives every rank's to the first, and nothing to the others. It takes what a State may
        hold, as does `broadcast`."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """Gives the first rank's."""
        return value

    def close(self) -> None:
        pass

    def add(self, numbers: list[Any]) -> list[Any]:
        """A list, or a list of lists. One rank alone is spared numpy, which shows in an epoch."""
        return numbers if self.size == 1 else list(self.sum(np.array(numbers, float)).tolist())

    def any(self, flag: bool) -> bool:
        return bool(self.add([flag])[0])

    def apart(self, number: float) -> list[float]:
        """What `add` turns into every rank's number."""
        return [number if rank == self.rank else 0 for rank in range(self.size)]

    def own(self, gathered: Sequence[Value]) -> Value:
        """From a checkpoint. Where it was of fewer ranks, some take the same."""
        return gathered[self.rank % len(gathered)]

    def merge(self, log: Log) -> Log:
        """The first rank gets the whole."""
        logs, merged = self.gather(log), {}
        for key in dict.fromkeys(key for each in logs for key in each):
            values = [x for each in logs if (x := dict_get_default(each, key)) is not None]
            merged[key] = _MERGED_BY.get(key.rpartition("/")[2], sum)(values)
        return merged


ALONE = Ranks()


def under_torchrun() -> bool:
    """With company. Some schedulers set WORLD_SIZE alone."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return launched and os.environ["WORLD_SIZE"] != "1"
