"""Self-play's pool of earlier versions: who joins it, who is played, and how they are rated."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from puffer.config.schema import Config
from puffer.learning.backend import Peers
from puffer.policy.weights import Weights
from puffer.report.log import Log
from puffer.selfplay.ratings import Record, expected_score, likeliest_rating
from puffer.selfplay.seating import DRAWS, LEARNER, LOSSES, WINS, Seating, random_player
from puffer.store.state import State

RANDOM = 1  # the player that is rated 0, and never leaves
SNAPSHOTS = 32  # in a run, by default
# The learner changes, so its results fade: by half in this part of a snapshot interval, though
# never to fewer games than these.
HALF_LIFE, LEAST_GAMES = 1 / 8, 200
PRIOR_GAMES = 4  # the weight of the ratings, in judging how one opponent fares
LEAST_WEIGHT = 0.002  # so that the beaten are still met now and then


@dataclass
class Member:
    player: int
    rating: float  # the learner's, when it was frozen
    points: float = 0  # the learner's recent ones against it
    games: float = 0


class League:
    """Every rank has the same, and calls it together."""

    def __init__(self, config: Config, seating: Seating, ranks: Peers) -> None:
        self._settings, self._seed = config.selfplay, config.base.seed
        self._seating, self._ranks = seating, ranks
        self._interval = (
            self._settings.snapshot_interval or config.train.total_timesteps / SNAPSHOTS
        )
        self.members = [Member(RANDOM, 0)]  # the oldest first
        self.rating, self._steps = 0.0, 0

    def begin(self, weights: Weights, steps: int, epoch: int, saved: State | None) -> None:
        """Before the envs start, or are restored."""
        opponents, self._steps = [random_player(weights)], steps
        if saved:
            opponents, self.rating = saved["opponents"], saved["rating"]
            self.members = [Member(**each) for each in saved["members"]]
        for player, each in enumerate(opponents, 1):
            self._seating.set_opponent(player, each)
        self._choose_opponents(epoch)
        self._seating.seat_first_games()

    def after_epoch(self, weights: Weights, steps: int, epoch: int) -> None:
        """With collecting at rest."""
        before, self._steps = self._steps, steps
        self._rate(self._ranks.sum(self._seating.take_results()), self._steps - before)
        if self._steps // self._interval > before // self._interval:
            self._admit(weights)
        self._choose_opponents(epoch)

    def _rate(self, results: np.ndarray, steps: int) -> None:
        games = sum(member.games for member in self.members)
        kept = max(
            0.5 ** (steps / (HALF_LIFE * self._interval)), LEAST_GAMES / max(games, LEAST_GAMES)
        )
        for member in self.members:
            wins, draws, losses = results[member.player, [WINS, DRAWS, LOSSES]].tolist()
            member.points = kept * member.points + wins + draws / 2
            member.games = kept * member.games + wins + draws + losses
        # One imagined draw with the newest keeps a clean sweep's rating finite.
        records = [Record(self.members[-1].rating, 0.5, 1)]
        records += [Record(each.rating, each.points, each.games) for each in self.members]
        self.rating = likeliest_rating(records, self.rating)

    def _threat(self, member: Member) -> float:
        """Its score against the learner. Results outweigh ratings, since games may be cyclic."""
        prior = PRIOR_GAMES * expected_score(self.rating - member.rating)
        return 1 - (member.points + prior) / (member.games + PRIOR_GAMES)

    def _admit(self, weights: Weights) -> None:
        """The weakest makes room. It finishes its games, and only then is its number free."""
        while len(self.members) > self._settings.pool_size:
            self.members.remove(min(self.members[1:], key=self._threat))
        taken = np.append(self._ranks.sum(self._seating.in_play().astype(float)), 0)
        taken[[LEARNER, *(member.player for member in self.members)]] = 1
        player = int(np.argmin(taken))
        self._seating.set_opponent(player, weights)
        self.members.append(Member(player, self.rating))

    def _choose_opponents(self, epoch: int) -> None:
        """A block keeps its opponent until all its envs have met it, and so has two at most."""
        rng = np.random.default_rng([self._seed, self._ranks.rank, epoch, 1])
        weights = np.array([self._threat(member) ** 2 + LEAST_WEIGHT for member in self.members])
        players = np.array([*(member.player for member in self.members), LEARNER])
        bounds = self._settings.pool_share * np.cumsum(weights) / weights.sum()
        settled = np.flatnonzero(self._seating.settled_blocks())
        # Evenly spaced draws keep the shares steady where there are few blocks.
        draws = (rng.permutation(len(settled)) + rng.random()) / max(len(settled), 1)
        self._seating.upcoming[settled] = players[np.searchsorted(bounds, draws, "right")]

    def log(self) -> Log:
        log: Log = {"selfplay/pool_size": len(self.members) - 1}
        if games := sum(member.games for member in self.members):
            points = sum(member.points for member in self.members)
            log |= {"selfplay/elo": self.rating, "selfplay/win_rate": points / games}
        return log

    def state(self) -> State:
        return {
            "rating": self.rating,
            "members": [dataclasses.asdict(member) for member in self.members],
            "opponents": [dict(each) for each in self._seating.opponents],
        }
