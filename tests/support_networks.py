"""Networks of a user's own."""

from torch import nn


class Plain(nn.Linear):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(obs_shape[0], hidden_size)


class Looking(nn.Embedding):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(16, hidden_size)

    def forward(self, obs):
        return super().forward(obs[:, 0].long())
