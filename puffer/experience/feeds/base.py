"""Where the training loop gets its rollouts, and the simplest such place."""

import contextlib
from collections.abc import Iterator

from puffer.experience.collectors.base import Collector
from puffer.experience.rollout import Rollout
from puffer.policy.weights import Version
from puffer.store.state import State


class Feed:
    """A feed is built from its own saved state, and from collectors whose envs and tasks are
    already started or restored. So nothing is left to restore once it has a thread."""

    evicted = 0  # segments, since it was built

    def next_rollout(self) -> Rollout:
        """It is the caller's until `publish`."""
        raise NotImplementedError

    def publish(self, version: Version) -> None:
        raise NotImplementedError

    @property
    def out_of_tasks(self) -> bool:
        """The tasks have run out, and all that they gave has been handed over."""
        raise NotImplementedError

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[State]:
        """While nothing is being collected, gives what is queued."""
        yield {}

    def close(self) -> None:
        pass


class SyncFeed(Feed):
    """Collects on the caller's thread, with the newest weights."""

    def __init__(self, collector: Collector, version: Version) -> None:
        self._collector, self._version = collector, version
        self._rollout = collector.new_rollout()

    def next_rollout(self) -> Rollout:
        self._collector.collect(self._rollout, self._version)
        return self._rollout

    def publish(self, version: Version) -> None:
        self._version = version

    @property
    def out_of_tasks(self) -> bool:
        return self._collector.out_of_tasks
