"""Running statistics of observations and rewards, as arrays of sums that ranks can add."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.config.schema import Config, TrainSettings
from puffer.envs.vector.interface import ObsPart, Placed
from puffer.envs.vector.layout import Layout
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Peers
from puffer.learning.diagnosis import NotFinite
from puffer.policy.architecture import Architecture
from puffer.policy.encoders import Encoder
from puffer.policy.weights import SCALING, Weights
from puffer.store.state import State

SAMPLED_STEPS = 2  # of each rollout after the first
SETTLING_UPDATES, SETTLED_INTERVAL = 32, 8  # after the former, few rollouts are sampled
MISFIT = 8.0  # a scaling that leaves numbers this many times too large or small is not kept
LARGEST_REWARD = 10.0  # once scaled. The first of a sparse reward is huge beside the rest
# Between sparse rewards, advantages are only the critic's errors, and must stay small.
NORMALIZED_SPREAD = 0.3
LONGEST_EPISODE = 1000  # steps, for a first guess at values without a discount

Sum = Callable[[np.ndarray], np.ndarray]  # over the ranks
Scaling = tuple[np.ndarray, np.ndarray]  # offset and scale


class Columns:
    """The elements of the named parts. All of a set's slots share its fields' columns."""

    def __init__(
        self, net: Architecture, pool: bindings.Pool, over_ranks: Sum, names: Collection[str]
    ) -> None:
        self._pool, self._over_ranks, self.count = pool, over_ranks, 0
        self._parts: list[tuple[Placed, int, slice]] = []  # with its slots, or 0, and its columns
        for placed, encoder in net.encoded():
            slots = placed.part.shape[0] if encoder.kind == "set" else 0
            if placed.part.name in names:
                first, self.count = self.count, self.count + placed.part.size // (slots or 1)
                self._parts.append((placed, slots, slice(first, self.count)))

    def sums(self, rollouts: Sequence[Rollout], origin: np.ndarray, stride: int = 1) -> np.ndarray:
        """[4, count], as puf_sum_observations, over all ranks."""
        total = np.zeros((4, self.count))
        for rollout, ((part, _, stored), slots, own) in itertools.product(rollouts, self._parts):
            sums = np.empty((len(rollout), *total[:, own].shape))
            rollout.core.sum_observations(
                self._pool, part.dtype, stored.start, slots, origin[own], stride, sums
            )
            total[:, own] += sums.sum(axis=0)
        if not np.isfinite(total := self._over_ranks(total)).all():  # clipping may have hidden it
            raise NotFinite("the observations' statistics")
        return total

    def mean(self, rollouts: Sequence[Rollout], stride: int = 1) -> np.ndarray:
        count, total, *_ = self.sums(rollouts, np.zeros(self.count), stride)
        return np.asarray(total / np.maximum(count, 1))

    def read(self, scaling: np.ndarray) -> np.ndarray:
        """From [2, elements] to [2, count]."""
        each = (scaling[:, p.elements][:, : own.stop - own.start] for p, _, own in self._parts)
        return np.hstack([*each])

    def write(self, scaling: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> None:
        for placed, slots, own in self._parts:
            scaling[:, placed.elements] = np.tile([offset[own], scale[own]], slots or 1)


def inverse_spread(
    count: np.ndarray, origin: np.ndarray, squares: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With whether each element has varied. One that has not is scaled by its own size.

    The spread is the mean squared deviation over the mean absolute one. For a bell curve that is
    1.25 standard deviations; but for a flag it is 0.5, however rarely the flag is set. It needs no
    floor, and so is the same at any scale.
    """
    varies = squares > np.square(1e-7 * origin) * count
    usual = 1 / np.where(origin, abs(origin), 1)
    return np.divide(sizes, squares, out=usual, where=varies).clip(max=1e30), varies


def _stride(rollout: Rollout) -> int:
    return math.ceil(rollout.shape.horizon / SAMPLED_STEPS) | 1


