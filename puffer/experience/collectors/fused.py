"""The fused collector: one C call takes each block through the whole horizon."""

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.teams import Team, role_in_c
from puffer.envs.vector.expert import check_expert
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.roles import Role
from puffer.experience.collectors.base import Collector, CollectorState
from puffer.experience.rollout import Rollout


class FusedCollector(Collector):
    envs: NativeEnvs
    teams: list["FusedCollector"]

    def __init__(
        self,
        batch: EnvBatch,
        carried: CollectorState,
        buffer: int,
        role: bindings.Role | None = None,
    ) -> None:
        super().__init__(batch, carried, buffer)
        each = zip(batch.teams, carried.teams, batch.team_envs, strict=True)
        self.teams = [
            FusedCollector(team, own, buffer, role_in_c(self.envs, envs.team))
            for team, own, envs in each
        ]
        if carried.expert_plays and not (role or self.teams):
            everyone = tuple(range(self.envs.layout.agents))
            role = role_in_c(self.envs, Team("", everyone, Role.whole("", self.envs.spaces)))
        self._role, self._refused = role, np.zeros((self.segments, self.shape.rows), bool)

    def _side(self, rollout: Rollout) -> bindings.Side:
        carried = self.carried
        return bindings.Side(
            rollout.core,
            self._weights,
            carried.state[self.blocks],
            carried.first_agent,
            self._seats(rollout),
            self._role,
            carried.expert_plays or (False, False),
            self._refused,
        )

    def _fill(self, rollout: Rollout) -> None:
        carried, progress = self.carried, np.zeros(self.segments, np.int32)
        policies = list(zip(self.teams or [self], rollout.teams, strict=True))
        sides = [each._side(own) for each, own in policies]
        games = carried.games.in_c(self.blocks) if carried.games else None
        draw = carried.seed, self._noise, carried.steps[self.blocks]
        # A block pauses when it is short of tasks.
        while min(progress.tolist()) < self.shape.horizon:
            if self.dealer:
                self.dealer.refill(self.blocks)
            bindings.collect(self.envs.core, self.buffer, sides, games, *draw, progress)
            for each, own in policies if carried.expert_plays else ():
                at = np.arange(self.segments), progress.clip(max=self.shape.horizon - 1)
                check_expert(each.envs, own.expert_actions[at], own.masks[at], each._refused)
