"""Where the training loop gets its rollouts."""

from typing import Protocol

from puffer.report.log import Log
from puffer.training.collectors.base import Collector
from puffer.training.policies.weights import Version
from puffer.training.rollout import Rollout


class Feed(Protocol):
    def next_rollout(self) -> Rollout:
        """It is the caller's until `publish`."""

    def publish(self, version: Version) -> None: ...
    def log(self) -> Log: ...
    def close(self) -> None: ...


class SyncFeed:
    """Collects on the caller's thread, with the newest weights."""

    def __init__(self, collector: Collector, version: Version) -> None:
        self._collector, self._version = collector, version
        self._rollout = collector.new_rollout()

    def next_rollout(self) -> Rollout:
        self._collector.collect(self._rollout, self._version)
        return self._rollout

    def publish(self, version: Version) -> None:
        self._version = version

    def log(self) -> Log:
        return {}

    def close(self) -> None:
        pass
