"""The one description of a built-in network: a graph of layers, from inputs to outputs.

C's layout, the torch module, the initial weights and the memory estimate all derive from it.
Shapes and names are torch's.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from puffer.policy.architecture import Architecture, picture_of

Shape = tuple[int, ...]

ENCODER_ACTIVATIONS = {"mlp": "relu", "mingru": "", "lstm": "gelu"}  # under `auto`
OUTPUTS = ("actor", "critic")  # as PUF_ACTOR and PUF_CRITIC
BLOCK_KERNEL = 3
STATE_PARTS = {"mingru": 1, "lstm": 2}


@dataclass(frozen=True)
class Layer:
    kind: str  # input, join, sum, linear, pad, conv, embedding, norm, mingru, lstm or output
    name: str  # its own, and its torch module's
    inputs: Shape  # a picture's is channels, height, width
    outputs: Shape  # an output layer's is its count for each of OUTPUTS
    activation: str = ""
    kernel: int = 0
    stride: int = 0
    ids: range = range(0)
    sources: tuple[str, ...] = ()  # the layers that it reads; a join and a sum have two
    elements: range = range(0)  # of the observation, that an input takes
    wants_gradient: bool = False  # an input of plain numbers may

    @property
    def heads(self) -> dict[str, int]:
        """The sizes of the OUTPUTS that it holds."""
        sizes = zip(OUTPUTS, self.outputs, strict=True) if self.kind == "output" else ()
        return {name: size for name, size in sizes if size}

    @property
    def tensors(self) -> dict[str, Shape]:
        """The matrices come first."""
        inputs, size = math.prod(self.inputs), self.outputs[0]
        if heads := self.heads:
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
        return {f"{self.name}.{name}": shape for name, shape in shapes.get(self.kind, {}).items()}

    @property
    def margins(self) -> tuple[int, int]:
        """A pad's, before the picture and after it."""
        return (self.kernel - 1) // 2, self.kernel // 2

    @property
    def state_size(self) -> int:
        return STATE_PARTS.get(self.kind, 0) * self.outputs[0]


Graph = tuple[Layer, ...]  # each comes after its sources, and has its recurrent state after theirs


@functools.lru_cache(maxsize=16)
def graph_of(net: Architecture) -> Graph:
    outputs = {"trunk": (net.outputs, 1)}
    if net.separate_critic:
        outputs = {"trunk": (net.outputs, 0), "critic_trunk": (0, 1)}
    layers: dict[str, Layer] = {}
    for trunk, sizes in outputs.items():
        last = _input(net, hidden=net.critic_only_inputs if trunk == "trunk" else 0)
        layers[last.name] = last
        head = Layer("output", f"{trunk}.output", (net.hidden_size,), sizes)
        for layer in (*_trunk(net, trunk, last.outputs), head):
            last = layers[layer.name] = replace(layer, sources=(*layer.sources, last.name))
    return tuple(layers.values())


def leading_to(graph: Graph, output: str) -> Graph:
    """The layers on which one of the OUTPUTS depends."""
    needed = {layer.name for layer in graph if output in layer.heads}
    for layer in reversed(graph):
        needed.update(layer.sources if layer.name in needed else ())
    return tuple(layer for layer in graph if layer.name in needed)


def roundable(graph: Graph) -> set[str]:
    """The layers whose products may be in bfloat16.

    Eight bits would lose a small difference between two large numbers. So a layer that reads the
    observation stays in float32, and so do the outputs.
    """
    raw = {layer.name for layer in graph if layer.kind == "input"}
    for layer in graph:
        raw.update([layer.name] if layer.kind in ("join", "pad") and raw & {*layer.sources} else [])
    multiplying = (layer for layer in graph if layer.kind in ("linear", "conv", *STATE_PARTS))
    return {layer.name for layer in multiplying if not raw & {*layer.sources}}


def tensors_of(net: Architecture) -> dict[str, Shape]:
    """All that are trained."""
    tensors = {name: shape for layer in graph_of(net) for name, shape in layer.tensors.items()}
    return tensors | ({"log_std": (net.outputs,)} if net.continuous else {})


def _input(net: Architecture, hidden: int) -> Layer:
    """A picture keeps its shape, with zeros for the `hidden` last elements."""
    seen = net.obs_size - hidden
    shape = picture_of(net.obs_shape, net.channels_first) if net.encoder == "conv" else (seen,)
    return Layer("input", "actor_obs" if hidden else "obs", shape, shape, elements=range(seen))


def _trunk(net: Architecture, trunk: str, shape: Shape) -> Iterator[Layer]:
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
    if net.encoder == "conv":
        yield from _convolutions(net, trunk, seen)


def _convolutions(net: Architecture, trunk: str, shape: Shape) -> Iterator[Layer]:
    activation = "relu" if net.activation == "auto" else net.activation
    sizes = zip(net.conv_channels, net.conv_kernels, net.conv_strides, strict=True)
    for index, (channels, kernel, stride) in enumerate(sizes):
        name = f"{trunk}.convs.{index}"
        if net.conv_padding:
            yield (pad := _pad(name, shape, kernel))
            shape = pad.outputs
        inputs, shape = shape, (channels, *((side - kernel) // stride + 1 for side in shape[1:]))
        yield Layer("conv", name, inputs, shape, activation, kernel, stride)
        for block in range(index * net.conv_blocks, (index + 1) * net.conv_blocks):
            for half, own in enumerate((activation, "")):
                inner = f"{trunk}.blocks.{2 * block + half}"
                yield (pad := _pad(inner, shape, BLOCK_KERNEL))
                yield Layer("conv", inner, pad.outputs, shape, own, BLOCK_KERNEL, 1)
            skipped, name = name, f"{trunk}.sums.{block}"
            yield Layer("sum", name, shape, shape, activation, sources=(skipped,))


def _pad(conv: str, shape: Shape, kernel: int) -> Layer:
    wide = (shape[0], *(side + kernel - 1 for side in shape[1:]))
    return Layer("pad", f"{conv}.pad", shape, wide, kernel=kernel)
