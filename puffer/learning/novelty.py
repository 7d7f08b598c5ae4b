"""A bonus for new observations, until real reward comes.

Observations are cut into cells, so coarsely that an agent comes back to most. An episode's first
visit to a cell is paid by how few episodes have reached it.
"""

import math
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.experience.rollout import Rollout
from puffer.learning.normalizers import Columns, inverse_deviation
from puffer.learning.returns import (
    LONG_EPISODE,
    SHAPED,
    autocorrelation,
    count_successes,
    rewards_vary,
)
from puffer.policy.encoders import Encoder, picture_of
from puffer.store.state import State

# Cells to a deviation: this many over the numbers that vary, within the range. At the low end a
# flag, whose deviation is a half, still has a cell for each of its values.
RESOLUTION, RESOLUTION_RANGE = 4.0, (0.5, 2.0)
PICTURE_POOLS, SHADES = 8, 8  # along each side; and from black to the brightest
LARGEST_CODE = 31  # bytes within this are kinds of thing, and not brightness

COUNTS = 1 << 18
SIZE = 0.3  # of a step's bonus at weight 1, beside returns of size 1
MEMORY = 0.8  # of the running sums, from one rollout to the next
ENOUGH_SUCCESSES = 0.5  # in an episode, at which the bonus is 0
PATIENCE = 32  # rollouts with that many, before it ends: the first successes may be lost again
# Of the run, from when rewards vary. There is then something else to learn, which it would drown.
LASTING_SHARE = 0.2
GIVEN_SHARE = 0.6  # over which a weight that is given falls


class Grid(NamedTuple):
    """As PufGrid."""

    dtype: str
    offset: int
    size: int
    pools: np.ndarray | None = None
    origins: np.ndarray | None = None
    scales: np.ndarray | None = None


def grids_of(batch: EnvBatch, first: Rollout) -> list[Grid]:
    """From a run's first rollout. Things that move would make every step new, so a set counts only
    where there is nothing else."""
    net = first.shape.architecture
    parts = [each for each in net.encoded() if each[1].kind != "set"] or [*net.encoded()]
    seen = net.by_name(first.obs) if net.has_parts else {"": first.obs}
    grids = []
    for placed, encoder in parts:
        part = placed.part
        grid = Grid(part.dtype, placed.bytes.start, part.size)
        peak = float(np.abs(seen[part.name]).max())
        if encoder.kind == "set":
            fields = np.arange(part.size) % part.shape[1] % bindings.MOST_POOLS
            grid = _pooled(grid, fields, peak)
        elif part.is_picture and (part.dtype != "uint8" or peak > LARGEST_CODE):
            grid = _pooled(grid, _squares(part.shape, encoder), peak)
        elif part.dtype != "uint8":
            grid = _by_deviation(grid, Columns(batch, net, [part.name]), first)
        grids.append(grid)
    return grids


