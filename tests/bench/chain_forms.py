"""field/python/chain.py, as a Gymnasium env and as a vector env in numpy."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SPACES = Box(-np.inf, np.inf, (14,)), Box(0, 30, (3,))


class Plain(gymnasium.Env):
    observation_space, action_space = SPACES

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s, self.t = [10.0] * 12, 0
        return self.seen(), {}

    def seen(self):
        angle = self.t * 2 * np.pi / 25
        return np.array([*self.s, np.sin(angle), np.cos(angle)], np.float32)

    def step(self, action):
        s, orders = self.s, action.round().tolist()
        s[:3] = s[0] + s[3], s[1] + s[5], s[2] + s[8]
        first, second = min(orders[0], s[1]), min(orders[1], s[2])
        s[:3] = s[0] - self.np_random.poisson(10), s[1] - first, s[2] - second
        s[3:11] = s[4:12]
        s[4], s[7], s[11] = first, second, orders[2]
        self.t += 1
        cost = max(s[0], 0) + 0.5 * s[1] + 0.25 * s[2] + 9 * max(-s[0], 0)
        return self.seen(), -cost, False, self.t == 100, {}


class Vector(gymnasium.vector.VectorEnv):
    single_observation_space, single_action_space = SPACES

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
        self.s, self.t = np.zeros((num_envs, 12)), np.zeros(num_envs, int)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", slice(None))
        self.s[chosen], self.t[chosen] = 10, 0
        return self.seen(), {}

    def seen(self):
        angle = self.t * 2 * np.pi / 25
        return np.column_stack([self.s, np.sin(angle), np.cos(angle)]).astype(np.float32)

    def step(self, actions):
        s, orders = self.s, actions.round()
        s[:, :3] += s[:, [3, 5, 8]]
        orders[:, :2] = np.minimum(orders[:, :2], s[:, 1:3])
        s[:, 0] -= self.np_random.poisson(10, self.num_envs)
        s[:, 1:3] -= orders[:, :2]
        s[:, 3:11] = s[:, 4:12]
        s[:, [4, 7, 11]] = orders
        self.t += 1
        cost = np.maximum(s[:, 0], -9 * s[:, 0]) + 0.5 * s[:, 1] + 0.25 * s[:, 2]
        return self.seen(), -cost, np.zeros(self.num_envs, bool), self.t == 100, {}
