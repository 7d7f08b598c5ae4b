"""The episodes of Python envs, as a block of C envs would log them."""

import numpy as np

from puffer.config.parameters import INT32_MAX
from puffer.envs.python.readers.base import Exchange


class Tally:
    """Of one buffer. Where an env reports scores, a termination without one is a lost life, and
    its game goes on. A truncation always ends the game."""

    def __init__(self, exchange: Exchange, reports: bool) -> None:
        self._exchange, rows = exchange, len(exchange.scores)
        self._returns, self._lengths = np.zeros(rows), np.zeros(rows, int)
        # Count, return, length and score; apart for terminations that may yet prove lost lives.
        self._sums, self._doubtful = np.zeros((2, rows, 4))
        self._finished, self._doubts, self._rounds = np.zeros((3, rows), int)
        self._reports, self.quota = reports, INT32_MAX

    def restart(self) -> None:
        self._returns[:] = self._lengths[:] = 0
        self._exchange.scores[:] = np.nan

    def before_step(self) -> None:
        self._lengths += self._exchange.rows.active

    def after_step(self) -> None:
        rows, _, scores, _ = self._exchange
        self._returns += rows.rewards
        if not np.count_nonzero(ended := rows.terminated | rows.truncated):
            return
        reported = ~np.isnan(scores)
        if not self._reports and reported.any():
            self._reports, self._doubtful[:] = True, 0
            self._finished -= self._doubts
        is_sure = reported | rows.truncated
        for row in np.flatnonzero(is_sure if self._reports else ended):
            self._end(row, self._sums if is_sure[row] else self._doubtful)
            self._doubts[row] += not is_sure[row]
        self._rounds += rows.over

    def _end(self, row: np.intp, sums: np.ndarray) -> None:
        total, scores = self._returns[row], self._exchange.scores
        if max(self._finished[row], self._rounds[row]) < self.quota:
            sums[row] += (
                1,
                total,
                self._lengths[row],
                total if np.isnan(scores[row]) else scores[row],
            )
        self._finished[row] += 1
        self._returns[row], self._lengths[row], scores[row] = 0, 0, np.nan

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
