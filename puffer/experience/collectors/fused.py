"""The fused collector: one C call takes each block through the whole horizon."""

import numpy as np

from puffer._core.bindings import ALL_BUFFERS
from puffer.experience.collectors.base import Carry, Collector
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.policy.weights import FlatWeights, Weights
from puffer.tasks.dealer import Dealer
from puffer.vector.native import NativeEnvs


class FusedCollector(Collector):
    envs: NativeEnvs

    def __init__(
        self,
        envs: NativeEnvs,
        shape: SegmentShape,
        carry: Carry,
        dealer: Dealer | None,
        buffer: int = ALL_BUFFERS,
    ) -> None:
        super().__init__(envs, shape, carry, dealer, buffer)
        self._weights = FlatWeights(shape.architecture)

    def _load(self, weights: Weights) -> None:
        self._weights.load(weights)

    def _fill(self, rollout: Rollout) -> None:
        carry, progress = self.carry, np.zeros(self.segments, np.int32)
        while progress.min() < self.shape.horizon:  # a block pauses when it is short of tasks
            if self.dealer:
                self.dealer.refill(self.blocks)
            rollout.core.collect(
                self.envs.core,
                self.buffer,
                self._weights.array,
                carry.seed,
                carry.first_agent,
                carry.steps[self.blocks],
                carry.state[self.blocks],
                progress,
            )
