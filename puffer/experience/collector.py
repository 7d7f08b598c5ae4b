"""What all collectors do, and the fused one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.teams import Team, role_in_c
from puffer.envs.vector.actions import check_expert
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Pending, Rollout, SegmentShape
from puffer.policy.architecture import Architecture
from puffer.policy.lineup import each_weights
from puffer.policy.packing import Packing
from puffer.policy.weights import PackedWeights, Version, Weights
from puffer.store.state import State


class Opponents(Protocol):
    """Frozen policies of one network, which hold some of the seats."""

    architecture: Architecture
    arrays: dict[str, np.ndarray]  # [blocks, ...] as PufSeating

    def in_c(self, rollout: Rollout, blocks: slice, decides: bool) -> bindings.Seats: ...
    def in_torch(self, blocks: slice, device: Any) -> Any:
        """Gives something that can `decide` for them."""


class Games(Protocol):
    """Who plays whom in a batch's envs."""

    @property
    def pools(self) -> Sequence[Opponents]:
        """One for each policy that learns."""

    def in_c(self, blocks: slice) -> bindings.Games: ...
    def hand_out(self, blocks: slice) -> None:
        """Tells each team's pool how its seats now stand."""

    def take_back(self, blocks: slice) -> None:
        """Learns from each team's pool who acts."""

    def state(self) -> State: ...
    def restore(self, state: State) -> None: ...


class CollectorState:
    """What passes from one rollout to the next. An action is a hash of seed, agent and step."""

    def __init__(
        self,
        batch: EnvBatch,
        shape: SegmentShape,
        greedy: bool = False,
        games: Games | None = None,
        learns: bool = False,
        expert_plays: tuple[bool, ...] = (),  # if it does: the policy's seats, and opponents'
    ) -> None:
        layout, self.games, self.expert_plays = batch.envs.layout, games, expert_plays
        self.shape, self.seed, self.greedy = shape, batch.config.base.seed, greedy
        self.first_agent = batch.ranks.rank * layout.rows  # among all ranks
        self.steps = np.zeros(len(layout.block_envs), np.uint64)  # [blocks] taken so far
        self.state = aligned_zeros((len(self.steps), shape.rows, shape.state_size), np.float32)
        self.awaits_turns = learns and batch.envs.agents_wait
        is_own = not batch.teams
        self.pending = Pending(shape, len(self.steps)) if self.awaits_turns and is_own else None
        self.opponents = games.pools[0] if games and is_own else None
        self.teams: list[CollectorState] = []
        first_agent = self.first_agent
        for index, team in enumerate(batch.teams):
            own = CollectorState(team, shape.teams[index], greedy, None, learns, expert_plays)
            own.opponents = games.pools[index] if games else None
            own.first_agent, first_agent = first_agent, first_agent + team.envs.layout.rows
            self.teams.append(own)

    def saved(self) -> State:
        return {
            "steps": self.steps,
            "recurrent_state": self.state,
            "seating": self.games and self.games.state(),
            "pending": self.pending and self.pending.arrays,
            "teams": [each.saved() for each in self.teams],
        }

    def restore(self, saved: State) -> None:
        self.steps[:], self.state[:] = saved["steps"], saved["recurrent_state"]
        if self.games and saved["seating"]:
            self.games.restore(saved["seating"])
        if self.pending and saved["pending"]:
            self.pending.arrays = saved["pending"]
        for each, own in zip(self.teams, saved["teams"], strict=True):
            each.restore(own)


class Collector(ABC):
    """Collects from one buffer, or from all. It keeps the weights that it was last given."""

    teams: Sequence["Collector"] = ()  # where each has a policy: they keep their own rollouts

    def __init__(self, batch: EnvBatch, carried: CollectorState, buffer: int) -> None:
        self.envs, self.dealer, self._pool = batch.envs, batch.dealer, batch.pool
        self.carried, self.shape, self.buffer = carried, carried.shape, buffer
        self.blocks = self.envs.layout.blocks_of(buffer)
        self.segments = self.blocks.stop - self.blocks.start
        self._loaded: Version | None = None
        self._weights: np.ndarray | None = None  # packed, where C decides

    def new_rollout(self) -> Rollout:
        rollout = self._allocate()
        self.label(rollout)
        return rollout

    def _allocate(self) -> Rollout:
        return self.shape.new_rollout(self.segments, self.carried.awaits_turns)

    def label(self, rollout: Rollout) -> None:
        rollout.blocks[:] = range(self.blocks.start, self.blocks.stop)
        rollout.used_rows[:] = self.envs.layout.block_rows[self.blocks]
        for team, own in zip(self.teams, rollout.teams, strict=False):
            team.label(own)

    def collect(self, rollout: Rollout, version: Version) -> None:
        if version is not self._loaded:
            each = each_weights(self.shape.architecture, version.weights)
            for collector, weights in zip(self.teams or [self], each, strict=True):
                collector.load(weights)
            self._loaded = version
        self._fill(rollout)
        self.finish(rollout, version)

    def finish(self, rollout: Rollout, version: Version) -> None:
        if self.carried.pending:
            self.carried.pending.exchange(rollout, self.blocks, self._pool)
        steps = self.carried.steps.data  # a ufunc's code has left the cache by now
        for block in range(self.blocks.start, self.blocks.stop):
            steps[block] += self.shape.horizon
        self.envs.drain_logs(self.buffer, rollout.logs)
        if self.dealer:
            self.dealer.fold(self.blocks)
        rollout.versions.fill(version.number)
        for team, own in zip(self.teams, rollout.teams, strict=False):
            team.finish(own, version)
        if self.dealer:
            for each in rollout, *rollout.teams:
                each.logs[self.dealer.unscored[self.blocks]] = 0

    def _seats(self, rollout: Rollout, decides: bool = True) -> bindings.Seats | None:
        opponents = self.carried.opponents
        return opponents.in_c(rollout, self.blocks, decides) if opponents else None

    @functools.cached_property
    def _packing(self) -> Packing:
        """Finding it hashes the whole network, which shows in a small env's epoch."""
        return self.shape.packing

    @property
    def _noise(self) -> int:
        if self.carried.greedy:
            return bindings.GREEDY
        return bindings.DRIFTING if self._loaded and self._loaded.drifts else bindings.FRESH

    @property
    def out_of_tasks(self) -> bool:
        """The whole run is."""
        return bool(self.dealer and self.dealer.ending)

    @property
    def lacks_tasks(self) -> bool:
        """These blocks have nothing more to play."""
        return bool(self.dealer and self.dealer.lacks_tasks(self.blocks))

    def load(self, weights: Weights) -> None:
        """Takes one policy's."""
        self._weights = PackedWeights.of(self._packing, weights).array

    @abstractmethod
    def _fill(self, rollout: Rollout) -> None: ...


class FusedCollector(Collector):
    """One C call takes each block through the whole horizon."""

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
