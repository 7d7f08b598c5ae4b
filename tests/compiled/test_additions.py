"""What compiled code has beyond numba, against numpy itself."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from support import record

import puffer

CHANCES = np.array([0.1, 0.0, 0.6, 0.3])


class Draws(puffer.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (34,)), Discrete(2)
    drawn: np.ndarray = np.zeros(34)
    rows: np.ndarray = np.arange(6.0).reshape(3, 2)

    def reset(self):
        pass

    def step(self, action):
        rng, drawn, cards = self.rng, self.drawn, [3, 1, 4, 5]
        drawn[:4] = rng.integers(7), rng.integers(-3, 3), rng.integers(1), rng.integers(2**40) % 999
        drawn[4:6] = rng.integers(2, endpoint=True), rng.integers(2**32) % 999
        drawn[6:9] = rng.integers(0, 5, size=3)
        drawn[9:12] = rng.choice(9), rng.choice((2, 4, 8)), rng.choice(4, p=CHANCES)
        drawn[12:16] = rng.choice(6, 4, replace=False)
        drawn[16:18] = rng.choice(20_000, 500, replace=False)[:2]
        drawn[18:21] = rng.choice(4, size=3, p=CHANCES)
        drawn[21:25] = rng.permutation(4)
        rng.shuffle(cards)
        rng.shuffle(self.rows)
        drawn[25:29], drawn[29:32] = cards, self.rows[:, 1]
        drawn[32:] = np.clip(rng.normal(), -0.5, 0.5), float(action == 1)
        return 0, False

    def observe(self, obs):
        obs[:] = self.drawn


class Shifts(puffer.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (2, 6)), Discrete(4)
    row: np.ndarray = np.arange(6.0)

    def reset(self):
        pass

    def step(self, action):
        if action == 0:
            self.row[1:] = self.row[:-1]
        elif action == 1:
            self.row[:-2] = self.row[2:]
        elif action == 2:
            self.row[:] = self.row[::-1]
        self.row[::5] = self.row[2] + 1, action
        self.row *= -1
        return 0, False

    def observe(self, obs):
        obs[1] = self.row


def test_draws_are_numpys_own():
    assert record(Draws, num_envs=3) == record(Draws, num_envs=3, compiled=False)


def test_an_assignment_may_overlap_its_source():
    assert record(Shifts, num_envs=3) == record(Shifts, num_envs=3, compiled=False)
