"""An example of a network of your own: --policy.network=puffer.networks:SmallConv"""

import torch
from torch import Tensor, nn

CHANNELS = 16
LARGEST_SIDE = 12  # convolutions halve the picture until it is no larger


class SmallConv(nn.Module):
    """Takes [height, width], or a picture with its channels first or last.

    Any network is built from these three arguments, and maps scaled float observations
    [rows, *obs_shape] to features [rows, any size]. The trainer adds the action and value heads.
    """

    def __init__(self, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int) -> None:
        super().__init__()
        if len(obs_shape) not in (2, 3):
            raise ValueError(f"SmallConv needs a picture, not observations of shape {obs_shape}")
        self.shape = (1, *obs_shape) if len(obs_shape) == 2 else obs_shape
        first, middle, last = self.shape
        self.channels_last = middle != last and (first == middle or last < first)
        picture = self._pictures(torch.zeros(1, *obs_shape))
        self.layers = nn.Sequential()
        while len(self.layers) < num_layers or max(picture.shape[2:]) > LARGEST_SIDE:
            stride = 2 if max(picture.shape[2:]) > LARGEST_SIDE else 1
            self.layers.append(
                nn.Sequential(nn.Conv2d(picture.shape[1], CHANNELS, 3, stride, 1), nn.ReLU())
            )
            picture = self.layers[-1](picture)
        self.layers.extend([nn.Flatten(), nn.Linear(picture.numel(), hidden_size), nn.ReLU()])

    def _pictures(self, obs: Tensor) -> Tensor:
        pictures = obs.reshape(len(obs), *self.shape)
        return pictures.permute(0, 3, 1, 2) if self.channels_last else pictures

    def forward(self, obs: Tensor) -> Tensor:
        features: Tensor = self.layers(self._pictures(obs))
        return features
