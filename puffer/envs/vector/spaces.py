"""What one agent sees and does."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from puffer.envs.vector.parts import View

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True)
class Spaces:
    obs_shape: tuple[int, ...]
    obs_dtype: str  # float32 or uint8
    action_sizes: tuple[int, ...]  # the choices in each dimension; all 1 if continuous
    continuous: bool
    masked: bool
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]]  # low and high, if continuous
    obs_info: np.ndarray = field(compare=False, repr=False)  # [obs_size] low, high, offset, scale
    whole_floats: bool = False  # float32 observations that are known to be integers
    action_starts: tuple[int, ...] = ()  # a Python env's first choices, unless all are 0
    action_shape: tuple[int, ...] = ()  # a Python env's, if it has several axes
    views: tuple[View, ...] = ()  # a Python env's, for each kind of agent

    @property
    def is_scaled(self) -> bool:
        """The env says how to scale its observations, or their bounds show that they need none."""
        low, high, offset, scale = self.obs_info.T
        modest = (np.maximum(-low, high) <= 4) & ((high >= low + 0.5) | (high == low))
        return bool(offset.any() or (scale != 1).any() or modest.all())

    @property
    def obs_size(self) -> int:
        return math.prod(self.obs_shape)

    @property
    def mask_size(self) -> int:
        return sum(self.action_sizes) if self.masked else 0

    def observation_space(self) -> "gymnasium.spaces.Box":
        from gymnasium import spaces

        dtype = np.dtype(self.obs_dtype).type
        low, high = self.obs_info.T[:2].reshape(2, *self.obs_shape).astype(dtype)
        return spaces.Box(low, high, dtype=dtype)

    def action_space(self) -> "gymnasium.Space":
        from gymnasium import spaces

        if self.continuous:
            low, high = np.array(self.action_bounds, np.float32)
            return spaces.Box(low, high)
        if len(self.action_sizes) == 1:
            return spaces.Discrete(self.action_sizes[0])
        return spaces.MultiDiscrete(list(self.action_sizes))
