"""The staleness window: segments wait here until they are learned from, or grow too old."""

from typing import Generic, TypeVar

T = TypeVar("T")


class StalenessBuffer(Generic[T]):
    """Not thread-safe."""

    def __init__(self, max_staleness: int, freshest_first: bool = True) -> None:
        self._max_staleness, self._freshest_first = max_staleness, freshest_first
        self._records: list[tuple[int, T]] = []  # (weight version, segment), as they arrived
        self._evicted: list[T] = []

    def __len__(self) -> int:
        return len(self._records)

    def add(self, version: int, segment: T) -> None:
        self._records.append((version, segment))

    def sample(self, count: int, trainer_version: int) -> list[T] | None:
        """Evicts what is too old, then gives up `count` segments, or None if there are fewer."""
        newest = max((version for version, _ in self._records), default=trainer_version)
        if newest > trainer_version:
            raise ValueError(
                f"a segment is of version {newest}, ahead of the trainer's {trainer_version}"
            )
        oldest = trainer_version - self._max_staleness
        self._evicted += [segment for version, segment in self._records if version < oldest]
        records = self._records = [record for record in self._records if record[0] >= oldest]
        if len(records) < count:
            return None
        order = list(range(len(records)))
        if self._freshest_first:
            order.sort(key=lambda index: (records[index][0], index), reverse=True)
        self._records = [records[index] for index in sorted(order[count:])]
        return [records[index][1] for index in order[:count]]

    def take_evicted(self) -> list[T]:
        evicted, self._evicted = self._evicted, []
        return evicted

    def queued(self) -> list[T]:
        return [segment for _, segment in self._records]
