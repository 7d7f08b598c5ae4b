"""Who plays each seat of a batch's envs: the learner, or a frozen opponent. See seating.h."""

from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.rows import aligned_zeros
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.policy.architecture import Architecture
from puffer.policy.packing import packing_of
from puffer.policy.placement import state_size
from puffer.policy.weights import PackedWeights, Weights
from puffer.store.state import State

LEARNER = 0
WINS, DRAWS, LOSSES, EARNED = RESULTS = range(4)  # as in seating.h
MAX_TEAMS = 256


class Rival(NamedTuple):
    """One opponent, for a match."""

    name: str
    architecture: Architecture
    weights: Weights
    greedy: bool
    is_expert: bool = False  # the env's script acts in place of the weights


def random_player(weights: Weights) -> Weights:
    """Of the same network. Every legal action is as likely, or it draws from N(0, 1)."""
    heads = ("actor.weight", "actor.bias", "log_std")
    return {name: np.zeros_like(each) if name in heads else each for name, each in weights.items()}


def teams_of(batch: EnvBatch) -> np.ndarray:
    """Numbered from 0. An env that names no teams, or one for all, has a team for each agent."""
    name, agents, given = batch.envs.name, batch.envs.layout.agents, batch.config.selfplay.teams
    if agents < 2:
        raise BadInput(
            f"{name} has one agent with these settings, so it has no seat for an opponent"
        )
    if given and (len(given) != agents or len(set(given)) < 2):
        raise BadInput(
            f"selfplay.teams must put the {agents} agents of {name} in two or more teams"
        )
    declared = batch.envs.teams if len(set(batch.envs.teams)) > 1 else range(agents)
    teams: np.ndarray = np.unique(given or declared, return_inverse=True)[1]
    if teams.max() >= MAX_TEAMS:
        raise BadInput(
            f"there can be at most {MAX_TEAMS} teams: group the agents with selfplay.teams"
        )
    return teams


class Seating:
    """Change it only while nothing is collected. Every opponent has the one `architecture`."""

    def __init__(self, batch: EnvBatch, shape: SegmentShape, architecture: Architecture) -> None:
        self.architecture, self._teams = architecture, teams_of(batch)
        self._packing = packing_of(architecture, shape.precision)
        self.team_count = int(self._teams.max()) + 1
        self.opponents: list[Weights] = []  # player 1 comes first
        self.quota, self.greedy = 0, False
        layout = batch.envs.layout
        seats = (len(layout.block_envs), shape.rows)
        self._envs = np.arange(shape.rows) < layout.block_envs[:, None]
        self._rows = np.arange(shape.rows) < layout.block_rows[:, None]
        remembered = state_size(architecture, batch.config.train)
        self.arrays = {
            "upcoming": np.zeros(seats[0], np.int32),
            "players": aligned_zeros(seats, np.int32),
            "games": aligned_zeros(seats, np.int32),
            "acting": aligned_zeros(seats, bool),
            "open": aligned_zeros(seats, np.uint8),
            "returns": aligned_zeros(seats, np.float64),
            "state": aligned_zeros((*seats, remembered), np.float32),
            "results": np.zeros((seats[0], 1, len(RESULTS))),
        }
        self.upcoming, self.players = self.arrays["upcoming"], self.arrays["players"]

    def set_opponent(self, player: int, weights: Weights) -> None:
        """A new player takes the next number, or one that is not `in_play`."""
        if self.architecture.is_built_in:
            weights = PackedWeights.of(self._packing, weights)
        self.opponents[player - 1 : player] = [weights]
        missing = 1 + len(self.opponents) - self.arrays["results"].shape[1]
        self.arrays["results"] = np.pad(self.arrays["results"], [(0, 0), (0, missing), (0, 0)])

    def seat_first_games(self) -> None:
        env, agent = np.divmod(np.arange(self.players.shape[1]), len(self._teams))
        frozen = self._rows & (self._teams[agent] != env % self.team_count)
        self.players[:] = self.upcoming[:, None] * frozen

    def settled_blocks(self) -> np.ndarray:
        """True where every game under way is against the block's upcoming opponent."""
        blocks, agents = len(self.players), len(self._teams)
        envs = self.players.shape[1] // agents
        opponents = self.players[:, : envs * agents].reshape(blocks, envs, agents).max(axis=2)
        settled: np.ndarray = ((opponents == self.upcoming[:, None]) | ~self._envs[:, :envs]).all(1)
        return settled

    def in_play(self) -> np.ndarray:
        """[players] how many seats each has, or is promised."""
        seated = np.concatenate([self.players.ravel(), self.upcoming])
        return np.bincount(seated, minlength=1 + len(self.opponents))

    def envs_short_of_quota(self) -> int:
        return int(np.count_nonzero(self.arrays["games"][self._envs] < self.quota))

    def take_results(self) -> np.ndarray:
        """[players, RESULTS] since the last call."""
        results: np.ndarray = self.arrays["results"].sum(axis=0)
        self.arrays["results"][:] = 0
        return results

    def in_c(self, rollout: Rollout, blocks: slice, decides: bool) -> bindings.Seats:
        packed = [each.array for each in self.opponents if isinstance(each, PackedWeights)]
        return bindings.Seats(
            rollout.core,
            self._packing.core,
            packed if decides else None,
            self._teams.astype(np.uint8).tobytes(),
            self.quota,
            self.greedy,
            {name: array[blocks] for name, array in self.arrays.items()},
        )

    def in_torch(self, blocks: slice, device: Any) -> Any:
        from puffer.selfplay.in_torch import TorchOpponents

        return TorchOpponents(
            self.architecture, self.opponents, self.greedy, self.arrays, blocks, device
        )

    def restore(self, arrays: State) -> None:
        """The opponents are already set."""
        for name, array in self.arrays.items():
            array[:] = arrays[name]
