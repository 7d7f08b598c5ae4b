"""The built-in networks under the two heads, in torch.

A trunk maps scaled observations [rows, *obs_shape] to features [rows, size]. A recurrent one has a
`state_size`, and maps (observations, state) to (features, state).
"""

import math

import torch
from torch import Tensor, nn


class MLP(nn.Module):
    def __init__(self, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.encoder = nn.Linear(math.prod(obs_shape), hidden_size)
        self.layers = nn.ModuleList(
            nn.Linear(hidden_size, hidden_size) for _ in range(num_layers - 1)
        )

    def forward(self, obs: Tensor) -> Tensor:
        features: Tensor = obs.reshape(len(obs), -1)
        for layer in (self.encoder, *self.layers):
            features = layer(features).relu_()
        return features


class MinGRU(nn.Module):
    """A linear encoder, then MinGRU layers (Feng et al., 2024) with highway connections."""

    def __init__(self, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.state_size = num_layers * hidden_size
        self.encoder = nn.Linear(math.prod(obs_shape), hidden_size)
        self.layers = nn.ModuleList(
            nn.Linear(hidden_size, 3 * hidden_size, bias=False) for _ in range(num_layers)
        )

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(obs.reshape(len(obs), -1))
        states = []
        for layer, previous in zip(self.layers, state.chunk(len(self.layers), 1), strict=True):
            candidate, update, highway = layer(features).chunk(3, 1)
            target = torch.where(candidate >= 0, candidate + 0.5, candidate.sigmoid())
            states.append(torch.lerp(previous, target, update.sigmoid()))
            features = torch.lerp(features, states[-1], highway.sigmoid())
        return features, torch.cat(states, 1)


class LSTM(nn.Module):
    """An encoder with GELU, then LSTM layers."""

    def __init__(self, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.state_size = 2 * num_layers * hidden_size
        self.encoder = nn.Linear(math.prod(obs_shape), hidden_size)
        self.layers = nn.ModuleList(
            nn.LSTMCell(hidden_size, hidden_size) for _ in range(num_layers)
        )

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        features = nn.functional.gelu(self.encoder(obs.reshape(len(obs), -1)))
        states = []
        for layer, previous in zip(self.layers, state.chunk(len(self.layers), 1), strict=True):
            features, cell = layer(features, previous.chunk(2, 1))
            states += [features, cell]
        return features, torch.cat(states, 1)


BUILT_IN: dict[str, type[nn.Module]] = {"mlp": MLP, "mingru": MinGRU, "lstm": LSTM}
