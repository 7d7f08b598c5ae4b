"""Collecting without pause, each buffer on a thread of its own, always with the newest weights."""

import contextlib
import functools
import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from puffer._core.bindings import LOG_SIZE
from puffer.config.schema import CollectorSettings
from puffer.experience.collector import Collector
from puffer.experience.feeds import BackgroundThreads, Feed
from puffer.experience.rollout import Rollout, Segment
from puffer.policy.weights import Version
from puffer.store.state import State

T = TypeVar("T")

EVICTIONS_TO_REPORT = 5  # of one block's segments, with none learned from in between

logger = logging.getLogger("puffer")


class StalenessBuffer(Generic[T]):
    """Segments wait here until they are learned from, or grow too old. Not thread-safe."""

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


class NoThreads(RuntimeError):
    pass


class WindowFeed(Feed):
    """A batch is as many segments as there are blocks, from whichever blocks played them."""

    def __init__(
        self,
        collectors: Sequence[Collector],
        version: Version,
        settings: CollectorSettings,
        timeout: float,
        saved: State,
    ) -> None:
        self._collectors, self._version = collectors, version
        self._batch = sum(each.segments for each in collectors)
        self._capacity = settings.capacity or self._batch
        self._max_in_flight = settings.max_in_flight or self._batch
        self.buffer = StalenessBuffer[Segment](
            settings.max_staleness, settings.sample_freshest_first
        )
        for segment in saved.get("segments", ()):
            self.buffer.add(int(segment["versions"]), segment)
        self._rollout = collectors[0].shape.new_rollout(self._batch)
        self.in_flight = 0
        self._evictions: Counter[int] = Counter()  # by block
        self._reported: set[int] = set()
        self._evicted_logs = np.zeros(LOG_SIZE)
        self._waiting = deque(collectors)  # first come, first served
        self._pauses, self._starving = 1, False
        self._threads = BackgroundThreads(timeout)
        if not all(
            self._threads.start(functools.partial(self._serve, each)) for each in collectors
        ):
            self.close()
            raise NoThreads
        self.resume()

    def gate(self, collector: Collector) -> str | None:
        """What holds an idle collector back. A weight swap does too, by holding the lock."""
        wanted, queued = self.in_flight + collector.segments, len(self.buffer)
        if self._pauses:
            return "pause"
        if collector.out_of_tasks or collector.lacks_tasks:
            return "tasks"
        if wanted > self._max_in_flight:
            return "max_in_flight"
        # A waiting learner is not made to wait for a slow buffer's share of the capacity.
        if queued + wanted > self._capacity and not (self._starving and queued < self._batch):
            return "capacity"
        return None

    def _may_start(self, collector: Collector) -> bool:
        first = next((each for each in self._waiting if self.gate(each) != "tasks"), None)
        return first is collector and not self.gate(collector)

    def _serve(self, collector: Collector) -> None:
        threads, rollout = self._threads, collector.new_rollout()
        while True:
            with threads.condition:
                threads.condition.wait_for(lambda: threads.closing or self._may_start(collector))
                if threads.closing:
                    return
                self._waiting.remove(collector)
                self.in_flight += collector.segments
                version = self._version
                threads.condition.notify_all()
            collector.collect(rollout, version)
            segments = [rollout.copy_of(index) for index in range(len(rollout))]
            with threads.condition:
                for segment in segments:
                    self.buffer.add(version.number, segment)
                self.in_flight -= collector.segments
                self._waiting.append(collector)
                threads.condition.notify_all()

    def next_rollout(self) -> Rollout:
        """When the tasks run out, the last one is short."""
        segments: list[Segment] = []

        def take_batch() -> bool:
            segments.extend(self._sample(self._batch))
            if not segments and self._dry:
                segments.extend(self._sample(len(self.buffer)))
            return bool(segments) or self._dry

        with self._threads.condition:
            self._starving = True
            self._threads.condition.notify_all()
            self._threads.wait_until(take_batch)
            self._starving = False
        rollout = self._rollout
        if len(segments) < self._batch:
            rollout = rollout.shape.new_rollout(max(len(segments), 1))
            for each in rollout, *rollout.teams:
                each.versions[:] = self._version.number
        if segments:
            rollout.assemble(segments)
        rollout.logs[0] += self._evicted_logs  # those episodes were played all the same
        self._evicted_logs[:] = 0
        return rollout

    def _sample(self, count: int) -> list[Segment]:
        batch = self.buffer.sample(count, self._version.number) or []
        evicted = self.buffer.take_evicted()
        for segment in evicted:
            self._note_eviction(segment)
        for segment in batch:
            del self._evictions[int(segment["blocks"])]
        if batch or evicted:
            self._threads.condition.notify_all()
        return batch

    def _note_eviction(self, segment: Segment) -> None:
        self.evicted += 1
        self._evicted_logs += segment["logs"]
        block = int(segment["blocks"])
        self._evictions[block] += 1
        if self._evictions[block] < EVICTIONS_TO_REPORT:
            return
        buffer = next(each.buffer for each in self._collectors if block < each.blocks.stop)
        if buffer not in self._reported:
            self._reported.add(buffer)
            logger.warning(
                "buffer %d's segments keep being evicted: raise collector.max_staleness", buffer
            )

    def publish(self, version: Version) -> None:
        with self._threads.condition:
            self._threads.check()
            self._version = version

    @property
    def _dry(self) -> bool:
        return not self.in_flight and self._collectors[0].out_of_tasks

    @property
    def out_of_tasks(self) -> bool:
        with self._threads.condition:
            return self._dry and not len(self.buffer)

    def pause(self) -> None:
        """Returns once the segments under way have arrived. Pauses nest."""
        with self._threads.condition:
            self._pauses += 1
            self._threads.wait_until(lambda: not self.in_flight)

    def resume(self) -> None:
        with self._threads.condition:
            self._pauses = max(self._pauses - 1, 0)
            self._threads.condition.notify_all()

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[State]:
        self.pause()
        yield {"segments": self.buffer.queued()}
        self.resume()

    def close(self) -> None:
        self._threads.stop()
