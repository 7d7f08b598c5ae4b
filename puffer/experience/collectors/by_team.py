"""The collector for a policy on each team. In a buffer's turn, each team decides for its rows."""

from collections.abc import Sequence

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.experience.collectors.base import CollectorState
from puffer.experience.collectors.stepped import TurnCollector
from puffer.experience.rollout import Rollout
from puffer.policy.lineup import each_weights
from puffer.policy.weights import Version, Weights


class TeamsCollector(TurnCollector):
    def __init__(
        self, batch: EnvBatch, carried: CollectorState, buffer: int, teams: Sequence[TurnCollector]
    ) -> None:
        super().__init__(batch, carried, buffer)
        self._teams, self._team_envs = teams, batch.team_envs
        layout, spaces = self.envs.layout, self.envs.spaces
        self._blocks = {each: layout.blocks_of(each) for each in self.buffers}
        self._rows = {each: self.envs.rows.select(layout.rows_of(each)) for each in self.buffers}
        self._actions = {
            each: np.zeros((len(rows.active), len(spaces.action_sizes)), spaces.action_dtype)
            for each, rows in self._rows.items()
        }

    def label(self, rollout: Rollout) -> None:
        super().label(rollout)
        for team, own in zip(self._teams, rollout.teams, strict=True):
            team.label(own)

    def load(self, weights: Weights) -> None:
        each = each_weights(self.shape.architecture, weights)
        for team, own in zip(self._teams, each, strict=True):
            team.load(own)

    def begin(self, rollout: Rollout) -> None:
        if games := self.carried.games:
            self._games = {buffer: games.in_c(blocks) for buffer, blocks in self._blocks.items()}
        for team, own in zip(self._teams, rollout.teams, strict=True):
            team.begin(own)

    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        games, blocks, actions = self.carried.games, self._blocks[buffer], self._actions[buffer]
        if games and step:
            self._games[buffer].follow(self._rows[buffer], self.envs.layout.block_rows[blocks])
        if games:
            games.hand_out(blocks)
        by_env = actions.reshape(-1, self.envs.layout.agents, actions.shape[1])
        for team, envs, own in zip(self._teams, self._team_envs, rollout.teams, strict=True):
            envs.gather(buffer)
            envs.scatter(team.take_turn(own, buffer, step), by_env)
        if games:
            games.take_back(blocks)
        return actions

    def finish(self, rollout: Rollout, version: Version) -> None:
        super().finish(rollout, version)
        for team, own in zip(self._teams, rollout.teams, strict=True):
            team.finish(own, version)
            if self.dealer:
                own.logs[self.dealer.unscored[self.blocks]] = 0
