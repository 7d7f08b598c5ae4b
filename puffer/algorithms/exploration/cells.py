"""Cutting observations into cells, so coarsely that an agent comes back to most."""

import math
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.interface import Placed
from puffer.experience.rollout import Rollout
from puffer.learning.normalizers import Columns, Sum, inverse_spread
from puffer.policy.architecture import Architecture
from puffer.policy.encoders import Encoder, picture_of

# Cells to a spread: this many over the numbers that vary, within the range. At the low end a flag,
# whose spread is a half, still has a cell for each of its values.
RESOLUTION, RESOLUTION_RANGE = 4.0, (0.5, 2.0)
PICTURE_POOLS, SHADES = 8, 8  # along each side; and from black to the brightest
LARGEST_CODE = 31  # bytes within this are kinds of thing, and not brightness


class Grid(NamedTuple):
    """As PufGrid."""

    dtype: str
    offset: int
    size: int
    pools: np.ndarray | None = None
    origins: np.ndarray | None = None
    scales: np.ndarray | None = None


def grids_of(first: Rollout, pool: bindings.Pool, over_ranks: Sum) -> list[Grid]:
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
            grid = _by_spread(grid, net, placed, first, pool, over_ranks)
        grids.append(grid)
    return grids


def _squares(shape: tuple[int, ...], encoder: Encoder) -> np.ndarray:
    """The square of the picture that each element lies in."""
    is_first = encoder.channels_first if encoder.kind == "conv" else shape[-3:][0] < shape[-1]
    planes, height, width, depth = picture_of(shape, is_first)
    down, across = (np.arange(side) * PICTURE_POOLS // side for side in (height, width))
    squares = (down[:, None] * PICTURE_POOLS + across).ravel()
    return np.tile(squares.repeat(depth), planes)


def _pooled(grid: Grid, pools: np.ndarray, peak: float) -> Grid:
    sizes = np.maximum(np.bincount(pools), 1)
    scales = (SHADES / (sizes * (peak if 0 < peak < math.inf else 1))).astype(np.float32)
    return grid._replace(pools=pools.astype(np.uint8), origins=0 * scales, scales=scales)


def _by_spread(
    grid: Grid,
    net: Architecture,
    placed: Placed,
    first: Rollout,
    pool: bindings.Pool,
    over_ranks: Sum,
) -> Grid:
    columns = Columns(net, pool, over_ranks, [placed.part.name])
    mean = columns.mean([first])
    count, _, squares, sizes = columns.sums([first], mean)
    inverse, varies = inverse_spread(count, mean, squares, sizes)
    scales = np.clip(RESOLUTION / max(varies.sum(), 1), *RESOLUTION_RANGE) * inverse
    # What has not varied yet lies amid a cell, and leaves it on changing by half its size.
    scales = np.where(varies, scales, inverse)
    origins = np.where(varies, mean, mean - 0.5 / scales)
    return grid._replace(origins=origins.astype(np.float32), scales=scales.astype(np.float32))
