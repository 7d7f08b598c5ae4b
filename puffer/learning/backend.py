"""What PPO asks of a backend."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from puffer.experience.rollout import Rollout
from puffer.policy.weights import Weights

# These follow the gradient in one array, so that ranks reduce both at once. As PUF_SUM_*.
LOSS_SUMS = ("rows", "policy", "value", "entropy", "approx_kl", "clip_fraction")


class Objective(NamedTuple):
    """As PufObjective."""

    advantages: np.ndarray  # shaped as the rewards; the value's target is this plus `values`
    importance: np.ndarray | None  # weights the policy loss
    advantage_shift: float
    advantage_scale: float
    clip: float
    value_clip: float
    value_coef: float
    entropy_coef: float


class Backend(Protocol):
    name: str
    gradient: Any  # a flat array or tensor: sums over rows, then LOSS_SUMS

    def aim(self, rollout: Rollout, objective: Objective) -> None:
        """Sets what the following gradients are of."""

    def compute_gradient(self, pieces: np.ndarray) -> None:
        """A piece is the index of a strip in [segments, horizon, rows].

        For a recurrent network it is one at step 0, and stands for the whole horizon.
        """

    def apply_gradient(self, learning_rate: float, step: int) -> float:
        """Averages, clips and steps. Gives the norm, and changes nothing unless that is finite."""

    def reassess(self, rollout: Rollout) -> None:
        """Overwrites the rollout's log-probabilities and values with the present weights'."""

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None: ...
    def weights(self) -> Weights: ...

    def moments(self) -> dict[str, Weights]:
        """The optimizer's `momentum` and `variance`, alike in both backends."""

    def load_moments(self, moments: dict[str, Weights]) -> None: ...
