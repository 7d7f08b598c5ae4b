"""Weights as arrays under their torch state-dict names, and as the C kernels' one flat array."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from puffer.policy.architecture import Architecture
from puffer.vector.layout import aligned_zeros

Weights = dict[str, np.ndarray]

SCALING = ("obs_offset", "obs_scale")  # saved with the weights, and not trained


class Version(NamedTuple):
    """Weights that nothing writes to, after `number` updates."""

    number: int
    weights: Weights


def flat_shapes(architecture: Architecture) -> Iterator[tuple[str, tuple[int, ...]]]:
    """In the order that PufNetwork describes."""
    hidden, outputs = architecture.hidden_size, architecture.outputs
    yield "trunk.encoder.weight", (hidden, architecture.obs_size)
    yield "trunk.encoder.bias", (hidden,)
    if architecture.network == "mingru":
        for layer in range(architecture.num_layers):
            yield f"trunk.layers.{layer}.weight", (3 * hidden, hidden)
    else:
        for layer in range(architecture.num_layers - 1):
            yield f"trunk.layers.{layer}.weight", (hidden, hidden)
            yield f"trunk.layers.{layer}.bias", (hidden,)
    yield from (("actor.weight", (outputs, hidden)), ("critic.weight", (1, hidden)))
    yield from (("actor.bias", (outputs,)), ("critic.bias", (1,)))
    if architecture.continuous:
        yield "log_std", (outputs,)
    for name in SCALING:
        yield name, (architecture.obs_size,)


class FlatWeights:
    """One float32 array, with a named view of each part."""

    def __init__(self, architecture: Architecture, scaling: bool = True) -> None:
        shapes = {n: s for n, s in flat_shapes(architecture) if scaling or n not in SCALING}
        self.array = aligned_zeros((sum(map(math.prod, shapes.values())),), np.float32)
        self.views: Weights = {}
        self.offsets: dict[str, int] = {}
        offset = 0
        for name, shape in shapes.items():
            self.offsets[name] = offset
            self.views[name] = self.array[offset : offset + math.prod(shape)].reshape(shape)
            offset += math.prod(shape)

    def load(self, weights: Weights) -> None:
        for name, view in self.views.items():
            view[...] = weights[name]

    def copy(self) -> Weights:
        return {name: view.copy() for name, view in self.views.items()}