class Standardizer:
    """Gives normalized parts a mean of 0, and deviations of about 1 when there are any.

    Other parts keep the scaling that the env declares, and loaded weights the one that they were
    trained with, except where the first rollout shows that it does not fit.
    """

    def __init__(
        self,
        net: Architecture,
        config: Config,
        weights: Weights,
        pool: bindings.Pool,
        over_ranks: Sum,
    ) -> None:
        self._net, self._is_warm = net, bool(config.base.load_model_path)
        self._columns_of = functools.partial(Columns, net, pool, over_ranks)
        self._checks_declared = net.is_built_in and config.train.normalize_obs is None
        running = [p.part.name for p, x in net.encoded() if x.normalized and not self._is_warm]
        self._running = self._columns_of(running)
        self._scaling = np.array([weights[name] for name in SCALING], float)
        # The count, the mean, and the deviations' squares and sizes.
        self.sums = np.zeros((4, self._running.count))

    def first_scaling(self, rollouts: Sequence[Rollout]) -> Scaling | None:
        """To learn from the first rollout with."""
        before = self._scaling.copy()
        for placed, encoder in self._net.encoded():
            is_kept = self._is_warm if encoder.normalized else self._checks_declared
            if is_kept and encoder.kind != "embedding":
                self._refit(placed.part, encoder, rollouts)
        if self._running.count:
            self.sums[1] = self._running.mean(rollouts)
            self._add(rollouts, 1)
        return None if np.array_equal(before, self._scaling) else (*self._scaling,)

    def next_scaling(self, rollouts: Sequence[Rollout], update: int) -> Scaling | None:
        interval = 1 if update < SETTLING_UPDATES else SETTLED_INTERVAL
        if update % interval or not self._running.count:
            return None
        self._add(rollouts, _stride(rollouts[0]), interval)
        return self._scaling[0], self._scaling[1]

    def _add(self, rollouts: Sequence[Rollout], stride: int, weight: int = 1) -> None:
        count, mean, squares, sizes = self.sums
        more = weight * self._running.sums(rollouts, mean, stride)
        count += more[0]
        mean += more[1] / np.maximum(count, 1)
        self.sums[2:] += more[2:]
        self._running.write(self._scaling, mean, inverse_spread(count, mean, squares, sizes)[0])

    def _refit(self, part: ObsPart, encoder: Encoder, rollouts: Sequence[Rollout]) -> None:
        columns, stride = self._columns_of([part.name]), _stride(rollouts[0])
        offset, scale = columns.read(self._scaling)
        count, _, squares, sizes = columns.sums(rollouts, offset, stride)
        inverse, varies = inverse_spread(count, offset, squares, sizes)
        size = np.where(varies, abs(scale) / inverse, 0)  # of each element, as it is scaled now
        is_off = size > MISFIT
        if self._is_warm:  # the old values still give 0
            was_constant = np.isclose(scale, 1 / np.where(offset, abs(offset), 1))
            is_off |= was_constant & varies & (size < 1 / MISFIT) & encoder.normalized
            scale = np.where(is_off, inverse, scale)
        elif part.dtype == "uint8" or encoder.kind == "conv":  # zeros stay zeros, and pixels alike
            is_faint = part.dtype == "uint8" and 0 < size.max() < 1 / MISFIT
            scale = scale / size.max() if is_faint or is_off.any() else scale
        elif is_off.any():
            mean = columns.mean(rollouts, stride)
            inverse, _ = inverse_spread(count, mean, *columns.sums(rollouts, mean, stride)[2:])
            offset, scale = np.where(is_off, [mean, inverse], [offset, scale])
        columns.write(self._scaling, offset, scale)


class Yardstick(NamedTuple):
    """What an algorithm measures rewards by: the size of their running sums."""

    trace: float  # with gamma, it fades a sum from one step to the next
    recency: int  # step n of the run counts as n to this power


class RewardSums(NamedTuple):
    """As PufRewardSums."""

    steps: float
    squares: float
    peak: float
    paid: float
    paid_last: float
    truncations: float
    verdicts: float


