"""What an algorithm asks of a backend: to descend on losses, at minibatches of some rows."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.experience.rollout import Rollout
from puffer.policy.weights import Weights
from puffer.ranks import Reduce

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
    def heads(self) -> tuple[str, ...]:
        """The names of those that it reads."""

    @property
    def sums(self) -> tuple[str, ...]:
        """The names of the figures that it reports."""

    @property
    def arrays(self) -> Sequence[np.ndarray | None]: ...
    @property
    def numbers(self) -> Sequence[float]: ...

    def in_torch(self, outputs: Any, *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        """Gives each row's loss and figures, at samples.Outputs. In float64, it is C's oracle."""


class NoNumbers(NamedTuple):
    """The `numbers` of a loss that has none."""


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
        steps. The terms' sources are of one shape. `reduce` gets the gradient, then the sums.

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

    def normalize(self, matrix: str, bias: str) -> None:
        """Scales both, so that the matrix's rows have a mean square length of 1. A descent must
        follow before the weights are used."""

    def weights(self) -> Weights: ...

    def moments(self) -> dict[str, dict[str, np.ndarray]]:
        """The optimizer's `momentum` and `variance`, alike in both backends."""

    def load_moments(self, moments: dict[str, Weights]) -> None: ...


def pieces_of(rollout: Rollout) -> np.ndarray:
    """All that hold any agent. Do not write to it."""
    shape = rollout.shape
    steps = 1 if shape.state_size else shape.horizon
    return _pieces(shape.horizon, steps, shape.rows, rollout.used_rows.tobytes())


@functools.lru_cache(maxsize=8)  # teams differ in their rows
def _pieces(horizon: int, steps: int, rows: int, used_rows: bytes) -> np.ndarray:
    first_rows = np.arange(0, rows, bindings.STRIP_ROWS)
    used = first_rows < np.frombuffer(used_rows, np.int32)[:, None, None]
    return np.flatnonzero((np.arange(horizon)[:, None] < steps) & used).astype(np.int32)


class Shuffler:
    """The settings alone give the number of minibatches, so every rank takes as many steps."""

    def __init__(self, batch: EnvBatch) -> None:
        config, ranks = batch.config, batch.ranks
        self._settings, self._agents = config.train, config.vec.total_agents
        self._strips = math.ceil(self._agents / ranks.size / bindings.STRIP_ROWS)
        self._seed, self._rank = config.base.seed, ranks.rank

    def minibatches(self, rollout: Rollout, update: int) -> Iterator[np.ndarray]:
        shape = rollout.shape
        most = self._strips * (1 if shape.state_size else shape.horizon)
        wanted = round(self._agents * self._settings.horizon / self._settings.minibatch_size)
        per_pass = min(max(wanted, 1), most)
        for index in range(max(round(per_pass * self._settings.replay_ratio), 1)):
            part = index % per_pass
            if part == 0:
                pieces = pieces_of(rollout).copy()
                bindings.shuffle(pieces, (self._seed, self._rank, update, index))
            yield pieces[len(pieces) * part // per_pass : len(pieces) * (part + 1) // per_pass]
