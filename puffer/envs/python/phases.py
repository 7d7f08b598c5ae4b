"""Keeping Python envs out of step with each other, by the rule of `steps_to_wait` in block.c."""

import numpy as np

from puffer.envs.vector.rows import Rows

GOLDEN_RATIO = 0x9E3779B9 / 2**32


class Phases:
    """Follows a reader's steps. An env that waits has been reset, and its rows rest."""

    def __init__(self, rows: Rows, resting: np.ndarray, agents: int, first: int, horizon: int):
        """`first` is the number of the reader's first env in its batch."""
        self._rows, self._agents, self._first, self._horizon = rows, agents, first, horizon
        self._resting, self._active = (x.reshape(-1, agents) for x in (resting, rows.active))
        self._began, self._last_length, self._span = np.zeros((3, len(self._active)), int).tolist()
        self._now = 0
        self._waking: dict[int, list[tuple[int, np.ndarray]]] = {}  # envs, and who then acts

    def after_step(self) -> None:
        rows = self._rows
        self._now += 1
        if self._waking:
            rows.rewards[self._resting.ravel()] = 0
            for env, active in self._waking.pop(self._now, ()):
                self._resting[env], self._active[env] = False, active
        ended = rows.over[:: self._agents] if self._agents > 1 else rows.terminated | rows.truncated
        for env in ended.nonzero()[0].tolist():
            wait = self._steps_to_wait(env, self._now - self._began[env])
            self._began[env] = self._now + wait
            if wait:
                waking = self._waking.setdefault(self._now + wait, [])
                waking.append((env, self._active[env].copy()))
                self._resting[env], self._active[env] = True, False

    def _steps_to_wait(self, env: int, length: int) -> int:
        last, self._last_length[env] = self._last_length[env], length
        if length <= self._horizon or length // 2 <= self._span[env]:
            return 0
        if length != last and not self._rows.truncated.reshape(-1, self._agents)[env].any():
            return 0
        self._span[env] = length
        return int((self._first + env) * GOLDEN_RATIO % 1 * length)
