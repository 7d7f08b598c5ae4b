"""Weights as arrays under their torch names, and as the C kernels' one array."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from puffer._core.bindings import CACHE_LINE, address_of
from puffer.envs.vector.rows import aligned_zeros
from puffer.policy.packing import Packing

Weights = Mapping[str, np.ndarray]

SCALING = ("obs_offset", "obs_scale")  # saved with the weights, and not trained


class Version(NamedTuple):
    """Weights that nothing writes to, after `number` updates."""

    number: int
    weights: Weights
    drifts: bool = False  # the noise with which they collect; see PufNoise
    asks_expert: bool = True  # if the rollout has room for its actions
    # For a search, each critic's values over the env's own. One that is not known is 0.
    scales: tuple[float, ...] = ()


class PackedWeights(Weights):
    """C's array, read under torch's names. Without `scaling` it serves for an optimizer's state."""

    def __init__(self, packing: Packing, scaling: bool = True) -> None:
        self.packing, self._scaled = packing, scaling
        floats = packing.core.weight_floats if scaling else packing.parameters
        self.array = aligned_zeros((floats,), np.float32)

    @property
    def _scaling(self) -> np.ndarray:
        """As PufScaling."""
        size = self.packing.architecture.obs_size
        return self.array[self.packing.parameters :][: 2 * size].reshape(2, size)

    @classmethod
    def of(cls, packing: Packing, weights: Weights) -> "PackedWeights":
        """Gives `weights` itself if it is packed so already."""
        if isinstance(weights, cls) and weights.packing is packing:
            return weights
        packed = cls(packing)
        packed.load(weights)
        return packed

    def load(self, weights: Weights) -> None:
        for name, places in self.packing.places.items():
            self.array[places] = weights[name]
        if self._scaled:
            self.set_scaling(*(weights[name] for name in SCALING))
            self.packing.core.update_copies(self.array)

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self._scaling[:] = offset, scale

    def copy(self) -> "PackedWeights":
        """It is made in every epoch, and so calls on numpy as little as it can."""
        copy, size = object.__new__(PackedWeights), len(self.array)
        memory = np.empty(size + CACHE_LINE // 4, np.float32)
        start = -address_of(memory) % CACHE_LINE // 4
        copy.packing, copy._scaled = self.packing, self._scaled
        copy.array = memory[start : start + size]
        copy.array.data[:] = self.array.data
        return copy

    def __getitem__(self, name: str) -> np.ndarray:
        """Gives a new array."""
        if self._scaled and name in SCALING:
            return np.array(self._scaling[SCALING.index(name)])
        return self.array.take(self.packing.places[name])

    def __iter__(self) -> Iterator[str]:
        yield from self.packing.places
        yield from SCALING if self._scaled else ()

    def __len__(self) -> int:
        return sum(1 for _ in self)
