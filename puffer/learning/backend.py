"""What PPO asks of a backend."""

from collections.abc import Callable, Sequence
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


class Descended(NamedTuple):
    steps: int  # fewer than the minibatches if it ended at train.target_kl, or is not `finite`
    norms: float  # of the gradients, summed over those steps
    sums: list[float]  # LOSS_SUMS, likewise
    finite: bool  # a gradient that is not changes nothing


# Adds a flat array or tensor over the ranks, in place: a gradient, then LOSS_SUMS.
Reduce = Callable[[Any], object]


class Backend(Protocol):
    name: str

    def descend(
        self,
        rollout: Rollout,
        objective: Objective,
        minibatches: Sequence[np.ndarray],
        learning_rate: float,
        first_step: int,
        reduce: Reduce | None = None,
    ) -> Descended:
        """For each minibatch: averages the gradient over its active rows, clips it and steps.

        A minibatch is int32 pieces. A piece is the index of a strip in [segments, horizon, rows].
        For a recurrent network it is one at step 0, and stands for the whole horizon.
        """

    def reassess(self, rollout: Rollout) -> None:
        """Overwrites the rollout's log-probabilities and values with the present weights'."""

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None: ...
    def clamp(self, name: str, low: float, high: float | np.ndarray) -> None:
        """Brings one trained tensor within bounds."""

    def weights(self) -> Weights: ...

    def moments(self) -> dict[str, dict[str, np.ndarray]]:
        """The optimizer's `momentum` and `variance`, alike in both backends."""

    def load_moments(self, moments: dict[str, Weights]) -> None: ...
