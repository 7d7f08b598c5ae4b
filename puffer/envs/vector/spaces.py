"""What one agent sees and does, with the bounds that its env gives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from puffer.envs.vector.interface import ANGLE, CHOICE, Interface

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True, kw_only=True)
class Spaces(Interface):
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]]  # low and high, if it has numbers
    obs_info: np.ndarray = field(compare=False, repr=False)  # [obs_size] low, high, offset, scale
    whole_floats: frozenset[str] = frozenset()  # the parts that are known to hold integers
    embedded: frozenset[str] = frozenset()  # a Python env's, whose values must lie within bounds

    def stray_id(self, stored: np.ndarray) -> tuple[int, str] | None:
        """The first row with an id that its embedding lacks, and what is wrong with it."""
        for part, elements, at in (x for x in self.placed if x.part.name in self.embedded):
            ids, (low, high) = (
                stored.view(np.uint8)[:, at].view(part.dtype),
                self.obs_info[elements].T[:2],
            )
            for row, i in np.argwhere((ids < low) | (ids > high))[:1]:
                bounds = f"outside its space of {low[i]:g} to {high[i]:g}"
                return row, f"{part.name or 'obs'} holds {ids[row, i]:g}, {bounds}"
        return None

    def observation_space(self) -> "gymnasium.Space":
        from gymnasium import spaces

        boxes = []
        for part, elements, _ in self.placed:
            dtype = np.dtype(part.dtype).type
            low, high = self.obs_info[elements].T[:2].reshape(2, *part.shape).astype(dtype)
            boxes.append((part.name, spaces.Box(low, high, dtype=dtype)))
        return spaces.Dict(boxes) if self.has_parts else boxes[0][1]

    def action_space(self) -> "gymnasium.Space":
        """A C env's."""
        from gymnasium import spaces

        if not (self.views and self.views[0].action[0].path):
            return self._space_of(slice(0, len(self.action_kinds)))
        named, dim = [], 0
        for part in self.views[0].action:
            named.append((str(part.path[0]), self._space_of(slice(dim, dim := dim + part.size))))
        return spaces.Dict(named)

    def _space_of(self, dims: slice) -> "gymnasium.Space":
        from gymnasium import spaces

        from puffer.spaces import Angle, Pick

        kind, sizes = self.action_kinds[dims.start], self.action_sizes[dims]
        for x in (each for each in self.picks if each.dim == dims.start):
            return Pick(x.rows, x.part, x.each, sizes[0] - x.rows * x.each)
        if kind == CHOICE:
            return (
                spaces.MultiDiscrete(list(sizes)) if len(sizes) > 1 else spaces.Discrete(sizes[0])
            )
        low, high = np.array(self.action_bounds, np.float32)[:, dims]
        box: Any = Angle if kind == ANGLE else spaces.Box
        space: gymnasium.Space = box(low, high, low.shape)
        return space
