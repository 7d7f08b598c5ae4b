"""How envs lie in blocks and buffers, the rows that a step fills, and the sums of episodes."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer._core import bindings
from puffer.envs.vector.spaces import Spaces

MAX_AGENTS = 2**31 - 1
FEW_BLOCKS = 4

NO_SUCH_TEAM, NO_VERDICT, DRAWN, WON_BY = range(-1, 3)  # as in block.h
WINNER_RULE = "give PUF_DRAW, or a number from spec->teams; without those, an agent's, from 0"

LOG_KEYS = ("n", "episode_return", "episode_length", "score", "perf")  # as PUF_LOG_*
# Where an env has no metrics: how many of the episodes logged so far have proved to be lost lives.
RETRACTED = len(LOG_KEYS)
RECENT_EPISODES = 100  # over which training logs a mean
MAX_INFO_KEYS = 64  # that are logged
SUM = "sum/"  # before a key of a step's info


class Ended(NamedTuple):
    """One agent's episode."""

    row: int
    score: float  # NaN where the env gives only a mean of several
    length: int
    more: Mapping[str, float]  # its return, and whatever else the env tells of it


def block_size(envs: int, agents: int, least: int = FEW_BLOCKS) -> int:
    """In envs. A small batch gets small blocks, so that threads have `least` of them to share."""
    rows = next((rows for rows in (64, 32) if envs * agents >= least * rows), 16)
    return max(1, rows // agents)


def split(envs: int, size: int) -> list[int]:
    return [size] * (envs // size) + ([envs % size] if envs % size else [])


class Layout:
    def __init__(self, block_envs: Sequence[int], agents: int, buffers: int) -> None:
        self.agents = agents  # per env
        self.block_envs = np.array(block_envs, np.int32)
        self.block_rows = self.block_envs * agents
        self.first_envs = np.concatenate([[0], np.cumsum(self.block_envs)])  # [blocks + 1]
        self.envs = int(self.first_envs[-1])
        self.rows = self.envs * agents
        self.buffers = min(buffers, len(block_envs))
        starts = np.arange(self.buffers + 1) * len(block_envs) // self.buffers
        self.buffer_starts = starts.astype(np.int32)  # in blocks

    def buffers_of(self, buffer: int) -> range:
        return range(self.buffers) if buffer == bindings.ALL_BUFFERS else range(buffer, buffer + 1)

    def blocks_of(self, buffer: int) -> slice:
        if buffer == bindings.ALL_BUFFERS:
            return slice(0, len(self.block_envs))
        return slice(int(self.buffer_starts[buffer]), int(self.buffer_starts[buffer + 1]))

    def rows_of(self, buffer: int) -> slice:
        blocks = self.blocks_of(buffer)
        first, end = self.first_envs[[blocks.start, blocks.stop]] * self.agents
        return slice(int(first), int(end))


def aligned_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Starts on a cache line, so that threads writing whole blocks share none."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + bindings.CACHE_LINE, np.uint8)
    start = -bindings.address_of(memory) % bindings.CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class Rows(NamedTuple):
    """What a step leaves for each agent."""

    obs: np.ndarray
    final_obs: np.ndarray  # valid where an episode has just ended
    masks: np.ndarray  # [rows, mask_size]
    final_masks: np.ndarray  # valid where time has just run out
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray  # the agent acts on `obs`
    over: np.ndarray  # at an env's first row: the whole env ended, where it has several agents
    verdict: np.ndarray  # there too, once an episode ends: WON_BY + n if agent n's team has won

    @classmethod
    def allocate(
        cls,
        rows: int,
        spaces: Spaces,
        zeros: Callable[[tuple[int, ...], DTypeLike], np.ndarray] = aligned_zeros,
    ) -> "Rows":
        obs, final_obs = (zeros((rows, *spaces.stored_shape), spaces.obs_dtype) for _ in range(2))
        terminated, truncated, active, over = (zeros((rows,), bool) for _ in range(4))
        rewards, verdict = zeros((rows,), np.float32), zeros((rows,), np.int32)
        masks, final_masks = (zeros((rows, spaces.mask_size), bool) for _ in range(2))
        outcome = rewards, terminated, truncated
        return cls(obs, final_obs, masks, final_masks, *outcome, active, over, verdict)

    def select(self, rows: slice) -> "Rows":
        return Rows(*(array[rows] for array in self))


def episode_means(sums: np.ndarray | list[float], metrics: Sequence[str]) -> dict[str, float]:
    """From float64 sums[LOG_SIZE]. Empty if no episode has ended."""
    count = float(sums[0])
    if not count:
        return {}
    means = zip((*LOG_KEYS, *metrics), (float(each) / count for each in sums), strict=False)
    return {key: mean for key, mean in means if not math.isnan(mean)} | {"n": count}


def means_of(infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each is over the episodes that gave it."""
    columns: dict[str, list[float]] = {}
    for key, value in (item for info in infos for item in info.items()):
        if math.isfinite(value):
            columns.setdefault(key, []).append(value)
    keys = sorted(columns.keys() - set(LOG_KEYS), key=lambda key: (key.startswith(SUM), key))
    return {key: statistics.fmean(columns[key]) for key in keys[:MAX_INFO_KEYS]}
