"""Cutting a rollout into shuffled minibatches. Backend.descend says what a piece is."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.experience.rollout import Rollout

# With its code out of the cache, making a random stream takes five times as long as in a series.
STREAMS_AHEAD = 16


def pieces_of(rollout: Rollout) -> np.ndarray:
    """All that hold any agent. Do not write to it."""
    shape = rollout.shape
    steps = 1 if shape.state_size else shape.horizon
    return _pieces(shape.horizon, steps, shape.rows, rollout.used_rows.tobytes())


@functools.lru_cache(maxsize=1)
def _pieces(horizon: int, steps: int, rows: int, used_rows: bytes) -> np.ndarray:
    first_rows = np.arange(0, rows, bindings.STRIP_ROWS)
    used = first_rows < np.frombuffer(used_rows, np.int32)[:, None, None]
    return np.flatnonzero((np.arange(horizon)[:, None] < steps) & used).astype(np.int32)


class Shuffler:
    """The settings alone give the number of minibatches, so every rank takes as many steps."""

    def __init__(self, config: Config, rank: int, ranks: int) -> None:
        self._settings, self._agents = config.train, config.vec.total_agents
        self._strips = math.ceil(self._agents / ranks / bindings.STRIP_ROWS)
        self._seeds = [config.base.seed, rank]
        self._streams: dict[int, np.random.Generator] = {}  # by the update

    def minibatches(self, rollout: Rollout, update: int) -> Iterator[np.ndarray]:
        shape = rollout.shape
        most = self._strips * (1 if shape.state_size else shape.horizon)
        wanted = round(self._agents * shape.horizon / self._settings.minibatch_size)
        per_pass = min(max(wanted, 1), most)
        rng, pieces = self._stream(update), pieces_of(rollout)
        for index in range(max(round(per_pass * self._settings.replay_ratio), 1)):
            part = index % per_pass
            if part == 0:
                pieces = rng.permutation(pieces)
            yield pieces[len(pieces) * part // per_pass : len(pieces) * (part + 1) // per_pass]

    def _stream(self, update: int) -> np.random.Generator:
        if update not in self._streams:
            upcoming = range(update, update + STREAMS_AHEAD)
            self._streams = {n: np.random.default_rng([*self._seeds, n]) for n in upcoming}
        return self._streams.pop(update)
