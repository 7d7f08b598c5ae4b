"""A series of updates: its two losses, whose native form is csrc/losses/sac.h, what either backend
is given, and the native one."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.algorithms.imitation.teachers import PUPILS_STD
from puffer.algorithms.sac.critics import Critics
from puffer.config.schema import Config
from puffer.learning.backend import Step
from puffer.learning.native import FINE_SHARD_PRODUCTS, FINE_SHARDS, NativeBackend
from puffer.policy.weights import PackedWeights, Weights
from puffer.system.machine import round_up

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.learning.samples import Outputs

TEMPERATURE_RATE = 0.002  # of its logarithm, in an update that lacks a nat in each dimension
SHARD_FLOATS = 1 << 19  # in all of a batch's gradients, where it is cut finely


class Temperatures(NamedTuple):
    """What a nat of entropy is worth, in scaled reward. With one for both, an action would meet
    its target by noise in one kind, and stop exploring in the other."""

    boxes: float
    choices: float


class Choices(NamedTuple):
    choices: float  # how many of the action's dimensions


class TwinError:
    """`entries` has the place, among the actor's logits, of what each choice took."""

    name, heads, sums = "twin_error", ("q1", "q2"), ("error", "estimate")

    def __init__(self, targets: np.ndarray, entries: np.ndarray) -> None:
        self.arrays, self.numbers = (targets, entries), Choices(entries.shape[-1])

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (targets, entries), twins = arrays, (outputs.heads[x] for x in self.heads)
        first, second = (x[:, -1] + x.gather(1, entries.long()).sum(1) for x in twins)
        error = 0.5 * ((first - targets).square() + (second - targets).square())
        return error, [error, first.minimum(second)]


class SoftPolicy:
    """The lesser critic gives `action_gradient` and each entry's value, at the boxes that `noise`
    gives."""

    name, heads = "soft_policy", ("actor",)
    sums = "box_entropy", "choice_entropy", "uniform_entropy"

    def __init__(
        self,
        noise: np.ndarray,
        action_gradient: np.ndarray,
        values: np.ndarray,
        worth: Temperatures,
    ) -> None:
        self.arrays, self.numbers = (noise, action_gradient, values), worth

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (noise, action_gradient, values), distribution = arrays, outputs.distribution
        actions, log_probs = distribution.squash(noise)
        chances, entropy, uniform = distribution.weigh()
        value = (action_gradient * actions).sum(1) + (chances * values).sum(1)
        bonus = self.numbers.choices * entropy - self.numbers.boxes * log_probs
        return -bonus - value, [-log_probs, entropy, uniform]


class Batches(NamedTuple):
    """Each is [updates, rows, ...], in whole strips. Only sac.batch_size of the rows count."""

    records: np.ndarray  # the updates overwrite their boxes
    rewards: np.ndarray  # scaled
    discounts: np.ndarray
    noise: np.ndarray  # [updates, 2, rows, dims] for the next actions, and for new ones


class Steering(NamedTuple):
    log_temperatures: tuple[float, float]  # as in Temperatures
    box_entropy: float  # the target of all the boxes together
    choice_share: float  # that of the choices, as a share of what uniform ones would have
    anchor: float = 0  # the cost of half the squared distance from the action that was taken
    taught: float = 0  # the weight of an expert's loss. The temperatures wait for the rest

    @property
    def temperature_rate(self) -> float:
        return TEMPERATURE_RATE * (1 - self.taught)


class Updated(NamedTuple):
    updates: int  # fewer than were given if a gradient was not finite
    actor_updates: int
    log_temperatures: tuple[float, float]
    error: float  # these four are each update's mean, summed
    estimate: float
    entropy: float
    imitation: float


class Updates(ABC):
    """It owns the target critics, which trail the others."""

    def __init__(self, config: Config, net: Critics) -> None:
        self._train, self._sac, self._net = config.train, config.sac, net

    def _masks(self, records: np.ndarray) -> np.ndarray:
        """[2, ..., flags] the next, and those that were seen."""
        return np.ascontiguousarray(
            np.moveaxis(records["masks"][..., : self._net.policy.mask_size], -2, 0)
        )

    def _imitation(self, records: np.ndarray, weight: float) -> ImitationLoss:
        """Of records [updates, rows]."""
        is_answered = ~np.isnan(records["taught"][None, ..., 0])
        targets = np.nan_to_num(records["taught"][None]).astype(self._net.policy.action_dtype)
        numbers = ImitationNumbers(weight, std=PUPILS_STD)
        return ImitationLoss(targets, is_answered.astype(np.float32), numbers)

    @abstractmethod
    def run(
        self, batches: Batches, critic_step: Step, actor_step: Step, steering: Steering
    ) -> Updated:
        """The actor and the temperatures step once in sac.actor_interval updates."""

    @abstractmethod
    def target(self) -> Weights: ...

    @abstractmethod
    def scale_target(self, offset: np.ndarray, scale: np.ndarray) -> None: ...


def _shards(backend: NativeBackend, rows: int) -> int:
    """A batch is small, so it is cut down to single strips, for more threads to share, while each
    shard repays its hand-off and their gradients stay in cache."""
    size = backend.packing.parameters
    limits = rows // bindings.STRIP_ROWS, rows * size // FINE_SHARD_PRODUCTS, SHARD_FLOATS // size
    return max(1 << min(FINE_SHARDS, *limits).bit_length() >> 1, backend.shards_for(rows))


class NativeUpdates(Updates):
    def __init__(
        self,
        config: Config,
        net: Critics,
        actor: NativeBackend,
        critics: NativeBackend,
        target: Weights,
    ) -> None:
        super().__init__(config, net)
        self._actor, self._critics = actor, critics
        self._target = PackedWeights.of(critics.packing, target).copy()
        rows = round_up(config.sac.batch_size, bindings.STRIP_ROWS)
        self._shards = _shards(critics, rows), _shards(actor, rows)
        self._offsets = net.obs_bytes, net.action_bytes.start

    def run(
        self, batches: Batches, critic_step: Step, actor_step: Step, steering: Steering
    ) -> Updated:
        actor, critics = self._actor, self._critics
        done = bindings.update_sac(
            actor.core,
            critics.core,
            self._target.array,
            *batches,
            self._masks(batches.records),
            steering.taught and self._imitation(batches.records, steering.taught),
            self._sac.batch_size,
            self._offsets,
            (TwinError, SoftPolicy),
            self._shards,
            (critics.in_c(critic_step), actor.in_c(actor_step)),
            self._sac.actor_interval,
            self._train.max_grad_norm or np.inf,
            self._sac.tau,
            (steering.log_temperatures, steering.temperature_rate, *steering[1:3]),
            steering.anchor,
        )
        return Updated(*done)

    def target(self) -> Weights:
        return self._target

    def scale_target(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self._target.set_scaling(offset, scale)
