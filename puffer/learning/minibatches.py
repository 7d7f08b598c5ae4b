"""Cutting a rollout into shuffled minibatches. Backend.descend says what a piece is."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.experience.rollout import Rollout


def pieces_of(rollout: Rollout) -> np.ndarray:
    """All that hold any agent. Do not write to it."""
    shape = rollout.shape
    steps = 1 if shape.state_size else shape.horizon
    return _pieces(shape.horizon, steps, shape.rows, rollout.used_rows.tobytes())


@functools.lru_cache(maxsize=8)  # teams differ in their rows
def _pieces(horizon: int, steps: int, rows: int, used_rows: bytes) -> np.ndarray:
    first_rows = np.arange(0, rows, bindings.STRIP_ROWS)
    used = first_rows < np.frombuffer(used_rows, np.int32)[:, None, None]
    return np.flatnonzero((np.arange(horizon)[:, None] < steps) & used).astype(np.int32)


class Shuffler:
    """The settings alone give the number of minibatches, so every rank takes as many steps."""

    def __init__(self, config: Config, rank: int, ranks: int) -> None:
        self._settings, self._agents = config.train, config.vec.total_agents
        self._strips = math.ceil(self._agents / ranks / bindings.STRIP_ROWS)
        self._seed, self._rank = config.base.seed, rank

    def minibatches(self, rollout: Rollout, update: int) -> Iterator[np.ndarray]:
        shape = rollout.shape
        most = self._strips * (1 if shape.state_size else shape.horizon)
        wanted = round(self._agents * shape.horizon / self._settings.minibatch_size)
        per_pass = min(max(wanted, 1), most)
        for index in range(max(round(per_pass * self._settings.replay_ratio), 1)):
            part = index % per_pass
            if part == 0:
                pieces = pieces_of(rollout).copy()
                bindings.shuffle(pieces, (self._seed, self._rank, update, index))
            yield pieces[len(pieces) * part // per_pass : len(pieces) * (part + 1) // per_pass]
