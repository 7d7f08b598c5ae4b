"""The processes that train one run together."""

from typing import TypeVar

from puffer.sealed import State

Summable = TypeVar("Summable")


class Ranks:
    """A single process. Every rank must make the same calls, in the same order."""

    rank = 0
    size = 1
    local_rank = 0
    local_size = 1  # ranks on this machine

    def sum(self, values: Summable) -> Summable:
        """Adds an array or a tensor over the ranks, in place."""
        return values

    def gather(self, state: State) -> list[State]:
        return [state]

    def broadcast(self, state: State) -> State:
        """Gives rank 0's."""
        return state

    def close(self) -> None:
        pass
