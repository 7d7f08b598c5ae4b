"""Change anything, then run `puffer check` again."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import puffer

DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
COLORS = np.array([(34, 41, 54), (232, 97, 90), (242, 207, 91)], np.uint8)


class Row(puffer.Env):
    """Two players take turns to fill a cell. The first to have enough in a row wins."""

    # A field with a default is a parameter: a key under [env], and a flag such as --env.size=7.
    size: int = puffer.param(5, 3, 15, "cells along a side")
    needed: int = puffer.param(4, 3, 5, "stones in a row that win")

    # A field without one is part of each env's state.
    board: np.ndarray  # 0 where it is empty, and otherwise 1 more than the player's number
    mover: int
    has_won: bool  # the mover

    agents, frame_rate = 2, 2
    hides_nothing = True  # so a search may look ahead: try --simulations=1000

    def setup(self) -> None:
        """Plain Python, as `render` is. The other methods are compiled."""
        self.observation_space = Box(0, 1, (2, self.size, self.size))
        self.action_space = Discrete(self.size**2)
        self.max_steps = 4 * self.size**2  # only masked actions make a game this long
        self.board = np.zeros((self.size, self.size), np.int64)

    def reset(self) -> None:
        self.board[:] = 0
        self.mover, self.has_won = 0, False

    def would_win(self, player: int, cell: int) -> bool:
        for dy, dx in DIRECTIONS:
            count = 1
            for sign in -1, 1:
                y, x = cell // self.size + sign * dy, cell % self.size + sign * dx
                while 0 <= y < self.size and 0 <= x < self.size and self.board[y, x] == player + 1:
                    count, y, x = count + 1, y + sign * dy, x + sign * dx
            if count >= self.needed:
                return True
        return False

    def step(self, actions: np.ndarray, rewards: np.ndarray) -> bool:
        """Fills in each agent's reward, and gives whether the game is over."""
        cell = actions[self.mover]
        if self.board.flat[cell]:
            return False  # a masked action must change nothing
        self.board.flat[cell] = self.mover + 1
        self.has_won = self.would_win(self.mover, cell)
        if self.has_won:
            rewards[self.mover], rewards[1 - self.mover] = 1, -1
            return True
        self.mover = 1 - self.mover
        return bool(self.board.all())

    def is_active(self, agent: int) -> bool:
        return agent == self.mover

    def observe(self, obs: np.ndarray, agent: int) -> None:
        """Each sees its own stones first, so that one policy can play either side."""
        for y in range(self.size):
            for x in range(self.size):
                if self.board[y, x]:
                    obs[int(self.board[y, x] != agent + 1), y, x] = 1

    def mask(self, allowed: np.ndarray) -> None:
        for cell in range(self.size**2):
            allowed[cell] = self.board.flat[cell] == 0

    def winner(self) -> int:
        return self.mover if self.has_won else -1

    def expert(self, agent: int) -> int:
        """`puffer match RUN expert` plays against this. It wins if it can, and else it blocks."""
        best, most = 0, -1.0
        for cell in range(self.size**2):
            if self.board.flat[cell] == 0:
                worth = 4 * self.would_win(agent, cell) + 2 * self.would_win(1 - agent, cell)
                drawn = worth + self.rng.random()
                if drawn > most:
                    best, most = cell, drawn
        return best

    def render(self) -> np.ndarray:
        return np.repeat(np.repeat(COLORS[self.board], 48, axis=0), 48, axis=1)
