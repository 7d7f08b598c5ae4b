"""The arrays that a step fills, with a row for each agent."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer._core import bindings
from puffer.envs.vector.spaces import Spaces

NO_SUCH_TEAM, NO_VERDICT, DRAWN, WON_BY = range(-1, 3)  # as in block.h
WINNER_RULE = "give PUF_DRAW, or a number from spec->teams; without those, an agent's, from 0"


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
        masks = zeros((rows, spaces.mask_size), bool)
        return cls(obs, final_obs, masks, rewards, terminated, truncated, active, over, verdict)

    def select(self, rows: slice) -> "Rows":
        return Rows(*(array[rows] for array in self))
