"""Finding the episodes that repeat each other, and so tell less than their number suggests."""

import logging
import math

import numpy as np

from puffer.experience.rollout import Rollout

NOTICED_SHARE = 0.5
NAT = 1e6  # units in one
UNLIKELY = 10 * NAT

logger = logging.getLogger("puffer")


class Repeats:
    """An episode is known by a hash of all that its agent saw and was paid. A repeat counts only
    as far as the agent's own draws might have made it another episode."""

    def __init__(self, draws_actions: bool) -> None:
        self._draws_actions, self._weights = draws_actions, np.zeros(0, np.uint64)
        self._earlier = np.zeros((0, 3), np.uint64)  # the episodes of past rounds
        self._begin()

    def end_round(self, quota: int) -> None:
        """The envs are about to be reset."""
        self._earlier = self._episodes(quota)
        self._begin()

    def _begin(self) -> None:
        # For each row, the sums over all its steps so far: of the hashes, of the steps at which it
        # acted, and of their surprise in the draws. They wrap around.
        self._sums = np.zeros((1, 3), np.uint64)
        self._rows: list[np.ndarray] = []  # in which an episode ended
        self._marks: list[np.ndarray] = []  # their sums at that step

    @property
    def are_ruled_out(self) -> bool:
        """Each agent's draws have already made its first episode unlike any other."""
        _, acted, surprise = self._sums.T
        return bool(not self._rows and acted.any() and (surprise[acted > 0] > UNLIKELY).all())

    def observe(self, rollout: Rollout) -> None:
        steps = np.concatenate([self._steps_of(each) for each in rollout.teams])
        sums = self._sums[:, None] + steps.cumsum(axis=1)
        ends = np.concatenate([_by_row(x.terminated | x.truncated) for x in rollout.teams])
        self._sums = sums[:, -1]
        if ends.any():
            self._rows.append(ends.nonzero()[0])
            self._marks.append(sums[ends])

    def _steps_of(self, rollout: Rollout) -> np.ndarray:
        """[rows, horizon, 3]"""
        acted, obs = rollout.active[:, :-1], rollout.obs[:, :-1]
        words = obs.view(f"u{obs.itemsize}")
        if len(self._weights) <= (width := words.shape[-1]):
            self._weights = np.random.default_rng(0).integers(2**64, size=width + 1, dtype="u8") | 1
        hashes = acted * np.einsum("stri,i->str", words, self._weights[1 : width + 1])
        hashes += rollout.rewards.view(np.uint32) * self._weights[0]
        hashes = (hashes ^ hashes >> 32) * self._weights[0]  # or the sums would be linear
        surprise = np.where(acted & self._draws_actions, np.abs(rollout.log_probs), 0)
        columns = hashes, acted, NAT * np.fmin(surprise, 100)
        return np.stack([_by_row(each).astype(np.uint64) for each in columns], axis=-1)

    def _episodes(self, quota: float) -> np.ndarray:
        """[episodes, 3]: each row's first `quota`, ended or not, if its agent acted in them."""
        rows = np.concatenate([*self._rows, np.arange(len(self._sums))])
        order = np.argsort(rows, kind="stable")
        rows, marks = rows[order], np.concatenate([*self._marks, self._sums])[order]
        numbers = np.arange(len(rows)) - np.searchsorted(rows, rows)
        sums = marks - np.roll(marks, 1, axis=0) * (numbers > 0)[:, None]
        return np.concatenate([self._earlier, sums[(numbers < quota) & (sums[:, 1] > 0)]])

    def mean_length(self, quota: float) -> float:
        lengths = self._episodes(quota)[:, 1]
        return float(lengths.mean()) if len(lengths) else math.nan

    def effective_share(self, quota: float) -> float:
        """What the episodes are worth, as a share of their number."""
        hashes, _, surprise = self._episodes(quota).T
        _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
        forced = (counts - 1) * np.exp(surprise[first] / -NAT)
        return 1 - float(forced.sum()) / max(len(hashes), 1)


def _by_row(array: np.ndarray) -> np.ndarray:
    """From [segments, horizon, rows] to [all rows, horizon]."""
    return array.swapaxes(1, 2).reshape(-1, array.shape[1])


def say_if_repeated(effective: int, total: int, noun: str) -> None:
    if effective < NOTICED_SHARE * total:
        logger.warning(
            "the %s %s repeat each other, and tell as much as %s that differ",
            *(f"{total:,}", noun, f"{effective:,}"),
        )
