"""Rewarding an episode's first visit to a cell, by how few episodes have reached it."""

import math

import numpy as np

from puffer._core import bindings
from puffer.algorithms.exploration.cells import Grid, grids_of
from puffer.algorithms.exploration.signs import SHAPED, count_finds, likeness, rewards_vary
from puffer.experience.rollout import Rollout
from puffer.learning.normalizers import Sum
from puffer.store.state import State

COUNTS = 1 << 18
SIZE = 0.3  # of a step's bonus at weight 1, beside returns of size 1
MEMORY = 0.8  # of the running sums, from one rollout to the next
ENOUGH_FINDS = 0.5  # in an episode, at which the bonus is 0
PATIENCE = 32  # rollouts with that many, before it ends: the first finds may be lost again
LONGEST_EPISODE = 1000  # a longer one counts as several
LAST_SHARE = 0.6  # of the run, by which the bonus has faded if there is anything else to learn


class Explorer:
    """Each rank counts its own visits. It has arrays only from its first bonus to its end."""

    def __init__(self, weight: float | None, blocks: int, pool: bindings.Pool, over_ranks: Sum):
        """A `weight` that is given holds whatever is found."""
        self._given, self._blocks, self._pool, self._over_ranks = weight, blocks, pool, over_ranks
        self.weight = 1.0 if weight is None else weight
        self._grids: list[Grid] = []
        self._counts: np.ndarray = np.zeros(0, np.uint32)
        self._recent: np.ndarray = np.zeros(0, np.uint16)
        self._finds = np.zeros(2)  # and the episodes that they took
        self._squares = np.zeros(2)  # of the centred novelty, and their count
        self._has_varied = False  # the reward
        self._idle = 0  # rollouts in a row with finds enough

    def bonus(self, rollout: Rollout, fraction: float) -> np.ndarray | None:
        """Shaped as the rewards, with a mean of 0: it is no reason to end an episode, or not to."""
        if self._idle >= PATIENCE:
            return None
        acted, left = rollout.active[:, :-1], max(1 - fraction / LAST_SHARE, 0)
        if self._given is None:
            need = self._need_after(rollout, acted)
            self.weight = need * (left if self._has_varied else 1)
        else:
            self.weight = self._given * left
        if self._idle >= PATIENCE:
            self._grids, self._counts, self._recent = [], self._counts[:0], self._recent[:0]
        if not self.weight:
            return None
        novelty = self._novelty(rollout)
        own = np.count_nonzero(acted), novelty.sum(dtype=float), np.square(novelty).sum(dtype=float)
        count, total, squares = self._over_ranks(np.array(own))
        mean = total / max(count, 1)
        self._squares = MEMORY * self._squares + [max(squares - mean * total, 0), count]
        spread = math.sqrt(self._squares[0] / max(self._squares[1], 1))
        novelty -= np.float32(mean) * acted
        novelty *= np.float32(self.weight * SIZE / spread if spread > 1e-6 else 0)
        return novelty

    def _novelty(self, rollout: Rollout) -> np.ndarray:
        if not self._grids:
            self._grids = grids_of(rollout, self._pool, self._over_ranks)
            self._counts = np.zeros(COUNTS, np.uint32)
        shape = self._blocks, rollout.shape.rows, bindings.RECENT_CELLS
        if self._recent.shape != shape:  # a resume may have other blocks
            self._recent = np.zeros(shape, np.uint16)
        cells, novelty = np.zeros(rollout.rewards.shape, np.uint64), np.empty_like(rollout.rewards)
        for grid in self._grids:
            rollout.core.find_cells(self._pool, *grid, cells)
        rollout.core.count_visits(rollout.blocks, cells, self._counts, self._recent, novelty)
        return novelty

    def _need_after(self, rollout: Rollout, acted: np.ndarray) -> float:
        ended = np.count_nonzero(rollout.terminated | rollout.truncated)
        finds, episodes = count_finds(rollout), ended + np.count_nonzero(acted) / LONGEST_EPISODE
        varies = self._has_varied or rewards_vary(rollout)
        is_shaped = not self._finds[1] and likeness(rollout) > SHAPED  # under the first policy
        *found, varies, is_shaped = self._over_ranks(np.array([finds, episodes, varies, is_shaped]))
        self._finds, self._has_varied = MEMORY * self._finds + found, self._has_varied or varies > 0
        need = (
            0 if is_shaped else max(1 - self._finds[0] / max(self._finds[1], 1) / ENOUGH_FINDS, 0)
        )
        self._idle = PATIENCE if is_shaped else 0 if need else self._idle + 1
        return float(need)

    def state(self) -> State:
        return {
            "weight": self.weight,
            "idle": self._idle,
            "grids": [list(grid) for grid in self._grids],
            "counts": self._counts,
            "recent": self._recent,
            "finds": self._finds,
            "squares": self._squares,
            "has_varied": bool(self._has_varied),
        }

    def restore(self, state: State) -> None:
        self._idle = state["idle"] if self._given is None else 0
        self.weight = state["weight"]
        self._grids, self._has_varied = [Grid(*x) for x in state["grids"]], state["has_varied"]
        self._counts, self._recent = state["counts"].copy(), state["recent"].copy()
        self._finds, self._squares = state["finds"], state["squares"]
