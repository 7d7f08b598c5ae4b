"""Minesweeper on 8 x 8 with 13 mines. The first click is safe and opens a clearing; a mine ends the
game. The score is the number of cells uncovered, of 51."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import puffer

SIDE, CELLS, MINES, COVERED = 8, 64, 13, 9


def touch(cell, other):
    return abs(cell % SIDE - other % SIDE) <= 1 and abs(cell // SIDE - other // SIDE) <= 1


def around(cell):
    row, column = divmod(cell, SIDE)
    for y in range(max(row - 1, 0), min(row + 2, SIDE)):
        for x in range(max(column - 1, 0), min(column + 2, SIDE)):
            yield y * SIDE + x


class Mines(puffer.Env):
    observation_space = Box(0, 1, (SIDE, SIDE, COVERED + 1), np.uint8)  # one-hot
    action_space = Discrete(CELLS)
    max_steps = CELLS
    is_mine: np.ndarray = np.zeros(CELLS, bool)
    face: np.ndarray = np.zeros(CELLS, np.uint8)  # the number that a cell shows, or COVERED
    opened: int

    def reset(self):
        self.is_mine[:], self.face[:], self.opened = False, COVERED, 0

    def lay_mines(self, clicked):
        laid = 0
        while laid < MINES:
            cell = self.rng.integers(CELLS)
            if not (self.is_mine[cell] or touch(cell, clicked)):
                self.is_mine[cell], laid = True, laid + 1

    def step(self, action):
        if self.opened == 0:
            self.lay_mines(action)
        if self.is_mine[action]:
            return 0, True
        before, pending = self.opened, [action]
        while pending:
            cell = pending.pop()
            if self.face[cell] == COVERED:
                self.face[cell] = sum([self.is_mine[other] for other in around(cell)])
                self.opened += 1
                if self.face[cell] == 0:
                    pending.extend(around(cell))
        return self.opened - before, self.opened == CELLS - MINES

    def observe(self, obs):
        for cell in range(CELLS):
            obs[cell // SIDE, cell % SIDE, self.face[cell]] = 1

    def mask(self, allowed):
        allowed[:] = self.face == COVERED

    def expert(self):
        """Reads one number at a time: flags what must be a mine, and opens what must be safe.
        Failing that, it guesses the cell whose worst neighbouring number is the least alarming."""
        if self.opened == 0:
            return 3 * SIDE + 3
        covered, flags, risk = self.face == COVERED, np.zeros(CELLS, np.bool_), np.zeros(CELLS)
        for cell in np.flatnonzero(~covered):
            hidden = [other for other in around(cell) if covered[other]]
            for other in hidden:
                flags[other] |= len(hidden) == self.face[cell]
        unknown = covered & ~flags
        for cell in np.flatnonzero(~covered):
            doubtful = [other for other in around(cell) if unknown[other]]
            missing = self.face[cell] - sum([flags[other] for other in around(cell)])
            if doubtful and missing == 0:
                return doubtful[0]
            for other in doubtful:
                risk[other] = max(risk[other], missing / len(doubtful))
        risk[risk == 0] = (MINES - flags.sum()) / unknown.sum()
        return np.where(unknown, risk, np.inf).argmin()
