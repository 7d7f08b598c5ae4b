"""Change anything, then run `puffer check` again."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import puffer

MOVES = ((0, -1), (0, 1), (-1, 0), (1, 0))  # up, down, left and right


class Maze(puffer.Env):
    """Walk around the pillars to the goal."""

    # A field with a default is a parameter: a key under [env], and a flag such as --env.size=15.
    size: int = puffer.param(9, 2, 31, "cells along a side")
    pillars: float = puffer.param(0.7, 0, 1, "the chance of a pillar at each odd row and column")

    # A field without one is part of each env's state.
    agent: tuple[int, int]
    goal: tuple[int, int]
    is_pillar: np.ndarray

    hides_nothing = True  # a bot may know the whole maze, so --simulations=100 can search

    def setup(self) -> None:
        """Plain Python, as `render` is. The other methods are compiled."""
        self.observation_space = Box(-np.inf, np.inf, (6,))
        self.action_space = Discrete(len(MOVES))
        self.max_steps, self.frame_rate = 4 * self.size, 10
        self.is_pillar = np.zeros((self.size, self.size), bool)

    def moved(self, move: int) -> tuple[int, int]:
        return self.agent[0] + MOVES[move][0], self.agent[1] + MOVES[move][1]

    def is_free(self, cell: tuple[int, int]) -> bool:
        x, y = cell
        return 0 <= x < self.size and 0 <= y < self.size and not self.is_pillar[y, x]

    def random_free_cell(self) -> tuple[int, int]:
        """All chance must come from self.rng: that is what makes runs repeat, and resume."""
        while True:
            cell = int(self.rng.integers(self.size)), int(self.rng.integers(self.size))
            if self.is_free(cell):
                return cell

    def reset(self) -> None:
        for y in range(1, self.size, 2):
            for x in range(1, self.size, 2):
                self.is_pillar[y, x] = self.rng.random() < self.pillars
        self.agent = self.goal = self.random_free_cell()
        while self.agent == self.goal:
            self.agent = self.random_free_cell()

    def step(self, action: int) -> tuple[float, bool]:
        """Gives the reward, and whether the game is over. The runtime applies the time limit."""
        if self.is_free(self.moved(action)):
            self.agent = self.moved(action)
        has_arrived = self.agent == self.goal
        return float(has_arrived), has_arrived

    def observe(self, obs: np.ndarray) -> None:
        """`obs` arrives as zeros."""
        obs[:2] = (self.goal[0] - self.agent[0]) / 4, (self.goal[1] - self.agent[1]) / 4
        for move in range(len(MOVES)):
            obs[2 + move] = self.is_free(self.moved(move))

    def expert(self) -> int:
        """A script to beat. `puffer eval expert` scores it, and --train.imitate=expert learns from
        it. This one takes the free cell that is nearest to the goal."""
        least, best = np.inf, 0
        for move in range(len(MOVES)):
            x, y = self.moved(move)
            cost = np.hypot(self.goal[0] - x, self.goal[1] - y) + self.rng.uniform(0, 0.01)
            if self.is_free((x, y)) and cost < least:
                least, best = cost, move
        return best

    def render(self) -> np.ndarray:
        cells = np.where(self.is_pillar[..., None], (86, 97, 118), (34, 41, 54)).astype(np.uint8)
        cells[self.goal[::-1]] = 98, 194, 135
        cells[self.agent[::-1]] = 238, 241, 246
        return cells.repeat(36, axis=0).repeat(36, axis=1)
