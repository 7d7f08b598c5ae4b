"""The episodes of Python envs, as a block of C envs would log them."""

import numpy as np

from puffer.vector.parameters import INT32_MAX
from puffer.vector.python.readers.base import Exchange


class Tally:
    """Of one buffer. Once an env has reported a score, only its reports end an episode, so that a
    lost life does not count as a game."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, rows = exchange, len(exchange.over)
        self._returns, self._lengths = np.zeros(rows), np.zeros(rows, int)
        self._sums = np.zeros((rows, 4))  # count, return, length and score
        self._finished, self._rounds = np.zeros(rows, int), np.zeros(rows, int)
        self._reports = False
        self.quota = INT32_MAX

    def restart(self) -> None:
        self._returns[:] = self._lengths[:] = 0
        self._exchange.scores[:] = np.nan

    def before_step(self) -> None:
        self._lengths += self._exchange.rows.active

    def after_step(self) -> None:
        rows, _, scores, over = self._exchange
        self._returns += rows.rewards
        if not np.count_nonzero(ended := rows.terminated | rows.truncated):
            return
        reported = ~np.isnan(scores)
        if not self._reports and reported.any():
            self._reports, self._sums[:], self._finished[:] = True, 0, 0
        for row in np.flatnonzero(reported if self._reports else ended):
            total = self._returns[row]
            if max(self._finished[row], self._rounds[row]) < self.quota:
                score = scores[row] if reported[row] else total
                self._sums[row] += 1, total, self._lengths[row], score
            self._finished[row] += 1
            self._returns[row], self._lengths[row], scores[row] = 0, 0, np.nan
        self._rounds += over

    def drain(self, first_rows: np.ndarray, logs: np.ndarray) -> None:
        logs[:, :4], logs[:, 4] = np.add.reduceat(self._sums, first_rows), np.nan  # it has no perf
        self._sums[:] = 0

    def met_quota(self) -> bool:
        """An agent that sits out whole rounds of its env is not waited for."""
        return bool(np.maximum(self._finished, self._rounds).min() >= self.quota)
