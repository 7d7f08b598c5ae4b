"""Playing a policy for each team. Each has a rollout of its own, and feeds carry them as one."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from puffer._core.bindings import STRIP_ROWS
from puffer.envs.batch import EnvBatch
from puffer.experience.choice import collector_factory, is_fused, stepped_factory
from puffer.experience.collector import Collector, CollectorState, Explore, FusedCollector, Games
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.experience.search import searchable
from puffer.experience.stepped import TurnCollector
from puffer.policy.lineup import Lineup, Networks, each_network, each_weights
from puffer.policy.placement import state_size
from puffer.policy.weights import Version, Weights
from puffer.store.state import State
from puffer.system.machine import round_up
from puffer.teams.envs import TeamEnvs

TEAMS_APART = 8_388_593  # so that no two teams of one game draw alike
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

    def __init__(self, shape: SegmentShape, teams: Sequence[Rollout]) -> None:
        common = {name: np.zeros_like(teams[0].arrays[name]) for name in COMMON}
        vars(self).update(common)
        named = {f"{team}/{k}": x for team, own in enumerate(teams) for k, x in own.arrays.items()}
        self.shape, self.arrays, self._teams = shape, named | common, teams

    @property
    def teams(self) -> Sequence[Rollout]:
        return self._teams

    def all_logs(self) -> np.ndarray:
        return np.array([each.logs for each in (self, *self._teams)])


class TeamsState(CollectorState):
    """Beside the games, all that it carries is some team's."""

    def __init__(
        self,
        batch: EnvBatch,
        shape: SegmentShape,
        games: Games | None,
        learns: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(batch, shape, games, **options)
        self.teams, first_agent = list[CollectorState](), self.first_agent
        for index, team in enumerate(batch.teams):
            pool = games.pools[index] if games else None
            own = CollectorState(
                team, shape.teams[index], None, learns=learns, opponents=pool, **options
            )
            own.first_agent, first_agent = first_agent, first_agent + team.envs.layout.rows
            self.teams.append(own)

    def draw_by_episode(self, first_seed: int) -> None:
        super().draw_by_episode(first_seed)
        for number, each in enumerate(self.teams):
            each.draw_by_episode(first_seed)
            each.first_agent = (each.first_agent + number * TEAMS_APART) % 2**31

    def go_on_from(self, step: int) -> None:
        for each in self, *self.teams:
            each.steps[:] = step

    def saved(self) -> State:
        return super().saved() | {"teams": [each.saved() for each in self.teams]}

    def restore(self, saved: State) -> None:
        super().restore(saved)
        for each, own in zip(self.teams, saved["teams"], strict=True):
            each.restore(own)


class _ByTeam(Collector):
    teams: Sequence[Collector]

    def new_rollout(self) -> Rollout:
        return self._labelled(TeamRollout(self.shape, [each.new_rollout() for each in self.teams]))

    def load(self, weights: Weights) -> None:
        for team, own in zip(
            self.teams, each_weights(self.shape.architecture, weights), strict=True
        ):
            team.load(own)

    def finish(self, rollout: Rollout, version: Version) -> None:
        super().finish(rollout, version)
        for team, own in zip(self.teams, rollout.teams, strict=True):
            team.finish(own, version)
            if self.dealer:
                own.logs[self.dealer.unscored[self.blocks]] = 0


class _FusedTeams(_ByTeam, FusedCollector):
    teams: Sequence[FusedCollector]

    def __init__(self, carried: TeamsState, buffer: int) -> None:
        super().__init__(carried, buffer)
        self.teams = [
            FusedCollector(own, buffer, self.envs.role_in_c(team.role, team.agents))
            for own in carried.teams
            if (team := own.batch.team)
        ]

    def _policies(self, rollout: Rollout) -> Sequence[tuple[FusedCollector, Rollout]]:
        return list(zip(self.teams, rollout.teams, strict=True))


class _SteppedTeams(_ByTeam, TurnCollector):
    """In a buffer's turn, each team decides for its rows."""

    teams: Sequence[TurnCollector]

    def __init__(self, carried: TeamsState, buffer: int, teams: Sequence[TurnCollector]) -> None:
        super().__init__(carried, buffer)
        self.teams, self._team_envs = teams, [cast(TeamEnvs, each.envs) for each in teams]
        layout, spaces = self.envs.layout, self.envs.spaces
        self._blocks = {each: layout.blocks_of(each) for each in self.buffers}
        env = layout.agents, len(spaces.action_sizes)
        self._actions = {  # [envs, agents, dims]
            each: np.zeros((layout.block_envs[own].sum(), *env), spaces.action_dtype)
            for each, own in self._blocks.items()
        }

    def begin(self, rollout: Rollout, noise: int) -> None:
        for team, own in zip(self.teams, rollout.teams, strict=True):
            team.asks_expert = self.asks_expert
            team.begin(own, noise)

    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        games, blocks, actions = self.carried.games, self._blocks[buffer], self._actions[buffer]
        if games:
            games.hand_out(blocks)
        experts, dims = None, actions.shape[2]
        if self.shape.has_expert and self.asks_expert and step < self.shape.horizon:
            experts = np.empty(actions.shape, np.float32)
            self.envs.ask_expert(buffer, experts.reshape(-1, dims))  # once: it may draw by chance
        for team, envs, own in zip(self.teams, self._team_envs, rollout.teams, strict=True):
            envs.gather(buffer, experts)
            envs.scatter(team.take_turn(own, buffer, step), actions)
        if games:
            games.take_back(blocks)
        return actions.reshape(-1, dims)


def segment_shape(
    batch: EnvBatch, net: Networks, precision: str = "float32", learns: bool = False
) -> SegmentShape:
    """To learn from, it has room for train.horizon decisions, even where held steps are in it."""
    envs, settings = batch.envs, batch.config.train
    horizon = settings.horizon * (net.settings.action_repeat // envs.repeat if learns else 1)
    rows = round_up(int(envs.layout.block_rows.max()), STRIP_ROWS)
    state = 0 if isinstance(net, Lineup) else state_size(net, settings)
    final_period = math.ceil(envs.shortest_limit / envs.repeat)
    is_taught = learns and settings.simulations > 0
    fields = horizon, rows, state, final_period, settings.imitates_expert, precision, is_taught
    if not isinstance(net, Lineup):
        replays = learns and settings.algorithm != "ppo"  # and so acts again at final observations
        return SegmentShape(net, *fields, has_final_masks=replays and net.masked)
    teams = zip(batch.teams, net.teams, strict=True)
    return TeamShape(net, *fields, own=tuple(segment_shape(*x, precision, learns) for x in teams))


def open_collectors(
    batch: EnvBatch,
    shape: SegmentShape,
    games: Games | None,
    explorers: Sequence[Explore] = (),
    **options: Any,
) -> tuple[CollectorState, Callable[[int], Collector]]:
    """Gives what they carry, with those options, and what makes one for a buffer."""
    if batch.config.train.simulations:
        searchable(batch.envs, each_network(shape.architecture))
    if not batch.teams:
        alone = CollectorState(batch, shape, games, **options)
        alone.explore = explorers[0] if explorers else None
        return alone, collector_factory(alone)
    carried = TeamsState(batch, shape, games, **options)
    for team, explore in zip(carried.teams, explorers, strict=False):
        team.explore = explore
    if is_fused(*carried.teams):
        return carried, functools.partial(_FusedTeams, carried)
    makers = [*map(stepped_factory, carried.teams)]
    return carried, lambda buffer: _SteppedTeams(carried, buffer, [x(buffer) for x in makers])
