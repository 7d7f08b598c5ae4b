"""Who plays each seat of a batch's envs: the learner, or a frozen opponent. See seating.h."""

from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.rows import DRAWN, aligned_zeros
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.policy.architecture import Architecture
from puffer.policy.lineup import Networks, each_network, each_weights, joined
from puffer.policy.packing import packing_of
from puffer.policy.placement import state_size
from puffer.policy.weights import PackedWeights, Weights
from puffer.selfplay.referee import RETURNS
from puffer.store.state import State
from puffer.teams.envs import teams_of

LEARNER = 0
SEATS = {"players": np.int32, "acting": bool, "open": np.uint8}  # as PufSeats


class Rival(NamedTuple):
    """One opponent, for a match."""

    name: str
    architecture: Networks
    weights: Weights
    greedy: bool
    is_expert: bool = False  # the env's script acts in place of the weights


def random_player(weights: Weights) -> Weights:
    """Of the same networks. Every legal action is as likely, or it draws from N(0, 1)."""
    heads = ("actor.", "trunk.picks.", "log_std")
    is_head = {name: name.rpartition("/")[2].startswith(heads) for name in weights}
    return {name: np.zeros_like(each) if is_head[name] else each for name, each in weights.items()}


def scripted_rival(name: str, net: Networks, weights: Weights) -> Rival:
    """`random` or `expert`, in the form of that policy. Either acts at every step."""
    return Rival(
        name, net.with_settings(action_repeat=1), random_player(weights), False, name == "expert"
    )


class OpponentPool:
    """The frozen versions of one policy, and the rows that they may play."""

    def __init__(
        self, seating: "Seating", batch: EnvBatch, shape: SegmentShape, net: Architecture
    ) -> None:
        self.architecture, self._seating = net, seating
        self._packing = packing_of(net, shape.precision)
        self.weights: list[Weights] = []  # player 1 comes first
        seats = len(batch.envs.layout.block_envs), shape.rows
        self.arrays = {name: aligned_zeros(seats, dtype) for name, dtype in SEATS.items()}
        self.arrays["state"] = aligned_zeros((*seats, state_size(net, batch.config.train)), "f")

    def put(self, player: int, weights: Weights) -> None:
        is_packed = self.architecture.is_built_in
        self.weights[player - 1 : player] = [
            PackedWeights.of(self._packing, weights) if is_packed else weights
        ]

    def in_c(self, rollout: Rollout, blocks: slice, decides: bool) -> bindings.Seats:
        packed = [each.array for each in self.weights if isinstance(each, PackedWeights)]
        return bindings.Seats(
            rollout.core,
            self._packing.core,
            packed if decides else None,
            self._seating.greedy,
            {name: array[blocks] for name, array in self.arrays.items()},
        )

    def in_torch(self, blocks: slice, device: Any) -> Any:
        from puffer.selfplay.in_torch import TorchOpponents

        greedy = self._seating.greedy
        return TorchOpponents(self.architecture, self.weights, greedy, self.arrays, blocks, device)


