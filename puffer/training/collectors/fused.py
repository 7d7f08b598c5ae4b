"""The fused collector: one C call takes each block through the whole horizon."""

from puffer._core.bindings import ALL_BUFFERS
from puffer.training.collectors.base import Carry, Collector
from puffer.training.policies.weights import FlatWeights, Weights
from puffer.training.rollout import Rollout, SegmentShape
from puffer.vector.native import NativeEnvs


class FusedCollector(Collector):
    envs: NativeEnvs

    def __init__(
        self, envs: NativeEnvs, shape: SegmentShape, carry: Carry, buffer: int = ALL_BUFFERS
    ) -> None:
        super().__init__(envs, shape, carry, buffer)
        self._weights = FlatWeights(shape.architecture)

    def _load(self, weights: Weights) -> None:
        self._weights.load(weights)

    def _fill(self, rollout: Rollout) -> None:
        carry = self.carry
        rollout.core.collect(
            self.envs.core,
            self.buffer,
            self._weights.array,
            carry.seed,
            carry.first_agent,
            carry.steps[self.blocks],
            carry.state[self.blocks],
        )
