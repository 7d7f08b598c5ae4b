"""Weights as arrays under their torch state-dict names, and as the C kernels' one flat array."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from puffer.policy.architecture import Architecture
from puffer.vector.layout import aligned_zeros
from puffer.vector.spaces import Spaces

Weights = dict[str, np.ndarray]

SCALING = ("obs_offset", "obs_scale")  # saved with the weights, and not trained
ACTOR_GAIN = 0.01  # the first policy is nearly uniform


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


def initial_weights(architecture: Architecture, spaces: Spaces, seed: int) -> Weights:
    """The same for both backends, with the scaling that the env declares."""
    if architecture.runs_in_c:
        weights = {n: np.zeros(shape, np.float32) for n, shape in flat_shapes(architecture)}
        drawn = [name for name, array in weights.items() if array.ndim == 2]
    else:
        from puffer.policy.module import fresh_weights

        weights, drawn = fresh_weights(architecture, seed), ["actor.weight", "critic.weight"]
        weights["actor.bias"][:] = weights["critic.bias"][:] = 0
    rng = np.random.default_rng(seed)
    trunk_gain = math.sqrt(2) if architecture.network == "mlp" else 1.0
    for name in drawn:
        gain = {"actor.weight": ACTOR_GAIN, "critic.weight": 1.0}.get(name, trunk_gain)
        shape = weights[name].shape
        # The size that an orthogonal matrix's entries have, without LAPACK and its threads.
        weights[name][:] = rng.standard_normal(shape) * gain / math.sqrt(max(shape))
    weights["obs_offset"][:], weights["obs_scale"][:] = spaces.obs_info.T[2:]
    return weights
