"""A three-stage supply chain with lead times and Poisson demand: each orders from the next."""

import numpy as np
from gymnasium.spaces import Box

import puffer

LEVELS, PIPES = (36, 69, 110), (3, 5, 8, 12)  # the expert's; and where each pipeline starts


class Chain(puffer.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (14,)), Box(0, 30, (3,))
    max_steps = 100
    s: np.ndarray = np.zeros(12)  # three stocks, then pipelines of 2, 3 and 4 periods
    t: int

    def reset(self):
        self.s[:], self.t = 10, 0

    def step(self, action):
        s = self.s
        for stage in range(3):
            s[stage] += s[PIPES[stage]]
        first, second = min(round(action[0]), s[1]), min(round(action[1]), s[2])
        s[:3] -= np.array([self.rng.poisson(10), first, second])
        s[3:11] = s[4:12]
        s[4], s[7], s[11] = first, second, round(action[2])
        self.t += 1
        return -(max(s[0], 0) + 0.5 * s[1] + 0.25 * s[2] + 9 * max(-s[0], 0)), False

    def observe(self, obs):
        obs[:12] = self.s
        obs[12:] = np.sin(self.t * 2 * np.pi / 25), np.cos(self.t * 2 * np.pi / 25)

    def expert(self):
        """Each stage orders up to a level, counting all that is at it, below it or on the way."""
        held = [self.s[: i + 1].sum() + self.s[3 : PIPES[i + 1]].sum() for i in range(3)]
        return [np.clip(LEVELS[i] - held[i], 0, 30) for i in range(3)]
