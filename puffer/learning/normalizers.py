"""Running statistics of observations, as arrays of sums that ranks can add."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.envs.vector.interface import ObsPart, Placed
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import NotFinite
from puffer.policy.architecture import Architecture
from puffer.policy.encoders import Encoder, is_scaled, picture_of
from puffer.policy.weights import SCALING, Weights

SAMPLED_STEPS = 2  # of each rollout after the first
SETTLING_UPDATES, SETTLED_INTERVAL = 32, 8  # after the former, few rollouts are sampled
MISFIT = 8.0  # a scaling that leaves numbers this many times too large or small is not kept

Scaling = tuple[np.ndarray, np.ndarray]  # offset and scale


class Columns:
    """The elements of the named parts. All of a set's slots share its fields' columns, and all of
    a grid's cells are given their channel's sums."""

    def __init__(self, batch: EnvBatch, net: Architecture, names: Collection[str]) -> None:
        self._pool, self._ranks, self.count = batch.pool, batch.ranks, 0
        self._parts: list[tuple[Placed, int, slice]] = []  # with its slots, or 0, and its columns
        self._grids = {x.part.name: y.channels_first for x, y in net.encoded() if y.kind == "grid"}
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
            total[:, own] += self._by_channel(part, sums.sum(axis=0))
        if not np.isfinite(total := self._ranks.sum(total)).all():  # clipping may have hidden it
            raise NotFinite("the observations' statistics")
        return total

    def _by_channel(self, part: ObsPart, sums: np.ndarray) -> np.ndarray:
        if part.name in self._grids:
            cells = sums.reshape(4, *picture_of(part.shape, self._grids[part.name]))
            cells[:] = cells.mean(axis=(2, 3), keepdims=True)
            cells[1] *= part.dtype != "uint8"  # bytes get no offset, so that zeros stay zeros
        return sums

    def mean(self, rollouts: Sequence[Rollout], stride: int = 1) -> np.ndarray:
        count, total, *_ = self.sums(rollouts, np.zeros(self.count), stride)
        return np.asarray(total / np.maximum(count, 1))

    def read(self, scaling: np.ndarray) -> np.ndarray:
        """From [rows, elements] to [rows, count]."""
        each = (scaling[:, p.elements][:, : own.stop - own.start] for p, _, own in self._parts)
        return np.hstack([*each])

    def write(self, scaling: np.ndarray, new: Scaling, where: np.ndarray) -> None:
        """`where` flags elements."""
        for (_, elements, _), slots, own in self._parts:
            tiled = np.tile([new[0][own], new[1][own]], slots or 1)
            np.copyto(scaling[:, elements], tiled, where=where[elements])


def inverse_deviation(
    count: np.ndarray, origin: np.ndarray, squares: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With whether each element has varied. One that has not is scaled by its own size.

    The deviation is the mean squared one over the mean absolute one. For a bell curve that is 1.25
    stds; but for a flag it is 0.5, however rarely the flag is set. It needs no floor, and so is the
    same at any scale.
    """
    varies = squares > np.square(1e-7 * origin) * count
    usual = 1 / np.where(origin, abs(origin), 1)
    return np.divide(sizes, squares, out=usual, where=varies).clip(max=1e30), varies


def _stride(rollout: Rollout) -> int:
    return math.ceil(rollout.shape.horizon / SAMPLED_STEPS) | 1


class Standardizer:
    """Gives normalized parts a mean of 0, and deviations of about 1 when there are any.

    Other parts keep the scaling that the env declares, and the elements that the weights have
    `known` the one that they were trained with, except where the first rollout shows that it does
    not fit.
    """

    def __init__(
        self, batch: EnvBatch, net: Architecture, weights: Weights, known: np.ndarray
    ) -> None:
        self._net, self._is_new = net, ~np.broadcast_to(known, net.obs_size)
        self._columns_of = functools.partial(Columns, batch, net)
        self._is_auto = net.is_built_in and batch.config.train.normalize_obs is None
        self._names = set[str]()  # of the parts whose new elements have running statistics
        for (part, elements, _), encoder in net.encoded():
            info = batch.envs.spaces.obs_info[elements][self._is_new[elements]]
            is_raw = self._is_auto and encoder.kind != "embedding" and not is_scaled(info)
            self._names |= {part.name} if len(info) and (encoder.normalized or is_raw) else set()
        self._running = self._columns_of(self._names)
        self.has_rescaled_known = False
        self._scaling = np.array([weights[name] for name in SCALING], float)
        # The count, the mean, and the deviations' squares and sizes.
        self.sums = np.zeros((4, self._running.count))

    def first_scaling(self, rollouts: Sequence[Rollout]) -> Scaling | None:
        """To learn from the first rollout with."""
        before = self._scaling.copy()
        for (part, elements, _), encoder in self._net.encoded():
            is_new, is_checked = (
                self._is_new[elements],
                self._is_auto and encoder.kind != "embedding",
            )
            if self._net.obs_clip and (is_checked or encoder.normalized) and not is_new.all():
                self._refit(part, encoder, rollouts, is_known=True)
            if is_checked and is_new.any() and part.name not in self._names:
                self._refit(part, encoder, rollouts, is_known=False)
        self.has_rescaled_known = bool((before != self._scaling)[:, ~self._is_new].any())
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
        scale, _ = inverse_deviation(count, mean, squares, sizes)
        self._running.write(self._scaling, (mean, scale), self._is_new)

    def _refit(
        self, part: ObsPart, encoder: Encoder, rollouts: Sequence[Rollout], is_known: bool
    ) -> None:
        columns, stride = self._columns_of([part.name]), _stride(rollouts[0])
        where = self._is_new != is_known
        offset, scale, counted = columns.read(np.array([*self._scaling, where]))
        count, _, squares, sizes = columns.sums(rollouts, offset, stride)
        inverse, varies = inverse_deviation(count, offset, squares, sizes)
        size = np.where(varies * counted, abs(scale) / inverse, 0)  # as each is scaled now
        is_off = size > MISFIT
        if is_known:  # the old values still give 0
            was_constant = np.isclose(scale, 1 / np.where(offset, abs(offset), 1))
            is_off |= was_constant & varies & (size < 1 / MISFIT) & encoder.normalized
            scale = np.where(is_off, inverse, scale)
        elif part.dtype == "uint8" or encoder.kind == "conv":  # zeros stay zeros, and pixels alike
            is_faint = part.dtype == "uint8" and 0 < size.max() < 1 / MISFIT
            scale = scale / size.max() if is_faint or is_off.any() else scale
        elif is_off.any():
            mean = columns.mean(rollouts, stride)
            inverse, _ = inverse_deviation(count, mean, *columns.sums(rollouts, mean, stride)[2:])
            offset, scale = np.where(is_off, [mean, inverse], [offset, scale])
        columns.write(self._scaling, (offset, scale), where)
