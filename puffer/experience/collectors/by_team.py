"""The stepped collector for teams. In a buffer's turn, each team decides for its rows."""

from collections.abc import Sequence

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.experience.collectors.base import CollectorState
from puffer.experience.collectors.stepped import TurnCollector
from puffer.experience.rollout import Rollout


class TeamsCollector(TurnCollector):
    teams: Sequence[TurnCollector]

    def __init__(
        self, batch: EnvBatch, carried: CollectorState, buffer: int, teams: Sequence[TurnCollector]
    ) -> None:
        super().__init__(batch, carried, buffer)
        self.teams, self._team_envs = teams, batch.team_envs
        layout, spaces = self.envs.layout, self.envs.spaces
        self._blocks = {each: layout.blocks_of(each) for each in self.buffers}
        env = layout.agents, len(spaces.action_sizes)
        self._actions = {  # [envs, agents, dims]
            each: np.zeros((layout.block_envs[own].sum(), *env), spaces.action_dtype)
            for each, own in self._blocks.items()
        }

    def begin(self, rollout: Rollout) -> None:
        for team, own in zip(self.teams, rollout.teams, strict=True):
            team.begin(own)

    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        games, blocks, actions = self.carried.games, self._blocks[buffer], self._actions[buffer]
        if games:
            games.hand_out(blocks)
        experts, dims = None, actions.shape[2]
        if self.shape.has_expert and step < self.shape.horizon:  # once: it may draw from the env
            experts = np.empty(actions.shape, np.float32)
            self.envs.ask_expert(buffer, experts.reshape(-1, dims))
        for team, envs, own in zip(self.teams, self._team_envs, rollout.teams, strict=True):
            envs.gather(buffer, experts)
            envs.scatter(team.take_turn(own, buffer, step), actions)
        if games:
            games.take_back(blocks)
        return actions.reshape(-1, dims)
