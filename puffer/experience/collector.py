"""What all collectors do, and the fused one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.actions import check_expert
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Pending, Rollout, SegmentShape
from puffer.experience.search import Adviser, Search, check_memory, check_play, open_searcher
from puffer.policy.architecture import Architecture
from puffer.policy.packing import Packing
from puffer.policy.weights import PackedWeights, Version, Weights
from puffer.store.state import State

# From the actor's outputs and the masks, to the outputs that training samples from.
Explore = Callable[[np.ndarray, np.ndarray], np.ndarray]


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

    explore: Explore | None = None
    row_by_row = False  # see PufDecision

    def __init__(
        self,
        batch: EnvBatch,
        shape: SegmentShape,
        games: Games | None,
        greedy: bool = False,
        learns: bool = False,
        expert_plays: tuple[bool, ...] = (),  # if it does: the policy's seats, and opponents'
        opponents: Opponents | None = None,  # a team's, whose games are followed elsewhere
        skill: float = 1.0,  # of a search
    ) -> None:
        self.search = Search.of(batch.config.train, skill)
        self.batch, self.shape, self.greedy = batch, shape, greedy
        self.games, self.opponents = games, games.pools[0] if games else opponents
        # A copy's std is only its error, and would keep it from where a good aim leads.
        copies = learns and batch.config.train.imitates_expert and batch.config.train.only_copies
        self.noise = bindings.STEADY if copies else bindings.FRESH
        self.expert_plays, self.seed = expert_plays, batch.config.base.seed
        self.first_agent = batch.ranks.rank * batch.envs.layout.rows  # among all ranks
        self.steps = np.zeros(len(batch.envs.layout.block_envs), np.uint64)  # by block, so far
        self.state = aligned_zeros((len(self.steps), shape.rows, shape.state_size), np.float32)
        # The policy's and its opponents', unless the envs hold actions by themselves.
        nets = (each.architecture for each in (shape, self.opponents or shape))
        self.repeats = [net.settings.action_repeat // batch.envs.repeat for net in nets]
        size = 2 + len(batch.envs.spaces.action_sizes) if max(self.repeats) > 1 else 0
        self.holds = aligned_zeros((*self.state.shape[:2], size), np.int32)  # as PufHold
        waits = learns and (batch.envs.agents_wait or size)
        self.pending = Pending(shape, len(self.steps)) if waits else None

    def draw_by_episode(self, first_seed: int) -> None:
        """For envs that start from consecutive seeds. What happens in each then follows from its
        seed alone, wherever it lies in whatever batch."""
        self.seed, self.row_by_row = 0, True
        self.first_agent = first_seed * self.batch.envs.layout.agents % 2**31

    def go_on_from(self, step: int) -> None:
        """Where the envs restart, so that no draw is made twice."""
        self.steps[:] = step

    def saved(self) -> State:
        return {
            "steps": self.steps,
            "recurrent_state": self.state,
            "holds": self.holds,
            "seating": self.games and self.games.state(),
            "pending": self.pending and self.pending.arrays,
        }

    def restore(self, saved: State) -> None:
        self.steps[:], self.state[:] = saved["steps"], saved["recurrent_state"]
        if self.holds.size and saved["holds"].size:
            self.holds[:] = saved["holds"]
        if self.games and saved["seating"]:
            self.games.restore(saved["seating"])
        if self.pending and saved["pending"]:
            self.pending.arrays = saved["pending"]


class Collector(ABC):
    """Collects from one buffer, or from all. It keeps the weights that it was last given."""

    def __init__(self, carried: CollectorState, buffer: int) -> None:
        batch = carried.batch
        self.envs, self.dealer, self._pool = batch.envs, batch.dealer, batch.pool
        self.carried, self.shape, self.buffer = carried, carried.shape, buffer
        self.blocks = self.envs.layout.blocks_of(buffer)
        self.segments = self.blocks.stop - self.blocks.start
        self._loaded: Version | None = None
        self.asks_expert = True
        self._weights: np.ndarray | None = None  # packed, where C decides

    def new_rollout(self) -> Rollout:
        return self._labelled(self.shape.new_rollout(self.segments, bool(self.carried.pending)))

    def _labelled(self, rollout: Rollout) -> Rollout:
        rollout.blocks[:] = range(self.blocks.start, self.blocks.stop)
        rollout.used_rows[:] = self.envs.layout.block_rows[self.blocks]
        return rollout

    def collect(self, rollout: Rollout, version: Version) -> None:
        if version is not self._loaded:
            self.load(version.weights)
            self._loaded, self.asks_expert = version, version.asks_expert
            if self.envs.teacher:
                self.envs.wants_advice(self.asks_expert)
        noise = bindings.DRIFTING if version.drifts else self.carried.noise
        self._fill(rollout, bindings.GREEDY if self.carried.greedy else noise)
        self.finish(rollout, version)

    def load(self, weights: Weights) -> None:
        self._weights = PackedWeights.of(self._packing, weights).array

    @abstractmethod
    def _fill(self, rollout: Rollout, noise: int) -> None: ...

    def finish(self, rollout: Rollout, version: Version) -> None:
        if self.carried.pending:
            self.carried.pending.exchange(rollout, self.blocks, self._pool)
        steps = self.carried.steps.data  # a ufunc's code has left the cache by now
        for block in range(self.blocks.start, self.blocks.stop):
            steps[block] += self.shape.horizon
        self.envs.drain_logs(self.buffer, rollout.logs)
        if self.dealer:
            self.dealer.fold(self.blocks)
            rollout.logs[self.dealer.unscored[self.blocks]] = 0
        rollout.versions.fill(version.number)

    @functools.cached_property
    def _packing(self) -> Packing:
        """Finding it hashes the whole network, which shows in a small env's epoch."""
        return self.shape.packing

    @property
    def out_of_tasks(self) -> bool:
        """The whole run is."""
        return bool(self.dealer and self.dealer.ending)

    @property
    def lacks_tasks(self) -> bool:
        """These blocks have nothing more to play."""
        return bool(self.dealer and self.dealer.lacks_tasks(self.blocks))


