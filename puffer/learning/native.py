"""The native backend: forward, loss and backward fused in C, on the worker pool."""

import math

import numpy as np

from puffer._core import bindings
from puffer.config.schema import TrainSettings
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Objective
from puffer.policy.architecture import Architecture
from puffer.policy.weights import FlatWeights, Weights
from puffer.vector.layout import aligned_zeros

# A minibatch is split for the threads by its size alone, so their number never changes a sum.
SHARD_ROWS = 256
MAX_SHARDS = 32


def shard_count(rows: int) -> int:
    return 1 << int(math.log2(min(max(rows // SHARD_ROWS, 1), MAX_SHARDS)))


class NativeBackend:
    name = "native"

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        settings: TrainSettings,
        pool: bindings.Pool,
    ) -> None:
        self._settings, self._pool = settings, pool
        self._weights = FlatWeights(architecture)
        self._weights.load(weights)
        self._moments = {
            n: FlatWeights(architecture, scaling=False) for n in ("momentum", "variance")
        }
        size = architecture.core.parameters
        self.gradient = aligned_zeros((size + bindings.LOSS_SUMS,), np.float32)
        self._piece_rows = 0

        trained = self._moments["momentum"]
        muon = [n for n, v in trained.views.items() if v.ndim == 2 and settings.optimizer == "muon"]
        tensors = [(trained.offsets[name], *trained.views[name].shape) for name in muon]
        tensors += [
            (trained.offsets[n], 1, v.size) for n, v in trained.views.items() if n not in muon
        ]
        self._core = bindings.Descent(
            pool,
            architecture.core,
            self._weights.array,
            self._moments["momentum"].array,
            self._moments["variance"].array,
            self.gradient,
            tensors,
            len(muon),
            MAX_SHARDS,
        )

    def aim(self, rollout: Rollout, objective: Objective) -> None:
        shape = rollout.shape
        self._piece_rows = bindings.STRIP_ROWS * (shape.horizon if shape.state_size else 1)
        self._core.aim(rollout.core, *objective)

    def compute_gradient(self, pieces: np.ndarray) -> None:
        shards = min(shard_count(len(pieces) * self._piece_rows), max(len(pieces), 1))
        self._core.compute_gradient(pieces, shards)

    def apply_gradient(self, learning_rate: float, step: int) -> float:
        s = self._settings
        max_norm = s.max_grad_norm or math.inf
        return self._core.apply_gradient(learning_rate, s.momentum, s.beta2, s.eps, max_norm, step)

    def reassess(self, rollout: Rollout) -> None:
        rollout.core.reassess(self._pool, self._weights.array)

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self._weights.views["obs_offset"][:], self._weights.views["obs_scale"][:] = offset, scale

    def weights(self) -> Weights:
        return self._weights.copy()

    def moments(self) -> dict[str, Weights]:
        return {name: moment.copy() for name, moment in self._moments.items()}

    def load_moments(self, moments: dict[str, Weights]) -> None:
        for name, moment in self._moments.items():
            moment.load(moments[name])
