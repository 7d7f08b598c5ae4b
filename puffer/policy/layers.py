"""The one description of a built-in network: a list of layers for each tower.

C's layout, the torch module, the initial weights and the memory estimate all derive from it.
Shapes and names are torch's.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from puffer.policy.architecture import Architecture, picture_of

Shape = tuple[int, ...]

ENCODER_ACTIVATIONS = {"mlp": "relu", "mingru": "", "lstm": "gelu"}  # under `auto`
STATE_PARTS = {"mingru": 1, "lstm": 2}


@dataclass(frozen=True)
class Layer:
    kind: str  # linear, conv, embedding, norm, mingru, lstm or output
    name: str  # of its torch module; an output layer holds `actor`, `critic` or both
    inputs: Shape  # a picture's is channels, height, width
    outputs: Shape  # an output layer's is the actor's count, then the critic's
    activation: str = ""
    kernel: int = 0
    stride: int = 0
    ids: range = range(0)

    @property
    def tensors(self) -> dict[str, Shape]:
        """The matrices come first."""
        inputs, size = math.prod(self.inputs), self.outputs[0]
        if self.kind == "output":
            heads = {
                name: n for name, n in zip(("actor", "critic"), self.outputs, strict=True) if n
            }
            weights: dict[str, Shape] = {f"{name}.weight": (n, inputs) for name, n in heads.items()}
            return weights | {f"{name}.bias": (n,) for name, n in heads.items()}
        shapes: dict[str, dict[str, Shape]] = {
            "linear": {"weight": (size, inputs), "bias": (size,)},
            "conv": {"weight": (size, self.inputs[0], self.kernel, self.kernel), "bias": (size,)},
            "embedding": {"weight": (len(self.ids), self.outputs[-1])},
            "norm": {"weight": (size,), "bias": (size,)},
            "mingru": {"weight": (3 * size, inputs)},
            "lstm": {"weight_ih": (4 * size, inputs), "weight_hh": (4 * size, size)}
            | dict.fromkeys(("bias_ih", "bias_hh"), (4 * size,)),
        }
        return {f"{self.name}.{name}": shape for name, shape in shapes[self.kind].items()}

    @property
    def state_size(self) -> int:
        return STATE_PARTS.get(self.kind, 0) * self.outputs[0]


Tower = tuple[Layer, ...]  # from the observation to an output layer


@functools.lru_cache(maxsize=16)
def towers_of(net: Architecture) -> tuple[Tower, ...]:
    """The actor's, then the critic's if it has its own. Recurrent state lies in the same order."""
    features = (net.hidden_size,)
    heads = {"trunk": (net.outputs, 1)}
    if net.separate_critic:
        heads = {"trunk": (net.outputs, 0), "critic_trunk": (0, 1)}
    return tuple(
        (*_trunk(net, name), Layer("output", "", features, outputs))
        for name, outputs in heads.items()
    )


def layers_of(net: Architecture) -> list[Layer]:
    return [layer for tower in towers_of(net) for layer in tower]


def tensors_of(net: Architecture) -> dict[str, Shape]:
    """All that are trained."""
    tensors = {name: shape for layer in layers_of(net) for name, shape in layer.tensors.items()}
    return tensors | ({"log_std": (net.outputs,)} if net.continuous else {})


def _trunk(net: Architecture, trunk: str) -> Iterator[Layer]:
    hidden_inputs = net.critic_only_inputs if trunk == "trunk" else 0
    shape: Shape = (net.obs_size - hidden_inputs,)
    for layer in _before_encoder(net, trunk, shape):
        shape = layer.outputs
        yield layer
    activation = ENCODER_ACTIVATIONS[net.network] if net.activation == "auto" else net.activation
    hidden = [("linear", "encoder", activation)]
    if net.network == "mlp":
        hidden += [("linear", f"layers.{i}", activation) for i in range(net.num_layers - 1)]
    else:
        hidden += [(net.network, f"layers.{i}", "") for i in range(net.num_layers)]
    for index, (kind, name, activation) in enumerate(hidden):
        inputs, shape = shape, (net.hidden_size,)
        yield Layer(kind, f"{trunk}.{name}", inputs, shape, "" if net.layer_norm else activation)
        if net.layer_norm:
            yield Layer("norm", f"{trunk}.norms.{index}", shape, shape, activation)


def _before_encoder(net: Architecture, trunk: str, seen: Shape) -> Iterator[Layer]:
    if net.encoder == "embedding":
        ids = range(net.first_id, net.first_id + net.ids)
        yield Layer("embedding", f"{trunk}.embedding", seen, (*seen, net.embedding_size), ids=ids)
    if net.encoder != "conv":
        return
    shape: Shape = picture_of(net.obs_shape, net.channels_first)
    activation = "relu" if net.activation == "auto" else net.activation
    sizes = zip(net.conv_channels, net.conv_kernels, net.conv_strides, strict=True)
    for index, (channels, kernel, stride) in enumerate(sizes):
        inputs, shape = shape, (channels, *((side - kernel) // stride + 1 for side in shape[1:]))
        yield Layer("conv", f"{trunk}.convs.{index}", inputs, shape, activation, kernel, stride)
