"""What the trainer asks of an algorithm."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.spaces import Spaces
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.learning.backend import Backend, Peers
from puffer.learning.returns import RewardScaler
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Version, Weights
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State


class Setup(NamedTuple):
    batch: EnvBatch
    shape: SegmentShape
    weights: Weights  # the policy's first
    ranks: Peers
    saved: State | None  # on a resume, it holds a rank's `own_state`
    learning_rate: Callable[[], float]  # by the run's schedule, as it now stands


class Algorithm(ABC):
    backend: Backend  # the policy's
    version: Version
    rewards: RewardScaler
    is_on_policy = False  # an update sees one rollout alone, which must be a fair sample of play

    @property
    def teams(self) -> Sequence["Algorithm"]:
        """One for each policy that learns."""
        return [self]

    @classmethod
    def policy_for(cls, config: Config, spaces: Spaces) -> Architecture:
        """Refuses what it cannot learn."""
        return Architecture.of(config, spaces)

    @classmethod
    def memory(cls, config: Config, net: Architecture) -> list[tuple[int, str]]:
        """The bytes that it takes beside the policy and the rollouts, and what for."""
        return []

    @abstractmethod
    def __init__(self, setup: Setup) -> None: ...

    @abstractmethod
    def start(self, folder: Folder | None) -> None:
        """Once the envs have started, and before the run writes a checkpoint."""

    @abstractmethod
    def update(self, rollout: Rollout, fraction: float) -> Log:
        """`fraction` is the share of the run that is over. The log has `steps`, over all ranks."""

    @abstractmethod
    def bonuses(self, fraction: float) -> tuple[float | None, float]:
        """For entropy and for exploration, as a weights file records them."""

    @abstractmethod
    def state(self) -> State:
        """The same on every rank."""

    @abstractmethod
    def own_state(self) -> State:
        """This rank's."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """It was built with the state's weights."""

    def save_beside(self, folder: Folder) -> None:  # noqa: B027
        """Writes what its state only refers to. The checkpoint follows."""

    def close(self) -> None:  # noqa: B027
        pass


def algorithm_of(config: Config) -> type[Algorithm]:
    """A run imports no other."""
    module = importlib.import_module(f"puffer.algorithms.{config.train.algorithm}.learner")
    found: type[Algorithm] = module.Learner
    return found
