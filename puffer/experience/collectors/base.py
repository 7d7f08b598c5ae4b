"""What the collectors share."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.pending import Pending
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Version, Weights


class Opponents(Protocol):
    """Frozen policies that hold some of the seats."""

    architecture: Architecture
    arrays: dict[str, np.ndarray]  # [blocks, ...] as PufSeating

    def restore(self, arrays: dict[str, Any]) -> None: ...
    def in_c(self, rollout: Rollout, blocks: slice, decides: bool) -> bindings.Seats: ...
    def in_torch(self, blocks: slice, device: Any) -> Any:
        """Gives something that can `decide` for them."""


class CollectorState:
    """What passes from one rollout to the next. An action is a hash of seed, agent and step."""

    def __init__(
        self,
        batch: EnvBatch,
        shape: SegmentShape,
        greedy: bool = False,
        seating: Opponents | None = None,
        learns: bool = False,
    ) -> None:
        layout, self.seating = batch.envs.layout, seating
        self.shape, self.seed, self.greedy = shape, batch.config.base.seed, greedy
        self.first_agent = batch.shard.rank * layout.rows  # among all ranks
        self.steps = np.zeros(len(layout.block_envs), np.uint64)  # [blocks] taken so far
        self.state = aligned_zeros((len(self.steps), shape.rows, shape.state_size), np.float32)
        self.expert_plays: tuple[bool, ...] = ()  # if it does: the policy's seats, and opponents'
        self.pending = (
            Pending(shape, len(self.steps)) if learns and batch.envs.agents_wait else None
        )


class Collector(ABC):
    """Collects from one buffer, or from all. It keeps the weights that it was last given."""

    def __init__(self, batch: EnvBatch, carried: CollectorState, buffer: int) -> None:
        self.envs, self.dealer = batch.envs, batch.dealer
        self.carried, self.shape, self.buffer = carried, carried.shape, buffer
        self.blocks = self.envs.layout.blocks_of(buffer)
        self.segments = self.blocks.stop - self.blocks.start
        self._loaded: Version | None = None

    def new_rollout(self) -> Rollout:
        rollout = self._allocate(keeps_last_state=bool(self.carried.pending))
        rollout.blocks[:] = range(self.blocks.start, self.blocks.stop)
        rollout.used_rows[:] = self.envs.layout.block_rows[self.blocks]
        return rollout

    def _allocate(self, keeps_last_state: bool) -> Rollout:
        return Rollout.empty(self.shape, self.segments, keeps_last_state)

    def collect(self, rollout: Rollout, version: Version) -> None:
        if version is not self._loaded:
            self._load(version.weights)
            self._loaded = version
        self._fill(rollout)
        if self.carried.pending:
            self.carried.pending.exchange(rollout, self.blocks)
        self.carried.steps[self.blocks] += np.uint64(self.shape.horizon)
        self.envs.drain_logs(self.buffer, rollout.logs)
        if self.dealer:
            self.dealer.fold(self.blocks)
            rollout.logs[self.dealer.unscored[self.blocks]] = 0
        rollout.versions[:] = version.number

    def _seats(self, rollout: Rollout, decides: bool = True) -> bindings.Seats | None:
        seating = self.carried.seating
        return seating.in_c(rollout, self.blocks, decides) if seating else None

    @property
    def _noise(self) -> int:
        if self.carried.greedy:
            return bindings.GREEDY
        return bindings.DRIFTING if self._loaded and self._loaded.drifts else bindings.FRESH

    @property
    def out_of_tasks(self) -> bool:
        """The whole run is."""
        return bool(self.dealer and self.dealer.ending)

    @property
    def lacks_tasks(self) -> bool:
        """These blocks have nothing more to play."""
        return bool(self.dealer and self.dealer.lacks_tasks(self.blocks))

    @abstractmethod
    def _load(self, weights: Weights) -> None: ...

    @abstractmethod
    def _fill(self, rollout: Rollout) -> None: ...
