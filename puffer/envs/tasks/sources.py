"""Where tasks come from. Live sources are in live.py."""

import hashlib
import math
from abc import ABC, abstractmethod

import numpy as np

from puffer._core.bindings import address_of
from puffer.config.task_sets import MAX_SEED
from puffer.envs.tasks import records
from puffer.envs.tasks.pools import MAX_TASKS, Filter, Pools
from puffer.envs.vector.levels import Levels
from puffer.errors import BadInput
from puffer.ranks import Ranks
from puffer.store.state import State

SHUFFLE_AHEAD = 1 << 14

ROUNDS = 6
MIN_BITS = 4  # a Feistel network on fewer mixes poorly


class Source(ABC):
    identity: str  # a resumed source must have the same
    ending = ""  # why there are no more tasks; empty while there may be
    epoch = 0

    @abstractmethod
    def draw(self, count: int) -> np.ndarray:
        """Gives records.TASK[count], or fewer once `ending` is set."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    @abstractmethod
    def reshard(self, states: list[State], epoch: int) -> None:
        """Goes on, as nearly as it can, from other ranks that had finished up to `epoch`."""

    def locate(self, tasks: np.ndarray) -> np.ndarray:
        """Fills in where the tasks' levels lie in this process."""
        return tasks

    def finish(self, finished: np.ndarray, now: int) -> None:  # noqa: B027
        """Takes records.RECORD[]. `now` orders the calls over all sets."""

    def close(self) -> None:  # noqa: B027
        pass


class Procedural(Source):
    """Endless seeds, none of them twice, and none that a `seeds:` range can name."""

    identity = "procedural"
    kind = records.SEED_TASK

    def __init__(self, key: int, ranks: Ranks) -> None:
        self._key, self._ranks, self.counter = key, ranks, 0

    def draw(self, count: int) -> np.ndarray:
        tickets = (
            np.arange(self.counter, self.counter + count) * self._ranks.size + self._ranks.rank
        )
        self.counter += count
        seeds = (tickets.astype(np.uint64) + np.uint64(self._key)) | np.uint64(MAX_SEED + 1)
        return records.new_tasks(self.kind, tickets, seeds)

    def state(self) -> State:
        return {"counter": self.counter}

    def restore(self, state: State) -> None:
        self.counter = state["counter"]

    def reshard(self, states: list[State], epoch: int) -> None:
        used = max(state["counter"] for state in states) * len(states)
        self.counter = math.ceil(used / self._ranks.size)


class Ordinary(Procedural):
    """No tasks at all: it lets a run without task sets trace its episodes."""

    identity = "ordinary"
    kind = records.ORDINARY_EPISODE