class FusedCollector(Collector):
    """One C call takes each block through the whole horizon."""

    envs: NativeEnvs

    def __init__(self, carried: CollectorState, buffer: int, role: bindings.Role | None = None):
        super().__init__(carried, buffer)
        if carried.expert_plays and not role:
            everyone = range(self.envs.layout.agents)
            role = self.envs.role_in_c(Role.whole("", self.envs.spaces), everyone)
        self._role, self._refused = role, np.zeros((self.segments, self.shape.rows), bool)

    def _policies(self, rollout: Rollout) -> Sequence[tuple["FusedCollector", Rollout]]:
        return [(self, rollout)]

    def _side(self, rollout: Rollout) -> bindings.Side:
        carried = self.carried
        return bindings.Side(
            rollout.core,
            self._weights,
            carried.state[self.blocks],
            carried.first_agent,
            carried.opponents.in_c(rollout, self.blocks, True) if carried.opponents else None,
            self._role,
            carried.expert_plays or (False, False),
            self._refused,
            (carried.holds[self.blocks], *carried.repeats),
            carried.row_by_row,
        )

    def _searcher(self, policies: Sequence[tuple["FusedCollector", Rollout]]) -> bindings.Searcher:
        assert self._loaded
        advisers = [
            Adviser(each._packing.core, cast(np.ndarray, each._weights), each._role, scale or 1)
            for (each, _), scale in zip(policies, self._loaded.scales, strict=True)
        ]
        search, repeat = self.carried.search, self.shape.architecture.settings.action_repeat
        searcher = open_searcher(self.envs, advisers, search, repeat)
        if not self.carried.steps[self.blocks].any():
            check_memory(searcher, self.envs, search)
        return searcher

    def _fill(self, rollout: Rollout, noise: int) -> None:
        carried, progress = self.carried, np.zeros(self.segments, np.int32)
        policies = self._policies(rollout)
        sides = [each._side(own) for each, own in policies]
        games = carried.games.in_c(self.blocks) if carried.games else None
        draw = carried.seed, noise, self.asks_expert, carried.steps[self.blocks]
        searcher = self._searcher(policies) if carried.search.simulations else None
        # A block pauses when it is short of tasks.
        while min(progress.tolist()) < self.shape.horizon:
            if self.dealer:
                self.dealer.refill(self.blocks)
            bindings.collect(self.envs.core, self.buffer, sides, games, searcher, *draw, progress)
            if searcher:
                check_play(searcher, self.envs)
            for each, own in policies if carried.expert_plays else ():
                at = np.arange(self.segments), progress.clip(max=self.shape.horizon - 1)
                check_expert(each.envs, own.expert_actions[at], own.masks[at], each._refused)
