"""From the records of games to wins, draws and losses."""

from collections.abc import Callable, Sequence

import numpy as np

from puffer.envs.vector.roles import Team, are_alike
from puffer.envs.vector.rows import NO_SUCH_TEAM, NO_VERDICT, WINNER_RULE, WON_BY
from puffer.errors import BadInput

OPPONENT, SEAT, VERDICT, RETURNS = range(4)  # a record's columns, as in seating.h
LEAST_GAMES = 16  # that show a seat to be better paid
MARGIN_DIGITS = 5


class Referee:
    """An env's own verdict holds. Without one, the higher return wins; but between unequal sides,
    each player's returns are compared with the other's in the same seat.

    Sides are unequal if they differ in size or in spaces, or if one nearly always earns the most.
    Returns that always differ by the same margin are verdicts, and so fair to any sides.
    """

    def __init__(self, teams: Sequence[Team]) -> None:
        sizes = {len(team.agents) for team in teams}
        self._are_unlike = len(sizes) > 1 or not are_alike([team.role for team in teams])
        # The games in which each seat earned the most; and last, the batches with unlike margins.
        self.evidence = np.zeros(len(teams) + 1)

    def observe(
        self, records: np.ndarray, over_ranks: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> None:
        verdicts = records[:, VERDICT]
        if NO_SUCH_TEAM in verdicts:
            raise BadInput(f"the env's winner named a team that it does not have: {WINNER_RULE}")
        found, unjudged = np.zeros_like(self.evidence), verdicts == NO_VERDICT
        if unjudged.any():
            returns = records[:, RETURNS:].T.copy()
            most = returns.max(axis=0)
            margins = most - returns.min(axis=0)
            unled = decided = unjudged & (margins > 0)
            for seat, own in enumerate(returns):  # of those that share the lead, the first has it
                leads = unled & (own == most)
                found[seat], unled = np.count_nonzero(leads), unled ^ leads
            margins = margins.compress(decided)
            found[-1] = len(margins) and np.ptp(margins) > margins.max() / 10**MARGIN_DIGITS
        self.evidence = self.evidence + over_ranks(found)

    @property
    def goes_by_seat(self) -> bool:
        leads, is_graded = self.evidence[:-1], self.evidence[-1]
        most = (1 + 1 / len(leads)) / 2 * leads.sum()  # halfway from a fair share to all
        is_lopsided = leads.sum() >= LEAST_GAMES and leads.max() > most
        return bool(is_graded and (self._are_unlike or is_lopsided))

    def results(self, records: np.ndarray, players: int) -> np.ndarray:
        """[players, seats, 3]: the learner's wins, draws and losses against each, in each seat.

        With more than two teams, each of the others counts for a part of a game.
        """
        seats, count = len(self.evidence) - 1, len(records)
        opponent, seat, verdict = (records[:, x].astype(int) for x in (OPPONENT, SEAT, VERDICT))
        is_judged, cells = verdict != NO_VERDICT, opponent * seats + seat
        merits = np.array(
            [
                np.where(is_judged, verdict == WON_BY + x, records[:, RETURNS + x])
                for x in range(seats)
            ]
        )
        own = merits.take(seat * count + np.arange(count))
        is_tallied = is_judged if self.goes_by_seat else np.ones(count, bool)
        # The learner draws with itself, which counts for nothing.
        outcomes = 3 * cells + 1 + (own < merits) - (own > merits)
        counted = outcomes.compress(is_tallied, axis=1).ravel()
        tally = np.bincount(counted, minlength=3 * players * seats).reshape(-1, 3)
        tally[:, 1] -= tally.sum(axis=1) // seats
        results = tally / (seats - 1)
        for cell in set(cells[~is_tallied].tolist()):
            player, where = divmod(cell, seats)
            met = ~is_judged & (opponent == player)
            ours, theirs = own[met & (seat == where)], merits[where, met & (seat != where)]
            results[cell] += _compared(ours, theirs).sum(axis=1)
        return results.reshape(players, seats, 3)


def _compared(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[3, ours]: the shares of theirs that each is above, level with and below; or 0s."""
    ranked = np.sort(theirs)
    below, level = (np.searchsorted(ranked, ours, side) for side in ("left", "right"))
    return np.array([below, level - below, len(ranked) - level]) / max(len(ranked), 1)


def points_of(results: np.ndarray) -> np.ndarray:
    """From wins, draws and losses on the last axis. A draw is half a win."""
    return np.asarray(results[..., 0] + results[..., 1] / 2)
