"""Spaces that Gymnasium lacks."""

import math
from collections.abc import Sequence

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from puffer.errors import BadInput


class Angle(gymnasium.spaces.Box):
    """An action that wraps: `low` and `high` are one turn apart. To other tools it is a box."""

    def __init__(
        self, low: ArrayLike = -math.pi, high: ArrayLike = math.pi, shape: Sequence[int] = (1,)
    ) -> None:
        least, most = (np.full(shape, each, np.float32) for each in (low, high))
        super().__init__(least, most, dtype=np.float32)
        if not (self.is_bounded() and (self.low < self.high).all()):
            raise BadInput(f"an angle's bounds must be one turn apart, not {low!r} and {high!r}")
