"""Self-play's pool of earlier versions: who joins it, who is played, and how they are rated."""

import bisect
import dataclasses
import itertools
import random
from dataclasses import dataclass

import numpy as np

from puffer.config.schema import Config
from puffer.policy.weights import Weights
from puffer.ranks import Ranks
from puffer.report.log import Log
from puffer.selfplay.ratings import Pairing, Record, fitted_ratings, likeliest_rating
from puffer.selfplay.referee import Referee, points_of
from puffer.selfplay.seating import LEARNER, Seating, random_player
from puffer.store.state import State

RANDOM, EXPERT = 0, -1  # among the versions, which count from 1. Random play is rated 0
SNAPSHOTS = 32  # in a run, by default
# The learner changes, so its results fade: by half in this part of a snapshot interval, though
# never to fewer games than these.
HALF_LIFE, LEAST_GAMES = 1 / 8, 400
JUDGED_AT_ONCE = 32  # games, so that a player's seats can be compared
PAIR_GAMES = 64  # no pair counts for more, so those that meet most do not outweigh the rest
RATED_VERSIONS = 64  # that have left the pool; the games of earlier ones are forgotten
EVEN_SHARE = 0.4  # of the pool's games go evenly to all, and the rest to those that still win
PRIOR_GAMES = 2


@dataclass
class Member:
    player: int  # its number in the seating
    version: int
    points: float = 0  # the learner's recent ones against it
    games: float = 0

    @property
    def threat(self) -> float:
        """Its score against the learner."""
        return 1 - (self.points + PRIOR_GAMES / 2) / (self.games + PRIOR_GAMES)


