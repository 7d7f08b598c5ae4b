"""A tower's layers, up to its output layer, in torch.

A trunk maps observations [rows, *obs_shape] to features [rows, size]. A recurrent one has a
`state_size`, and maps (observations, state) to (features, state).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from puffer.policy.architecture import Architecture
from puffer.policy.layers import Layer, Tower
from puffer.policy.recurrent import LSTMCell, MinGRUCell, Timeline

MODULES: dict[str, Callable[[Layer], nn.Module]] = {
    "linear": lambda layer: nn.Linear(math.prod(layer.inputs), layer.outputs[0]),
    "conv": lambda layer: nn.Conv2d(layer.inputs[0], layer.outputs[0], layer.kernel, layer.stride),
    "embedding": lambda layer: nn.Embedding(len(layer.ids), layer.outputs[1]),
    "norm": lambda layer: nn.LayerNorm(layer.outputs[0]),
    "mingru": lambda layer: MinGRUCell(layer.outputs[0]),
    "lstm": lambda layer: LSTMCell(layer.inputs[0], layer.outputs[0]),
}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "": lambda features: features,
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "gelu": nn.functional.gelu,
}


class Trunk(nn.Module):
    def __init__(self, architecture: Architecture, tower: Tower) -> None:
        super().__init__()
        self._channels_last = len(architecture.obs_shape) == 3 and not architecture.channels_first
        self._steps = [(layer, MODULES[layer.kind](layer)) for layer in tower[:-1]]
        self.state_size = sum(layer.state_size for layer in tower)
        lists = {"layers": nn.ModuleList()}
        for layer, module in self._steps:
            _, name, *index = layer.name.split(".")
            if index:
                lists.setdefault(name, nn.ModuleList()).append(module)
            else:
                self.add_module(name, module)
        for name, modules in lists.items():
            self.add_module(name, modules)

    def _inputs(self, obs: Tensor) -> Tensor:
        first, _ = self._steps[0]
        if first.kind == "conv":
            return (
                obs.permute(0, 3, 1, 2) if self._channels_last else obs.reshape(-1, *first.inputs)
            )
        seen = obs.flatten(1)[:, : first.inputs[0]]
        if first.kind == "embedding":
            return (seen - first.ids.start).nan_to_num().clamp(0, len(first.ids) - 1).long()
        return seen

    def forward(
        self, obs: Tensor, state: Tensor | None = None, timeline: Timeline | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """With a timeline, `obs` holds all its steps, and the state is given back as it came."""
        features, states, used = self._inputs(obs), [], 0
        for layer, module in self._steps:
            if isinstance(module, MinGRUCell | LSTMCell):
                assert state is not None
                own = state[:, used : used + layer.state_size]
                if timeline:
                    features = module.unroll(features, own, timeline)
                else:
                    features, own = module.step(features, own)
                states.append(own)
                used += layer.state_size
            else:
                features = module(features.flatten(1) if layer.kind == "linear" else features)
            features = ACTIVATIONS[layer.activation](features)
        return (features, torch.cat(states, 1)) if states else features