class Finite(Source):
    """Seeds or levels, each dealt once an epoch. Its only position is a cursor over all epochs."""

    def __init__(
        self,
        tasks: range | Levels,
        key: int,
        ranks: Ranks,
        max_epochs: int | None = None,
        difficulty: Filter | None = None,
    ) -> None:
        self._levels = tasks if isinstance(tasks, Levels) else None
        whole = range(len(tasks)) if isinstance(tasks, Levels) else tasks
        self.identity = tasks.digest if isinstance(tasks, Levels) else str(tasks)
        self._own = whole[ranks.rank :: ranks.size]
        self.size = (whole.stop - 1 - self._own.start) // ranks.size + 1  # len() has 63 bits
        if self.size < 1:
            raise BadInput(
                "it has no tasks" if ranks.size == 1 else "it has fewer tasks than ranks"
            )
        if self.size > (limit := MAX_TASKS if difficulty else 2**62):
            raise BadInput(f"it has more than the limit of {limit:,} tasks")
        self._key, self.max_epochs, self.cursor = key, max_epochs, 0
        self.pools = Pools(self.size, difficulty) if difficulty else None
        self._ahead_from, self._ahead = 0, np.empty((2, 0), np.int64)  # tickets and epochs

    @property
    def epoch(self) -> int:  # type: ignore[override]
        return self.cursor // self.size

    @property
    def ending(self) -> str:  # type: ignore[override]
        finished = self.max_epochs and self.epoch >= self.max_epochs
        return f"reached max_epochs = {self.max_epochs}" if finished else ""

    def draw(self, count: int) -> np.ndarray:
        parts = [np.empty((2, 0), np.int64)]
        while count and not self.ending:
            upcoming = self._upcoming(4 * count + 64 if self.pools else count)
            passed = upcoming.shape[1]
            if self.pools:
                kept = np.flatnonzero(self.pools.dealable(*upcoming))[:count]
                passed = int(kept[-1]) + 1 if len(kept) == count else passed
                upcoming = upcoming[:, kept]
            self.cursor += passed
            count -= upcoming.shape[1]
            parts.append(upcoming)
        tickets, epochs = np.concatenate(parts, axis=1)
        kind = records.LEVEL_TASK if self._levels else records.SEED_TASK
        tasks = records.new_tasks(kind, tickets, self._own.start + tickets * self._own.step)
        tasks["epoch"] = epochs
        return self.locate(tasks)

    def _upcoming(self, most: int) -> np.ndarray:
        if not 0 <= self.cursor - self._ahead_from < self._ahead.shape[1]:
            epochs, places = np.divmod(self.cursor + np.arange(SHUFFLE_AHEAD), self.size)
            tickets = shuffled(places, epochs, self.size, self._key)
            self._ahead_from, self._ahead = self.cursor, np.stack([tickets, epochs])
        if self.max_epochs:
            most = min(most, self.max_epochs * self.size - self.cursor)
        start = self.cursor - self._ahead_from
        return self._ahead[:, start : start + most]

    def locate(self, tasks: np.ndarray) -> np.ndarray:
        if self._levels:
            index = tasks["seed"].astype(np.int64)
            starts, ends = self._levels.offsets[index], self._levels.offsets[index + 1]
            tasks["level"] = address_of(self._levels.data) + starts
            tasks["level_size"] = ends - starts
        return tasks

    def finish(self, finished: np.ndarray, now: int) -> None:
        if self.pools:
            self.pools.observe(finished["task"]["ticket"], records.mean_of(finished, "perf"), now)

    def state(self) -> State:
        return {"cursor": self.cursor, "pools": self.pools and self.pools.state()}

    def restore(self, state: State) -> None:
        self.cursor = state["cursor"]
        if self.pools and state["pools"]:
            self.pools.restore(state["pools"])

    def reshard(self, states: list[State], epoch: int) -> None:
        self.cursor = epoch * self.size


def key_of(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:8], "little")


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's mixer, on uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: np.ndarray = x ^ (x >> np.uint64(31))
    return mixed


def shuffled(places: np.ndarray, epochs: np.ndarray, size: int, key: int) -> np.ndarray:
    """What stands at each place of its epoch's permutation of range(size), which is not stored.

    A Feistel network permutes the next power of two; a value beyond `size` goes through again.
    """
    bits = max((size - 1).bit_length(), MIN_BITS)
    keys = mix(epochs.astype(np.uint64) + np.uint64(key))
    values = _feistel(places.astype(np.uint64), keys, bits)
    beyond = np.flatnonzero(values >= size)
    while len(beyond):
        values[beyond] = _feistel(values[beyond], keys[beyond], bits)
        beyond = beyond[values[beyond] >= size]
    return values.astype(np.int64)


def _feistel(values: np.ndarray, keys: np.ndarray, bits: int) -> np.ndarray:
    low_bits, high_bits = bits // 2, bits - bits // 2
    low, high = values & np.uint64(2**low_bits - 1), values >> np.uint64(low_bits)
    for index in range(ROUNDS):
        noise = mix(keys + low + np.uint64(index << 40)) >> np.uint64(64 - high_bits)
        low, high, low_bits, high_bits = high ^ noise, low, high_bits, low_bits
    joined: np.ndarray = high << np.uint64(low_bits) | low
    return joined
