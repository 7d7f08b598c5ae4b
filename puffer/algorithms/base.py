"""What the trainer asks of an algorithm, and what every one has."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from puffer._core.bindings import Pool
from puffer.config.defaults import Defaults, learning_place
from puffer.config.schema import Config, TrainSettings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.experience.collector import Explore
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.learning.backend import Backend
from puffer.learning.native import NativeBackend
from puffer.learning.normalizers import Standardizer
from puffer.learning.returns import RewardScaler, Yardstick
from puffer.policy.architecture import Architecture
from puffer.policy.placement import obstacle_to_learning, torch_device
from puffer.policy.weights import Version, Weights
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State


class Setup(NamedTuple):
    batch: EnvBatch
    shape: SegmentShape
    weights: Weights  # the policy's first
    learning_rate: Callable[[], float]  # by the run's schedule, as it now stands
    # For each policy, the elements of the observation that the run's first weights were trained on.
    known: Sequence[np.ndarray] = (np.array([False]),)


class Algorithm(Defaults):
    """It trains one policy."""

    yardstick: Yardstick
    shown: tuple[str, ...] = ()  # keys of its log, for the progress line
    explorers: Sequence[Explore] = ()  # one for each policy, or none

    @staticmethod
    def policy_for(config: Config, spaces: Spaces) -> Architecture:
        """Refuses what it cannot learn."""
        return Architecture.of(config, spaces)

    @staticmethod
    def memory(config: Config, net: Architecture) -> list[tuple[int, str]]:
        """The bytes that it takes beside the policy and the rollouts, and what for."""
        return []

    @staticmethod
    def minibatch_size(config: Config) -> int:
        return config.train.minibatch_size

    @staticmethod
    def for_timing(config: Config) -> Config:
        """With which its first epochs cost what later ones do."""
        return config

    @staticmethod
    def suits_slow_env(config: Config, net: Architecture, step_seconds: float) -> bool:
        """It would learn more from each of such steps than the run's algorithm does."""
        return False

    def __init__(self, setup: Setup) -> None:
        batch, shape, weights, self._learning_rate, (known,) = setup
        self._is_skilled = bool(known.any())
        self._batch, self._shape, self._config = batch, shape, batch.config
        self.backend = open_backend(shape, weights, batch.config.train, batch.pool)
        self.version = Version(0, self.backend.weights())
        self._observations = Standardizer(batch, shape.architecture, weights, known)
        self.rewards = RewardScaler(batch, self.yardstick)

    def start(self, folder: Folder | None) -> None:
        """Once the envs have started, and before the run writes a checkpoint."""

    @abstractmethod
    def update(self, rollout: Rollout, fraction: float) -> Log:
        """Raises `version`. `fraction` is the share of the run that is over. The log has `steps`,
        over all ranks."""

    def described(self, fraction: float) -> list[State]:
        """The fields of Origin that learning has set, for each policy."""
        return [{"bonus": None, "reward_scale": self.rewards.scale, "exploration": 0.0}]

    def state(self) -> State:
        """The same on every rank."""
        return self.rewards.state() | {
            "version": self.version.number,
            "weights": dict(self.version.weights),
            "moments": self.backend.moments(),
            "obs_sums": self._observations.sums,
        }

    def own_state(self) -> State:
        """This rank's."""
        return {"returns": self.rewards.carried}

    def restore(self, state: State, own: State) -> None:
        """It was built with the state's weights."""
        self.version = Version(state["version"], self.version.weights)
        self.backend.load_moments(state["moments"])
        self._observations.sums = state["obs_sums"].copy()
        self.rewards.restore(state)
        self.rewards.carried = own["returns"].copy()

    def save_beside(self, folder: Folder) -> None:
        """Writes what its state only refers to. The checkpoint follows."""

    def _check_same_teacher(self, identity: str | None, own: State) -> None:
        if (own["teacher"] and own["teacher"]["identity"]) != identity:
            raise BadInput(
                f"train.imitate = {self._config.train.imitate or 'none'} is not the same teacher, "
                "with the same content, as at the checkpoint: put that back, or start a new run "
                "with --load-model-path"
            )


def algorithm_of(config: Config) -> type[Algorithm]:
    return cast(type[Algorithm], config.algorithm)


def open_backend(
    shape: SegmentShape, weights: Weights, settings: TrainSettings, pool: Pool
) -> Backend:
    architecture, place = shape.architecture, learning_place(settings)
    obstacle = obstacle_to_learning(architecture, settings)
    if obstacle and settings.backend == "native":
        raise BadInput(f"train.backend = native cannot run {obstacle}: use auto or torch")
    if not obstacle and settings.backend != "torch":
        return NativeBackend(shape.packing, weights, settings, pool)
    device = torch_device(place, settings)
    from puffer.learning.autograd import TorchBackend
    from puffer.policy.module import loaded_policy

    return TorchBackend(loaded_policy(architecture, weights).to(device), settings)