class Seating:
    """Change it only while nothing is collected. Every opponent has the same `networks`."""

    def __init__(self, batch: EnvBatch, shape: SegmentShape, networks: Networks) -> None:
        layout, self.teams = batch.envs.layout, teams_of(batch.config, batch.envs)
        self._networks = networks
        self._team_of = np.zeros(layout.agents, np.uint8)
        for number, team in enumerate(self.teams):
            self._team_of[list(team.agents)] = number
        each = zip(batch.by_policy, shape.teams, each_network(networks), strict=True)
        self.pools = [OpponentPool(self, *own) for own in each]
        self.quota, self.greedy, self.first_team = 0, False, 0
        seats, envs = (len(layout.block_envs), shape.rows), int(layout.block_envs.max())
        self._envs = np.arange(shape.rows) < layout.block_envs[:, None]
        self._rows = np.arange(shape.rows) < layout.block_rows[:, None]
        firsts = layout.agents * np.arange(envs)[:, None]
        self._rows_of = [(firsts + team.agents).ravel() for team in self.teams]
        # [agents, blocks, envs] in `players`. A short block repeats its last env.
        firsts = layout.agents * np.minimum(np.arange(envs), layout.block_envs[:, None] - 1)
        firsts += shape.rows * np.arange(seats[0])[:, None]
        self._seats_by_agent = np.add.outer(np.arange(layout.agents), firsts)
        self.rollout_games = envs * shape.horizon  # the most that a block may finish in one
        record = RETURNS + len(self.teams)
        self._arrays = {
            name: aligned_zeros(seats, dtype) if batch.teams else self.pools[0].arrays[name]
            for name, dtype in SEATS.items()
        } | {
            "upcoming": np.zeros(seats[0], np.int32),
            "games": aligned_zeros(seats, np.int32),
            "returns": aligned_zeros(seats, np.float64),
            "records": np.zeros((seats[0], 2 * self.rollout_games, record)),
            "recorded": np.zeros(seats[0], np.int32),
        }
        self.upcoming, self.players = self._arrays["upcoming"], self._arrays["players"]
        self.recorded = self._arrays["recorded"]

    @property
    def opponents(self) -> list[Weights]:
        """Player 1 comes first."""
        by_player = zip(*(pool.weights for pool in self.pools), strict=True)
        return [joined(self._networks, each) for each in by_player]

    def set_opponent(self, player: int, weights: Weights) -> None:
        """A new player takes the next number, or one that is not `in_play`."""
        for pool, own in zip(self.pools, each_weights(self._networks, weights), strict=True):
            pool.put(player, own)

    def seat_first_games(self) -> None:
        env, agent = np.divmod(np.arange(self.players.shape[1]), len(self._team_of))
        frozen = self._rows & (self._team_of[agent] != (self.first_team + env) % len(self.teams))
        self.players[:] = self.upcoming[:, None] * frozen

    def settled_blocks(self) -> list[int]:
        """Those in which every game under way is against the upcoming opponent."""
        games = self.players.take(self._seats_by_agent).max(axis=0)
        are_settled = (games == self.upcoming[:, None]).all(axis=1).tolist()
        return [block for block, is_settled in enumerate(are_settled) if is_settled]

    def in_play(self) -> np.ndarray:
        """[players] how many seats each has, or is promised."""
        seated = np.concatenate([self.players.ravel(), self.upcoming])
        return np.bincount(seated, minlength=1 + len(self.pools[0].weights))

    def envs_short_of_quota(self) -> int:
        return int(np.count_nonzero(self._arrays["games"][self._envs] < self.quota))

    def unfinished_records(self) -> np.ndarray:
        """Of the games that the quota still waits for: draws, with the returns as they stand."""
        games, agents = self._arrays["games"], len(self._team_of)
        blocks, envs = np.nonzero(self._envs & (games < self.quota))
        seats = (self.first_team + envs + games[blocks, envs]) % len(self.teams)
        returns = self._arrays["returns"][blocks[:, None], agents * envs[:, None] + range(agents)]
        means = (returns[:, team.agents].mean(axis=1) for team in self.teams)
        return np.column_stack([self.upcoming[blocks], seats, np.full_like(seats, DRAWN), *means])

    def _records(self) -> np.ndarray:
        each = zip(self._arrays["records"], self.recorded.tolist(), strict=True)
        return np.concatenate([own[:count] for own, count in each])

    def take_records(self) -> np.ndarray:
        """Of the games against an opponent that have ended since the last call."""
        records, self.recorded[:] = self._records(), 0
        return records

    def in_c(self, blocks: slice) -> bindings.Games:
        arrays = {name: array[blocks] for name, array in self._arrays.items()}
        return bindings.Games(self._team_of.tobytes(), self.first_team, self.quota, arrays)

    def hand_out(self, blocks: slice) -> None:
        for pool, rows in zip(self.pools, self._rows_of, strict=True):
            for name in "players", "open":
                pool.arrays[name][blocks, : len(rows)] = self._arrays[name][blocks, rows]

    def take_back(self, blocks: slice) -> None:
        for pool, rows in zip(self.pools, self._rows_of, strict=True):
            self._arrays["acting"][blocks, rows] = pool.arrays["acting"][blocks, : len(rows)]

    def state(self) -> State:
        memories = [pool.arrays["state"] for pool in self.pools]
        return self._arrays | {"records": self._records(), "memories": memories}

    def restore(self, state: State) -> None:
        """The opponents are already set."""
        for name in self._arrays.keys() - {"records"}:
            self._arrays[name][:] = state[name]
        saved = np.split(state["records"], np.cumsum(self.recorded)[:-1])
        for own, records in zip(self._arrays["records"], saved, strict=True):
            own[: len(records), : records.shape[1]] = records[: len(own)]
        self.recorded.clip(max=self._arrays["records"].shape[1], out=self.recorded)
        for pool, memory in zip(self.pools, state["memories"], strict=True):
            pool.arrays["state"][:] = memory