class RewardScaler:
    """The settings' scale and clip come first. What they give is multiplied by one factor, so that
    each reward keeps its size beside the others."""

    def __init__(
        self,
        settings: TrainSettings,
        layout: Layout,
        ranks: Peers,
        by: Yardstick,
        pool: bindings.Pool | None = None,
    ) -> None:
        self._settings, self._blocks, self._ranks = settings, len(layout.block_envs), ranks
        self._pool = pool or bindings.Pool(1)
        self._normalizes, (self._trace, self._recency) = settings.normalize_rewards, by
        self._clip = math.inf if settings.reward_clip is None else settings.reward_clip
        self.least_spread = NORMALIZED_SPREAD if self._normalizes else 1e-8  # of the advantages
        # The steps so far, their number times the mean square of the running sums, and the peak.
        self._steps, self._squares, self._peak = 0.0, 0.0, 0.0
        self.carried: np.ndarray = np.zeros(0)  # this rank's running sums

    def add(self, rollout: Rollout) -> RewardSums:
        """Gives this rank's."""
        if self.carried.shape != (shape := (self._blocks, rollout.shape.rows)):
            self.carried = aligned_zeros(shape, float)
        discount = self._settings.gamma, self._trace, self._settings.reward_scale, self._clip
        sums = rollout.core.sum_rewards(self._pool, discount, rollout.blocks, self.carried)
        if self._normalizes:
            self._follow(*sums[:3])
        return RewardSums(*sums)

    def _follow(self, steps: float, squares: float, peak: float) -> None:
        if self._ranks.size > 1:
            peaks = np.where(np.arange(self._ranks.size) == self._ranks.rank, peak, 0)
            steps, squares, *each = self._ranks.sum(np.array([steps, squares, *peaks])).tolist()
            peak = max(each)
        if not steps:
            self._peak = max(self._peak, peak)
            return
        total = self._steps + steps
        earlier = self._steps / total
        fading = earlier**self._recency
        self._squares = fading * self._squares + (1 - fading * earlier) * total * squares / steps
        self._steps, self._peak = total, max(self._peak * math.sqrt(fading), peak)

    def allow_for(self, rewards: np.ndarray) -> None:
        """Keeps these too within LARGEST_REWARD."""
        largest = float(np.abs(rewards).max(initial=0)) * self._settings.reward_scale
        self._peak = max(self._peak, min(largest, self._clip))

    @property
    def _factor(self) -> float:
        size = max(math.sqrt(self._squares / max(self._steps, 1)), self._peak / LARGEST_REWARD)
        return 1 / size if self._normalizes and size > 0 else 1

    @property
    def scale(self) -> float:
        """Of the critic's values, over the env's own units."""
        return self._settings.reward_scale * self._factor

    @property
    def clip(self) -> float:
        """train.reward_clip, in the units of `scale`."""
        return self._clip * self._factor

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(rewards * np.float32(self.scale), -self.clip, self.clip))

    def state(self) -> State:
        """The same on every rank, as `carried` is not."""
        return {"return_sums": np.array([self._steps, self._squares]), "reward_peak": self._peak}

    def restore(self, state: State) -> None:
        self._steps, self._squares = state["return_sums"].tolist()
        self._peak = state["reward_peak"]

    def constant_value(self, rollout: Rollout) -> float:
        """The one value that fits this rollout's rewards and endings. On its way there from 0, the
        critic's errors would drown a rare reward under a steady cost."""
        counts = np.count_nonzero(rollout.active[:, :-1]), np.count_nonzero(rollout.terminated)
        sums = self._ranks.sum(np.array([*counts, self.scaled(rollout.rewards).sum(dtype=float)]))
        steps, endings, earned = sums.tolist()
        fading = max(steps - self._settings.gamma * (steps - endings), steps / LONGEST_EPISODE)
        return float(earned / fading) if steps and math.isfinite(earned) else 0.0
