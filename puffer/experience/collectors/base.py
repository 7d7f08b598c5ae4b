"""What the two collectors share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from puffer._core.bindings import ALL_BUFFERS
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.policy.weights import Version, Weights
from puffer.tasks.dealer import Dealer
from puffer.vector.layout import Layout, Rows, aligned_zeros
from puffer.vector.spaces import Spaces


class Envs(Protocol):
    """A batch of envs in same-step mode. Calls on different buffers may overlap."""

    name: str
    spaces: Spaces
    metrics: tuple[str, ...]
    layout: Layout
    rows: Rows
    frame_rate: float
    shortest_limit: int  # no row is truncated twice within this many steps

    def start(self, seed: int, first_env: int = 0) -> None: ...
    def step(self, actions: np.ndarray) -> bool: ...
    def send(self, buffer: int, actions: np.ndarray) -> bool: ...
    def recv(self, buffer: int) -> None: ...
    def drain_logs(self, buffer: int, logs: np.ndarray) -> None: ...
    def set_quota(self, episodes: int) -> None: ...
    def met_quota(self) -> bool: ...
    def render(self, env: int) -> np.ndarray: ...
    @property
    def state_layout(self) -> str | None: ...
    def save(self) -> np.ndarray: ...
    def load(self, memory: np.ndarray) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Carry:
    """What passes from one rollout to the next. An action is a hash of seed, agent and step."""

    seed: int
    first_agent: int  # among all ranks
    steps: np.ndarray  # uint64 [blocks] taken so far
    state: np.ndarray  # float32 [blocks, rows, state_size]

    @classmethod
    def fresh(cls, shape: SegmentShape, blocks: int, seed: int, first_agent: int = 0) -> "Carry":
        state = aligned_zeros((blocks, shape.rows, shape.state_size), np.float32)
        return cls(seed, first_agent, np.zeros(blocks, np.uint64), state)


class Collector(ABC):
    """Collects from one buffer, or from all. It reads its own copy of the weights."""

    def __init__(
        self,
        envs: Envs,
        shape: SegmentShape,
        carry: Carry,
        dealer: Dealer | None,
        buffer: int = ALL_BUFFERS,
    ) -> None:
        self.envs, self.shape, self.carry, self.buffer = envs, shape, carry, buffer
        self.dealer = dealer
        self.blocks = envs.layout.blocks_of(buffer)
        self.segments = self.blocks.stop - self.blocks.start
        self._loaded: Version | None = None

    def new_rollout(self) -> Rollout:
        rollout = Rollout(self.shape, self.segments)
        rollout.blocks[:] = range(self.blocks.start, self.blocks.stop)
        rollout.used_rows[:] = self.envs.layout.block_rows[self.blocks]
        return rollout

    def collect(self, rollout: Rollout, version: Version) -> None:
        if version is not self._loaded:
            self._load(version.weights)
            self._loaded = version
        self._fill(rollout)
        if self.dealer:
            self.dealer.fold(self.blocks)
        self.carry.steps[self.blocks] += np.uint64(self.shape.horizon)
        self.envs.drain_logs(self.buffer, rollout.logs)
        rollout.versions[:] = version.number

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
