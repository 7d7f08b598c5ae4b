"""Running statistics of observations and rewards, as arrays of sums that ranks can add."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from puffer._core import bindings
from puffer.config.schema import TrainSettings
from puffer.envs.vector.interface import Placed
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import NotFinite
from puffer.policy.architecture import Architecture
from puffer.policy.weights import SCALING, Weights

VARIANCE_FLOOR = 1e-8
# These four hold under `auto`.
SAMPLED_STEPS = 2  # of each rollout after the first
SETTLING_UPDATES, SETTLED_INTERVAL = 32, 8  # after the former, few rollouts are sampled
NORMALIZED_REWARD_CLIP = 10.0  # the first of a sparse reward is huge beside the rest
# Between sparse rewards, advantages are only the critic's errors, and must stay small.
NORMALIZED_SPREAD = 0.3
LONGEST_EPISODE = 1000  # steps, for a first guess at values without a discount

Sum = Callable[[np.ndarray], np.ndarray]  # over the ranks
Scaling = tuple[np.ndarray, np.ndarray]  # offset and scale


class _Columns:
    """The elements that are normalized. All of a set's slots share its fields' columns."""

    def __init__(self, net: Architecture, weights: Weights) -> None:
        self._declared, self.count = np.array([weights[name] for name in SCALING], float), 0
        self._parts: list[tuple[Placed, int, slice]] = []  # with its slots, or 0, and its columns
        for placed, encoder in net.encoded():
            slots = placed.part.shape[0] if encoder.kind == "set" else 0
            if encoder.normalized:
                first, self.count = self.count, self.count + placed.part.size // (slots or 1)
                self._parts.append((placed, slots, slice(first, self.count)))

    def sums(
        self, rollout: Rollout, pool: bindings.Pool, origin: np.ndarray, stride: int
    ) -> np.ndarray:
        """[4, count], as puf_sum_observations."""
        total = np.empty((4, self.count))
        for (part, _, stored), slots, columns in self._parts:
            sums = np.empty((len(rollout), *total[:, columns].shape))
            rollout.core.sum_observations(
                pool, part.dtype, stored.start, slots, origin[columns], stride, sums
            )
            total[:, columns] = sums.sum(axis=0)
        return total

    def scaling(self, offset: np.ndarray, scale: np.ndarray) -> Scaling:
        """Of all the elements."""
        both = self._declared.copy()
        for placed, slots, columns in self._parts:
            both[:, placed.elements] = np.tile([offset[columns], scale[columns]], slots or 1)
        return both[0], both[1]


class Standardizer:
    """normalize_obs = true: mean 0 and standard deviation 1."""

    SUMS = 3  # the count, the sum and the squares

    def __init__(
        self, net: Architecture, weights: Weights, pool: bindings.Pool, over_ranks: Sum
    ) -> None:
        self._pool, self._over_ranks, self._columns = pool, over_ranks, _Columns(net, weights)
        self.sums = np.zeros((self.SUMS, self._columns.count))

    def first_scaling(self, seen: Sequence[Rollout]) -> Scaling | None:
        """To learn from the first rollout with."""
        return None

    def _sums_of(self, seen: Sequence[Rollout], origin: np.ndarray, stride: int = 1) -> np.ndarray:
        sums = self._over_ranks(
            reduce(np.add, (self._columns.sums(each, self._pool, origin, stride) for each in seen))
        )
        if not np.isfinite(sums).all():  # clipping has hidden it until now
            raise NotFinite("the observations' statistics")
        return sums

    def next_scaling(self, seen: Sequence[Rollout], update: int) -> Scaling | None:
        self.sums += self._sums_of(seen, np.zeros(self.sums.shape[1]))[:3]
        mean, square = self.sums[1:] / np.maximum(self.sums[0], 1)
        return self._columns.scaling(
            mean, 1 / np.sqrt(np.maximum(square - mean**2, 0) + VARIANCE_FLOOR)
        )


class AutoStandardizer(Standardizer):
    """normalize_obs = auto: mean 0, and deviations of about 1 when there are any.

    The spread is the mean squared deviation over the mean absolute one. For a bell curve that is
    1.25 standard deviations; but for a flag it is 0.5, however rarely the flag is set. It needs no
    floor, and so is the same at any scale.
    """

    SUMS = 4  # the count, the mean, and the deviations' squares and sizes

    def first_scaling(self, seen: Sequence[Rollout]) -> Scaling | None:
        if self.sums[0].any():
            return None
        count, total, *_ = self._sums_of(seen, np.zeros(self.sums.shape[1]))
        self.sums[1] = total / np.maximum(count, 1)
        return self._add(seen, 1)

    def next_scaling(self, seen: Sequence[Rollout], update: int) -> Scaling | None:
        interval = 1 if update < SETTLING_UPDATES else SETTLED_INTERVAL
        if update % interval:
            return None
        return self._add(seen, math.ceil(seen[0].shape.horizon / SAMPLED_STEPS) | 1, interval)

    def _add(self, seen: Sequence[Rollout], stride: int, weight: int = 1) -> Scaling:
        count, mean, squares, sizes = self.sums
        more = weight * self._sums_of(seen, mean, stride)
        count += more[0]
        mean += more[1] / np.maximum(count, 1)
        self.sums[2:] += more[2:]
        # What has never varied is scaled by its own size. It is 0 until it does.
        usual = 1 / np.where(mean, abs(mean), 1)
        varies = squares > np.square(1e-7 * mean) * count
        return self._columns.scaling(
            mean, np.divide(sizes, squares, out=usual, where=varies).clip(max=1e30)
        )


class RewardScaler:
    def __init__(self, settings: TrainSettings, over_ranks: Sum) -> None:
        self._settings, self._over_ranks = settings, over_ranks
        self._normalizes = settings.normalizes_rewards
        self.automatic = self._normalizes and settings.normalize_rewards is None
        given = math.inf if settings.reward_clip is None else settings.reward_clip
        self.clip = NORMALIZED_REWARD_CLIP if self.automatic else given
        self.least_spread = NORMALIZED_SPREAD if self.automatic else 1e-8  # of the advantages
        self.sums = np.zeros(2)  # as puf_sum_returns

    def scale_after(self, rollout: Rollout) -> float:
        if self._normalizes:
            sums = np.empty((len(rollout), 2))
            rollout.core.sum_returns(self._settings.gamma, sums)
            self.sums += self._over_ranks(sums.sum(axis=0))
        return self.scale

    @property
    def scale(self) -> float:
        """Of the critic's values, over the env's own units."""
        if not self._normalizes:
            return self._settings.reward_scale
        count, squares = self.sums.tolist()
        return self._settings.reward_scale * (math.sqrt(count / squares) if squares > 0 else 1)

    def constant_value(self, rollout: Rollout, scale: float) -> float:
        """The one value that fits this rollout's rewards and endings. On its way there from 0, the
        critic's errors would drown a rare reward under a steady cost."""
        counts = np.count_nonzero(rollout.active[:, :-1]), np.count_nonzero(rollout.terminated)
        sums = self._over_ranks(np.array([*counts, rollout.rewards.sum(dtype=float)]))
        steps, endings, earned = sums.tolist()
        fading = max(steps - self._settings.gamma * (steps - endings), steps / LONGEST_EPISODE)
        return float(scale * earned / fading) if steps and math.isfinite(earned) else 0.0
