"""The fused collector: one C call takes each block through the whole horizon."""

import numpy as np

from puffer.envs.vector.native import NativeEnvs
from puffer.experience.collectors.base import Collector
from puffer.experience.rollout import Rollout
from puffer.policy.weights import PackedWeights, Weights


class FusedCollector(Collector):
    envs: NativeEnvs

    def load(self, weights: Weights) -> None:
        self._weights = PackedWeights.of(self._packing, weights)

    def _fill(self, rollout: Rollout) -> None:
        carried, progress = self.carried, np.zeros(self.segments, np.int32)
        # A block pauses when it is short of tasks.
        while min(progress.tolist()) < self.shape.horizon:
            if self.dealer:
                self.dealer.refill(self.blocks)
            rollout.core.collect(
                self.envs.core,
                self.buffer,
                self._weights.array,
                carried.seed,
                carried.first_agent,
                self._noise,
                carried.steps[self.blocks],
                carried.state[self.blocks],
                progress,
                self._seats(rollout),
            )
