"""The episodes of Python envs, as a block of C envs would log them."""

from typing import NamedTuple

import numpy as np

from puffer.config.parameters import INT32_MAX


class Outcome(NamedTuple):
    """Of one step, by the row."""

    acted: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    over: np.ndarray
    scores: np.ndarray  # NaN where the env reported none


class Tally:
    """Of one buffer. Where an env reports scores, a termination without one is a lost life, and
    its game goes on. A truncation always ends the game."""

    def __init__(self, rows: int, reports: bool) -> None:
        self._returns, self._lengths = np.zeros(rows), np.zeros(rows, int)
        # Count, return, length and score; apart for terminations that may yet prove lost lives.
        self._sums, self._doubtful = np.zeros((2, rows, 4))
        self._finished, self._doubts, self._rounds = np.zeros((3, rows), int)
        self._reports, self.quota = reports, INT32_MAX

    def restart(self) -> None:
        self._returns[:] = self._lengths[:] = 0

    def add(self, step: Outcome) -> None:
        self._lengths += step.acted
        self._returns += step.rewards
        if not np.count_nonzero(ended := step.terminated | step.truncated):
            return
        reported = ~np.isnan(step.scores)
        if not self._reports and reported.any():
            self._reports, self._doubtful[:] = True, 0
            self._finished -= self._doubts
        is_sure = reported | step.truncated
        for row in np.flatnonzero(is_sure if self._reports else ended):
            self._end(row, self._sums if is_sure[row] else self._doubtful, step.scores[row])
            self._doubts[row] += not is_sure[row]
        self._rounds += step.over
        step.scores.fill(np.nan)

    def add_steps(self, steps: Outcome) -> None:
        """Takes arrays of [steps, rows]. Up to each ending, they add up to one long step."""
        is_last = (steps.terminated | steps.truncated).any(axis=1)
        is_last[-1] = True
        lasts = np.flatnonzero(is_last)
        firsts = np.append(0, lasts[:-1] + 1)
        acted = np.add.reduceat(steps.acted, firsts, dtype=int)
        rewards = np.add.reduceat(steps.rewards, firsts, dtype=float)
        for step in zip(acted, rewards, *(each[lasts] for each in steps[2:]), strict=True):
            self.add(Outcome(*step))

    def _end(self, row: np.intp, sums: np.ndarray, score: float = np.nan) -> None:
        total = self._returns[row]
        if max(self._finished[row], self._rounds[row]) < self.quota:
            sums[row] += 1, total, self._lengths[row], total if np.isnan(score) else score
        self._finished[row] += 1
        self._returns[row] = self._lengths[row] = 0

    def cut_episodes(self) -> None:
        for row in np.flatnonzero(self._lengths) if self.quota < INT32_MAX else ():
            self._end(row, self._sums)

    def drain(self, first_rows: np.ndarray, logs: np.ndarray) -> None:
        logs[:, :4] = np.add.reduceat(self._sums + self._doubtful, first_rows)
        logs[:, 4] = np.nan  # it has no perf
        self._sums[:] = self._doubtful[:] = 0

    def met_quota(self) -> bool:
        """An agent that sits out whole rounds of its env is not waited for."""
        return bool(np.maximum(self._finished, self._rounds).min() >= self.quota)
