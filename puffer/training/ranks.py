"""The processes that train one run together."""

import os
from typing import TypeVar

from puffer.config.schema import Config
from puffer.system.machine import usable_cpus
from puffer.system.state import State

Summable = TypeVar("Summable")


class Ranks:
    """A single process. Every rank must make the same calls, in the same order."""

    rank = 0
    size = 1

    @property
    def cpus(self) -> int:
        """This rank's share."""
        return usable_cpus().usable

    def configure(self, config: Config) -> None:
        """Called once the settings are known."""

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
