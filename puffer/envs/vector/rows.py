"""The arrays that a step fills, with a row for each agent."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer._core import bindings
from puffer.envs.vector.spaces import Spaces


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

    @classmethod
    def allocate(
        cls,
        rows: int,
        spaces: Spaces,
        zeros: Callable[[tuple[int, ...], DTypeLike], np.ndarray] = aligned_zeros,
    ) -> "Rows":
        obs, final_obs = (zeros((rows, *spaces.stored_shape), spaces.obs_dtype) for _ in range(2))
        flags = (zeros((rows,), bool) for _ in range(4))
        masks = zeros((rows, spaces.mask_size), bool)
        return cls(obs, final_obs, masks, zeros((rows,), np.float32), *flags)

    def select(self, rows: slice) -> "Rows":
        return Rows(*(array[rows] for array in self))
