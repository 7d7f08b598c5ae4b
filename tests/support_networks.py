"""Networks of a user's own."""

import torch
from torch import nn


class Plain(nn.Linear):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(obs_shape[0], hidden_size)


class Looking(nn.Embedding):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(16, hidden_size)

    def forward(self, obs):
        return super().forward(obs[:, 0].long())


class Awkward(nn.Linear):
    """No CUDA graph can hold it."""

    def __init__(self, obs_shape, hidden_size, num_layers, how):
        super().__init__(obs_shape[0], hidden_size)
        self.how = how

    def forward(self, obs):
        features = super().forward(obs)
        if self.how == "branch" and obs.sum() < -1e9:
            return -features
        if self.how == "mask":
            features[features < 0] *= 0.1
        if self.how == "constant":
            return features * torch.tensor([2.0], device=obs.device)
        return features
