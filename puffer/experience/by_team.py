"""The experience of several teams, each in a rollout of its own, which feeds carry as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.experience.collector import CollectorState
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.experience.stepped import TurnCollector

COMMON = ("logs", "blocks", "used_rows", "versions")


@dataclass(frozen=True)
class TeamShape(SegmentShape):
    """Its rows are the whole envs', and it has no state."""

    architecture: Any  # a Lineup
    own: tuple[SegmentShape, ...] = ()

    def fields(self) -> dict[str, tuple[tuple[int, ...], str]]:
        each = [shape.fields() for shape in self.own]
        named = {f"{team}/{name}": x for team, own in enumerate(each) for name, x in own.items()}
        return named | {name: each[0][name] for name in COMMON}

    @property
    def teams(self) -> Sequence[SegmentShape]:
        return self.own

    def new_rollout(self, segments: int, keeps_last_state: bool = False) -> Rollout:
        return TeamRollout(self, [x.new_rollout(segments, keeps_last_state) for x in self.own])


class TeamRollout(Rollout):
    """Of a Rollout's arrays, it has only the COMMON ones."""

    def __init__(self, shape: TeamShape, teams: Sequence[Rollout]) -> None:
        common = {name: np.zeros_like(teams[0].arrays[name]) for name in COMMON}
        vars(self).update(common)
        named = {f"{team}/{k}": x for team, own in enumerate(teams) for k, x in own.arrays.items()}
        self.shape, self.arrays, self._teams = shape, named | common, teams

    @property
    def teams(self) -> Sequence[Rollout]:
        return self._teams

    def all_logs(self) -> np.ndarray:
        return np.array([each.logs for each in (self, *self._teams)])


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