class League:
    """Every rank has the same, and calls it together. Ratings change nothing that is played."""

    def __init__(self, config: Config, seating: Seating, ranks: Ranks) -> None:
        self._settings, self._seed = config.selfplay, config.base.seed
        self._seating, self._ranks, self._referee = seating, ranks, Referee(seating.teams)
        self.budget = config.train.total_timesteps
        self.members = [Member(1, RANDOM)]  # the oldest first; random play never leaves
        self._pairings: list[Pairing] = []
        self.ratings = {RANDOM: 0.0}  # by version
        self.rating, self._steps, self._judged_at = 0.0, 0, 0

    @property
    def _interval(self) -> float:
        return self._settings.snapshot_interval or self.budget / SNAPSHOTS

    def begin(self, weights: Weights, steps: int, epoch: int, saved: State | None) -> None:
        """Before the envs start, or are restored."""
        opponents, self._steps, self._judged_at = [random_player(weights)], steps, steps
        if saved:
            opponents, self.rating, self._judged_at = (
                saved[x] for x in ("opponents", "rating", "judged_at")
            )
            self.members = [Member(**each) for each in saved["members"]]
            self._pairings = [Pairing(*each) for each in saved["pairings"]]
            self._referee.evidence += saved["evidence"]
            self._fit()
        for player, each in enumerate(opponents, 1):
            self._seating.set_opponent(player, each)
        self._choose_opponents(epoch)
        self._seating.seat_first_games()

    def after_epoch(self, weights: Weights, steps: int, epoch: int) -> None:
        """With collecting at rest."""
        before, self._steps, recorded = self._steps, steps, self._seating.recorded.tolist()
        admits = steps // self._interval > before // self._interval
        is_filling = max(recorded) >= self._seating.rollout_games
        games, is_filling = self._ranks.add([sum(recorded), is_filling])
        if admits or is_filling or games >= JUDGED_AT_ONCE:
            self._judge(self._seating.take_records())
        if admits:
            self._admit(weights)
        self._choose_opponents(epoch)

    def _judge(self, records: np.ndarray) -> None:
        self._referee.observe(records, self._ranks.sum)
        players = len(self._seating.pools[0].weights) + 1
        results = self._ranks.sum(self._referee.results(records, players).sum(axis=1))
        points, games = points_of(results).tolist(), results.sum(axis=1).tolist()
        faded = 0.5 ** ((self._steps - self._judged_at) / (HALF_LIFE * self._interval))
        kept = max(faded, LEAST_GAMES / max(sum(x.games for x in self.members), LEAST_GAMES))
        for member in self.members:
            member.points = kept * member.points + points[member.player]
            member.games = kept * member.games + games[member.player]
        met = (Record(self.ratings[x.opponent], x.points, x.games) for x in self._recent_pairings())
        self.rating, self._judged_at = likeliest_rating(met, self.rating), self._steps

    def _recent_pairings(self) -> list[Pairing]:
        """The learner's, as the next version. An imagined draw keeps its rating finite."""
        newest = self.members[-1].version
        pairings = [Pairing(newest + 1, newest, 0.5, 1)]
        for member in (each for each in self.members if each.games):
            share = min(PAIR_GAMES / member.games, 1)
            pairings.append(
                Pairing(newest + 1, member.version, share * member.points, share * member.games)
            )
        return pairings

    def _admit(self, weights: Weights) -> None:
        """One that leaves finishes its games, and only then is its number free."""
        version = self.members[-1].version + 1
        self._pairings += self._recent_pairings()
        while len(self.members) > self._settings.pool_size:  # they stay spread over the run
            versions = np.array([*(member.version for member in self.members), version])
            del self.members[1 + int(np.argmin(versions[2:] - versions[:-2]))]
        taken = np.append(self._ranks.sum(self._seating.in_play().astype(float)), 0)
        taken[[LEARNER, *(member.player for member in self.members)]] = 1
        self.members.append(Member(int(np.argmin(taken)), version))
        self._seating.set_opponent(self.members[-1].player, weights)
        self._fit()
        self.rating = self.ratings[version]

    def _fit(self) -> None:
        kept = {member.version for member in self.members} | {EXPERT}
        departed = sorted({each.player for each in self._pairings} - kept)
        gone = set(departed[:-RATED_VERSIONS])
        self._pairings = [x for x in self._pairings if not gone & {x.player, x.opponent}]
        players = kept.union(departed) - gone - {RANDOM, *(() if self.has_expert else [EXPERT])}
        # These faint draws only tie in a player whose own games were forgotten, or all won.
        ties = [Pairing(player, RANDOM, 5e-7, 1e-6) for player in sorted(players)]
        self.ratings = (
            fitted_ratings([*self._pairings, *ties], RANDOM) if players else {RANDOM: 0.0}
        )

    @property
    def has_expert(self) -> bool:
        return any(each.opponent == EXPERT for each in self._pairings)

    def add_expert_games(self, version: int, score: float, games: int) -> None:
        """`score` is that version's, which is in the pool."""
        games = min(games, PAIR_GAMES)
        draw = [] if self.has_expert else [Pairing(version, EXPERT, 0.5, 1)]
        self._pairings += [*draw, Pairing(version, EXPERT, score * games, games)]
        self._fit()

    def weights_of(self, member: Member) -> Weights:
        return self._seating.opponents[member.player - 1]

    def _choose_opponents(self, epoch: int) -> None:
        """A block keeps its opponent until all its envs have met it, and so has two at most."""
        if not (settled := self._seating.settled_blocks()):
            return
        threats = [member.threat**2 for member in self.members]
        weight, even = (1 - EVEN_SHARE) / sum(threats), EVEN_SHARE / len(threats)
        shares = (self._settings.pool_share * (weight * each + even) for each in threats)
        bounds = list(itertools.accumulate(shares))
        players = [*(member.player for member in self.members), LEARNER]
        rng = random.Random(f"{self._seed} {self._ranks.rank} {epoch}")
        rng.shuffle(settled)
        # Evenly spaced draws keep the shares steady where there are few blocks.
        offset, upcoming = rng.random(), self._seating.upcoming
        for place, block in enumerate(settled):
            upcoming[block] = players[bisect.bisect(bounds, (place + offset) / len(settled))]

    def log(self) -> Log:
        log: Log = {"selfplay/pool_size": len(self.members) - 1}
        if games := sum(member.games for member in self.members):
            points = sum(member.points for member in self.members)
            log |= {"selfplay/elo": self.rating, "selfplay/win_rate": points / games}
        return log | (
            {"selfplay/expert_elo": self.ratings[EXPERT]} if EXPERT in self.ratings else {}
        )

    def state(self) -> State:
        return {
            "rating": self.rating,
            "judged_at": self._judged_at,
            "members": [dataclasses.asdict(member) for member in self.members],
            "pairings": self._pairings,
            "evidence": self._referee.evidence,
            "opponents": [dict(each) for each in self._seating.opponents],
        }
