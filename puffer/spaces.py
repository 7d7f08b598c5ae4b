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


class Set(gymnasium.spaces.Box):
    """Up to `slots` things in no order, each a row of `fields` numbers. A row of zeros is an empty
    slot. To other tools it is a box."""

    def __init__(self, slots: int, fields: int) -> None:
        super().__init__(-math.inf, math.inf, (slots, fields), np.float32)


class Pick(gymnasium.spaces.Discrete):
    """A choice among the `rows` things, rows or cells of the observation, or of its part `among`.

    The choice `row * each + j` does the j-th thing with that row, and `others` further choices
    follow them all. To other tools it is a Discrete.
    """

    def __init__(self, rows: int, among: str = "", each: int = 1, others: int = 0) -> None:
        counts = {"rows": (rows, 1), "each": (each, 1), "others": (others, 0)}
        for name, (count, least) in counts.items():
            if not isinstance(count, int | np.integer) or count < least:
                raise BadInput(
                    f"a Pick's {name} must be a whole number from {least}, not {count!r}"
                )
        self.rows, self.among, self.each = int(rows), str(among), int(each)
        super().__init__(self.rows * self.each + int(others))