def _squares(shape: tuple[int, ...], encoder: Encoder) -> np.ndarray:
    """The square of the picture that each element lies in."""
    is_first = encoder.channels_first if encoder.is_spatial else shape[-3:][0] < shape[-1]
    planes, height, width, depth = picture_of(shape, is_first)
    down, across = (np.arange(side) * PICTURE_POOLS // side for side in (height, width))
    squares = (down[:, None] * PICTURE_POOLS + across).ravel()
    return np.tile(squares.repeat(depth), planes)


def _pooled(grid: Grid, pools: np.ndarray, peak: float) -> Grid:
    sizes = np.maximum(np.bincount(pools), 1)
    scales = (SHADES / (sizes * (peak if 0 < peak < math.inf else 1))).astype(np.float32)
    return grid._replace(pools=pools.astype(np.uint8), origins=0 * scales, scales=scales)


def _by_deviation(grid: Grid, columns: Columns, first: Rollout) -> Grid:
    mean = columns.mean([first])
    count, _, squares, sizes = columns.sums([first], mean)
    inverse, varies = inverse_deviation(count, mean, squares, sizes)
    scales = np.clip(RESOLUTION / max(varies.sum(), 1), *RESOLUTION_RANGE) * inverse
    # What has not varied yet lies amid a cell, and leaves it on changing by half its size.
    scales = np.where(varies, scales, inverse)
    origins = np.where(varies, mean, mean - 0.5 / scales)
    return grid._replace(origins=origins.astype(np.float32), scales=scales.astype(np.float32))


class Explorer:
    """Each rank counts its own visits. It has arrays only from its first bonus to its end."""

    def __init__(self, batch: EnvBatch) -> None:
        """A train.exploration that is given holds whatever is found."""
        weight = self._given = batch.config.train.exploration
        self._batch = batch
        self.weight = 1.0 if weight is None else weight
        self._grids: list[Grid] = []
        self._counts: np.ndarray = np.zeros(0, np.uint32)
        self._recent: np.ndarray = np.zeros(0, np.uint16)
        self._successes = np.zeros(2)  # and the episodes that they took
        self._squares = np.zeros(2)  # of the centred novelty, and their count
        self._varied_at: float | None = None  # the share of the run at which rewards first did
        self._idle = 0  # rollouts in a row with successes enough

    def bonus(self, rollout: Rollout, fraction: float) -> np.ndarray | None:
        """Shaped as the rewards, with a mean of 0: it is no reason to end an episode, or not to."""
        if self._idle >= PATIENCE:
            return None
        acted = rollout.active[:, :-1]
        if self._given is None:
            self.weight = self._weight_after(rollout, acted, fraction)
        else:
            self.weight = self._given * max(1 - fraction / GIVEN_SHARE, 0)
        if self._idle >= PATIENCE:
            self._grids, self._counts, self._recent = [], self._counts[:0], self._recent[:0]
        if not self.weight:
            return None
        novelty = self._novelty(rollout)
        own = np.count_nonzero(acted), novelty.sum(dtype=float), np.square(novelty).sum(dtype=float)
        count, total, squares = self._batch.ranks.add([*own])
        mean = total / max(count, 1)
        self._squares = MEMORY * self._squares + [max(squares - mean * total, 0), count]
        std = math.sqrt(self._squares[0] / max(self._squares[1], 1))
        novelty -= np.float32(mean) * acted
        novelty *= np.float32(self.weight * SIZE / std if std > 1e-6 else 0)
        return novelty

    def _novelty(self, rollout: Rollout) -> np.ndarray:
        if not self._grids:
            self._grids = grids_of(self._batch, rollout)
            self._counts = np.zeros(COUNTS, np.uint32)
        shape = len(self._batch.envs.layout.block_envs), rollout.shape.rows, bindings.RECENT_CELLS
        if self._recent.shape != shape:  # a resume may have other blocks
            self._recent = np.zeros(shape, np.uint16)
        cells, novelty = np.zeros(rollout.rewards.shape, np.uint64), np.empty_like(rollout.rewards)
        for grid in self._grids:
            rollout.core.find_cells(self._batch.pool, *grid, cells)
        rollout.core.count_visits(rollout.blocks, cells, self._counts, self._recent, novelty)
        return novelty

    def _weight_after(self, rollout: Rollout, acted: np.ndarray, fraction: float) -> float:
        ended = np.count_nonzero(rollout.terminated | rollout.truncated)
        episodes = ended + np.count_nonzero(acted) / LONG_EPISODE
        is_first = not self._successes[1]
        own = [
            count_successes(rollout),
            episodes,
            self._varied_at is None and rewards_vary(rollout),
        ]
        own.append(is_first and autocorrelation(rollout) > SHAPED)
        *found, varies, is_shaped = self._batch.ranks.add(own)
        self._successes = MEMORY * self._successes + found
        self._varied_at = fraction if varies else self._varied_at
        is_late = self._varied_at is not None and fraction >= self._varied_at + LASTING_SHARE
        need = 1 - self._successes[0] / max(self._successes[1], 1) / ENOUGH_SUCCESSES
        self._idle = PATIENCE if is_shaped or is_late else 0 if need > 0 else self._idle + 1
        return 0.0 if self._idle else float(need)

    def state(self) -> State:
        return {
            "weight": self.weight,
            "idle": self._idle,
            "grids": [list(grid) for grid in self._grids],
            "counts": self._counts,
            "recent": self._recent,
            "finds": self._successes,
            "squares": self._squares,
            "varied_at": self._varied_at,
        }

    def restore(self, state: State) -> None:
        self._idle = state["idle"] if self._given is None else 0
        self.weight = state["weight"]
        self._grids, self._varied_at = [Grid(*x) for x in state["grids"]], state["varied_at"]
        self._counts, self._recent = state["counts"].copy(), state["recent"].copy()
        self._successes, self._squares = state["finds"], state["squares"]
