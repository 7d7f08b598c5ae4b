"""The layers that lead to an output layer, in torch.

A trunk maps observations [rows, *obs_shape] to features [rows, size]. A recurrent one has a
`state_size`, and maps (observations, state) to (features, state).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from puffer.policy.architecture import Architecture
from puffer.policy.layers import Graph, Layer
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
    def __init__(self, architecture: Architecture, layers: Graph) -> None:
        super().__init__()
        self._channels_last = len(architecture.obs_shape) == 3 and not architecture.channels_first
        *self._graph, self._output = layers
        self._built = {each.name: MODULES[each.kind](each) for each in self._graph if each.tensors}
        self.state_size = sum(layer.state_size for layer in layers)
        lists = {"layers": nn.ModuleList()}
        for full_name, module in self._built.items():
            _, name, *index = full_name.split(".")
            if index:
                lists.setdefault(name, nn.ModuleList()).append(module)
            else:
                self.add_module(name, module)
        for name, modules in lists.items():
            self.add_module(name, modules)

    def _input(self, layer: Layer, obs: Tensor) -> Tensor:
        if len(layer.outputs) == 1:
            return obs.flatten(1)[:, layer.elements.start : layer.elements.stop]
        return obs.permute(0, 3, 1, 2) if self._channels_last else obs.reshape(-1, *layer.outputs)

    def forward(
        self, obs: Tensor, state: Tensor | None = None, timeline: Timeline | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """With a timeline, `obs` holds all its steps, and the state is given back as it came."""
        results: dict[str, Tensor] = {}
        states, used = [], 0
        for layer in self._graph:
            module, given = self._built.get(layer.name), [results[name] for name in layer.sources]
            features = given[0] if given else self._input(layer, obs)
            if layer.kind == "join":
                features = torch.cat([each.flatten(1) for each in given], 1)
            elif layer.kind == "sum":
                features = given[0] + given[1]
            elif layer.kind == "pad":
                features = nn.functional.pad(features, layer.margins * 2)
            elif layer.kind == "embedding":
                last = len(layer.ids) - 1
                features = (features - layer.ids.start).nan_to_num().clamp(0, last).long()
            if isinstance(module, MinGRUCell | LSTMCell):
                assert state is not None
                own = state[:, used : used + layer.state_size]
                if timeline:
                    features = module.unroll(features, own, timeline)
                else:
                    features, own = module.step(features, own)
                states.append(own)
                used += layer.state_size
            elif module:
                features = module(features.flatten(1) if layer.kind == "linear" else features)
            results[layer.name] = ACTIVATIONS[layer.activation](features)
        features = results[self._output.sources[0]]
        return (features, torch.cat(states, 1)) if states else features
