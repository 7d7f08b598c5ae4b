"""What an algorithm asks of a backend: to descend on losses, at rows from some source."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from puffer.experience.rollout import Rollout
from puffer.policy.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor


class Source(Protocol):
    """Arrays of [segments, steps, rows, ...], as PufSource. A Rollout is one."""

    obs: np.ndarray  # these three may have more steps than the next two
    masks: np.ndarray
    active: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    initial_state: np.ndarray  # [segments, rows, state_size]
    used_rows: np.ndarray  # [segments] no row beyond these is ever active


class Loss(Protocol):
    """A function of the network's outputs, and of `arrays` that have the source's rows."""

    @property
    def name(self) -> str:
        """Of its file in csrc/losses, which takes the arrays and the numbers in their order."""

    @property
    def sums(self) -> tuple[str, ...]:
        """The names of the figures that it reports."""

    @property
    def arrays(self) -> Sequence[np.ndarray | None]: ...
    @property
    def numbers(self) -> Sequence[float]: ...

    def in_torch(self, outputs: Any, *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        """Gives each row's loss and figures, at samples.Outputs. In float64, it is C's oracle."""


class Term(NamedTuple):
    source: Source
    losses: Sequence[Loss]


def sums_of(terms: Sequence[Term]) -> list[str]:
    """These follow the gradient in one array, so that ranks reduce both at once."""
    return ["rows", *(name for term in terms for loss in term.losses for name in loss.sums)]


class Step(NamedTuple):
    learning_rate: float
    number: int  # of the optimizer's first step in this descent, from 1
    # A minibatch after the first ends the descent if its mean of this sum is above this value.
    limit: tuple[str, float] = ("rows", math.inf)
    probed_pieces: int = 0  # of the first minibatch, where the sums are taken again at the end
    tapers: bool = False  # the rate falls in equal steps, toward 0 after the last minibatch


class Descended(NamedTuple):
    steps: int  # fewer than the minibatches if it ended at the limit, or is not `finite`
    norms: float  # of the gradients, summed over those steps
    sums: list[float]  # over those steps, in the order of `sums_of`
    finite: bool  # a gradient that is not changes nothing
    after: list[float]  # the first term's sums at the probed pieces, after the last step


# Adds a flat array or tensor over the ranks, in place: a gradient, then the sums.
Reduce = Callable[[Any], object]


class Peers(Protocol):
    """The processes that learn together."""

    rank: int
    size: int

    def sum(self, values: Any) -> Any: ...


def over_ranks(ranks: Peers, numbers: list[Any]) -> list[Any]:
    """Adds a list, or a list of lists. One rank alone is spared numpy, which shows in an epoch."""
    return numbers if ranks.size == 1 else list(ranks.sum(np.array(numbers, float)).tolist())


class Backend(Protocol):
    name: str

    def descend(
        self,
        terms: Sequence[Term],
        minibatches: Sequence[np.ndarray],
        step: Step,
        reduce: Reduce | None = None,
    ) -> Descended:
        """For each minibatch: divides the gradient by the first term's active rows, clips it and
        steps. The terms' sources are of one shape.

        A minibatch is int32 pieces. A piece is the index of a strip in [segments, steps, rows].
        For a recurrent network it is one at step 0, and stands for all the steps.
        """

    def reassess(self, rollout: Rollout, final_state: np.ndarray | None = None) -> None:
        """Overwrites the rollout's log-probabilities and values with the present weights'.

        `final_state` receives the recurrent state with which the next rollout would start.
        """

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None: ...
    def clamp(self, name: str, low: float | np.ndarray, high: float | np.ndarray) -> None:
        """Brings one trained tensor within bounds."""

    def weights(self) -> Weights: ...

    def moments(self) -> dict[str, dict[str, np.ndarray]]:
        """The optimizer's `momentum` and `variance`, alike in both backends."""

    def load_moments(self, moments: dict[str, Weights]) -> None: ...
