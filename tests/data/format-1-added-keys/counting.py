"""The env and the network of the run `own_network`: whole numbers, and no embedding."""

import gymnasium
import numpy as np
import torch


class Counting(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (2,), np.int64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(10, size=2)
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown.argmax()), True, False, {}


class Plain(torch.nn.Sequential):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(torch.nn.Linear(obs_shape[0], hidden_size), torch.nn.Tanh())
