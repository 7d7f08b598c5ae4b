"""The one description of a built-in network: a graph of layers, from inputs to named heads.

C's layout, the torch module, the initial weights and the memory estimate all derive from it.
Shapes and names are torch's.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from puffer.config.schema import PolicySettings
from puffer.policy.architecture import Architecture, Head
from puffer.policy.encoders import Encoder, picture_of
from puffer.policy.picks import Pointer

Shape = tuple[int, ...]

ENCODER_ACTIVATIONS = {"mlp": "relu", "mingru": "", "lstm": "gelu"}  # under `auto`
BLOCK_KERNEL = 3
GRID_BLOCKS = {False: 2, True: 4}  # under `auto`, by whether its cells are picked
# Of Muon's steps, in a grid's layers. Their weights are few, and each has far to go.
GRID_GAIN = 4.0
MAPS = 4  # weighted sums of each of a grid's channels, as in grid.h
STATE_PARTS = {"mingru": 1, "lstm": 2}
RUNS = {"mingru": 3, "lstm": 4, "survey": MAPS}  # of a matrix's outputs: gates, or maps
NEAR_POINTS, ATTENTION_GAIN = 16, 4.0  # as in things.h
BLOCK_SIDE = 16
LEVELLED = 0.03  # of the mean square


class Cut(NamedTuple):
    """Muon takes a matrix in blocks, which costs far less, and lets threads work apart. Along
    `axis` lie some equal runs, each of which is cut every BLOCK_SIDE.

    A block has too few directions to reach its rarer inputs, as the whole matrix would. So its
    inputs are first brought to about one length, but for those that are far below the rest.
    """

    axis: int
    runs: int
    gain: float  # gives each row of a step a length of about 1, as a mean square
    floor: float  # the share of a block's squared norm under which an input stays short

    @classmethod
    def of(cls, shape: Shape, axis: int = 0, runs: int = 1) -> "Cut":
        sides = shape[0], math.prod(shape[1:])
        if min(sides) <= BLOCK_SIDE:
            return cls(axis, runs, math.sqrt(sides[0] / min(sides)), 0)
        return cls(axis, runs, math.sqrt(sides[0] / sides[axis]), LEVELLED / sides[1 - axis])

    @property
    def is_whole(self) -> bool:
        """One side is short enough already."""
        return not self.floor


@dataclass(frozen=True)
class Layer:
    kind: str  # one of LAYER_KINDS
    name: str  # its own, and its torch module's
    inputs: Shape  # a picture's is channels, height, width
    outputs: Shape
    activation: str = ""
    kernel: int = 0
    stride: int = 0
    ids: range = range(0)
    sources: tuple[str, ...] = ()  # the layers that it reads; at most two
    elements: range = range(0)  # of the observation, that an input takes
    part: int = 0  # in which those start
    planes: int = 1  # an input's picture lies as [planes, height, width, channels / planes]
    wants_gradient: bool = False  # an input of plain numbers may
    heads: tuple[Head, ...] = ()  # whose outputs it gives, which follow each other
    among: str = ""  # the set through which each thing goes; its shapes are then one thing's
    pointer: Pointer | None = None  # of a pick, whose inputs and outputs are its queries'

    @property
    def tensors(self) -> dict[str, Shape]:
        """The matrices come first."""
        inputs, size = math.prod(self.inputs), self.outputs[0]
        if self.kind == "output":
            weights: dict[str, Shape] = {f"{x.name}.weight": (x.rows, inputs) for x in self.heads}
            return weights | {f"{x.name}.bias": (x.rows,) for x in self.heads}
        if self.is_score:
            return {f"{self.name}.weight": (size, inputs)}
        shapes: dict[str, dict[str, Shape]] = {
            "linear": {"weight": (size, inputs), "bias": (size,)},
            "pick": {"weight": (size, inputs), "bias": (size,)},
            "conv": {"weight": (size, self.inputs[0], self.kernel, self.kernel), "bias": (size,)},
            "stamp": {"weight": (size, self.inputs[0], 3, 3), "places": self.outputs}
            | {"bias": (size,)},
            "separable": {"weight": (size, size), "filters": (size, 3, 3), "bias": (size,)},
            "survey": {"maps": (MAPS * self.inputs[0], *self.inputs[1:])},
            "embedding": {"weight": (len(self.ids), self.outputs[-1])},
            "set": {"first.weight": (self.features, self.inputs[-1])}
            | {"second.weight": (self.features, self.features)}
            | dict.fromkeys(("first.bias", "second.bias"), (self.features,)),
            "norm": {"weight": (size,), "bias": (size,)},
            "mingru": {"weight": (3 * size, inputs)},
            "lstm": {"weight_ih": (4 * size, inputs), "weight_hh": (4 * size, size)}
            | dict.fromkeys(("bias_ih", "bias_hh"), (4 * size,)),
        }
        return {f"{self.name}.{name}": shape for name, shape in shapes.get(self.kind, {}).items()}

    @property
    def is_score(self) -> bool:
        """Of attention. A softmax would take no notice of a bias."""
        return self.name.endswith(".attention.score")

    def cut(self, name: str) -> Cut:
        """Of one of its matrices. An action or an id may be rare, so theirs are cut by features."""
        across_features = self.kind in ("output", "embedding")
        runs = self.pointer.each if self.pointer else RUNS.get(self.kind, 1)
        cut = Cut.of(self.tensors[name], int(across_features), runs)
        is_of_cells = self.kind in ("stamp", "separable")
        return cut._replace(gain=cut.gain * GRID_GAIN) if is_of_cells else cut

    @property
    def depth(self) -> int:
        """The channels that lie together at each pixel of its picture. Only an input's may."""
        is_picture = self.kind == "input" and len(self.outputs) == 3
        return self.outputs[0] // self.planes if is_picture else 1

    @property
    def slots(self) -> int:
        return self.inputs[0] if self.kind == "set" else 0

    @property
    def features(self) -> int:
        """Of each of a pick's queries; or of the things of which it gives a maximum and a mean."""
        return self.outputs[0] // (self.pointer.each if self.pointer else 2)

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
    layers, picks = dict[str, Layer](), []
    for trunk, heads in net.towers.items():
        hidden = net.settings.critic_only_inputs if trunk == "trunk" else 0
        features = _encode(net, trunk, hidden, layers)
        last = _chain(layers, features, _trunk(net.settings, trunk, features.outputs))
        own = (x for x in net.pointers if 0 <= x.first - heads[0].first < heads[0].size)
        picks += [_pick(net, trunk, each, layers, last) for each in own]
        if heads := tuple(head for head in heads if head.rows):
            sizes = last.outputs, (sum(head.rows for head in heads),)
            _chain(layers, last, [Layer("output", f"{trunk}.output", *sizes, heads=heads)])
    return *layers.values(), *picks


def _owner(net: Architecture, trunk: str, part: int) -> str:
    """Of the layers that encode a part."""
    return f"{trunk}.parts.{part}" if len(net.obs_parts) > 1 else trunk


def _pick(
    net: Architecture, trunk: str, pointer: Pointer, layers: dict[str, Layer], last: Layer
) -> Layer:
    """It reads the last of its part's layers that has things or cells, and the trunk's `last`."""
    own = (x for x in layers.values() if x.name.startswith(f"{_owner(net, trunk, pointer.part)}."))
    *_, rows = (x for x in own if x.kind == "set" or len(x.outputs) == 3)
    queries = pointer.each * (rows.features if rows.kind == "set" else rows.outputs[0])
    layer = Layer(
        "pick", f"{trunk}.picks.{pointer.name}", last.outputs, (queries,), pointer=pointer
    )
    return replace(layer, sources=(rows.name, last.name), heads=net.towers[trunk][:1])


def _chain(layers: dict[str, Layer], last: Layer, following: Iterable[Layer]) -> Layer:
    """Adds them, each reading the one before. Gives the last."""
    layers[last.name] = last
    for layer in following:
        last = layers[layer.name] = replace(layer, sources=(*layer.sources, last.name))
    return last


def leading_to(graph: Graph, head: str) -> Graph:
    """The layers on which a head depends."""
    needed = {layer.name for layer in graph if any(each.name == head for each in layer.heads)}
    for layer in reversed(graph):
        needed.update(layer.sources if layer.name in needed else ())
    return tuple(layer for layer in graph if layer.name in needed)


def roundable(graph: Graph) -> set[str]:
    """The layers whose products may be in bfloat16.

    Eight bits would lose a small difference between two large numbers. So a layer that reads the
    observation stays in float32, and so do the outputs and attention.
    """
    raw = {layer.name for layer in graph if layer.kind == "input"}
    for layer in graph:
        raw.update([layer.name] if layer.kind in ("join", "pad") and raw & {*layer.sources} else [])
    multiplying = (layer for layer in graph if layer.kind in ("linear", "conv", *STATE_PARTS))
    sets = {layer.name for layer in graph if layer.kind == "set"}  # their second products
    return sets | {
        layer.name for layer in multiplying if not (layer.among or raw & {*layer.sources})
    }


def normalized_layers(net: Architecture) -> list[Layer]:
    """The linear ones that a norm follows, so that their weights' size changes nothing."""
    graph = graph_of(net) if net.is_built_in else ()
    normed = {layer.sources[0] for layer in graph if layer.kind == "norm"}
    return [layer for layer in graph if layer.name in normed and layer.kind == "linear"]


def tensors_of(net: Architecture) -> dict[str, Shape]:
    """All that are trained."""
    tensors = {name: shape for layer in graph_of(net) for name, shape in layer.tensors.items()}
    return tensors | ({"log_std": (boxes,)} if (boxes := net.log_stds) else {})


def _inputs(net: Architecture, hidden: int) -> Iterator[tuple[Layer, Encoder]]:
    """Plain parts of one type that lie together are one input. A picture keeps its shape, with
    zeros for any of the `hidden` last elements."""
    kinds = [(encoder.kind, placed.part.dtype) for placed, encoder in net.encoded()]
    for index, ((part, elements, _), encoder) in enumerate(net.encoded()):
        if encoder.kind == "linear" and index and kinds[index - 1] == kinds[index]:
            continue
        last = index
        while encoder.kind == "linear" and kinds[last + 1 : last + 2] == [kinds[index]]:
            last += 1
        end = net.placed[last].elements.stop
        visible = range(elements.start, min(end, net.obs_size - hidden))
        shape, planes = part.shape if encoder.kind == "set" else (len(visible),), 1
        if encoder.is_spatial:
            planes, height, width, depth = picture_of(part.shape, encoder.channels_first)
            shape = planes * depth, height, width
        name = ("actor_obs" if visible.stop < end else "obs") + (f".{index}" if index else "")
        if visible:
            layer = Layer("input", name, shape, shape, elements=visible, part=index)
            is_asked = net.differentiates_last_part and end == net.obs_size
            yield replace(layer, planes=planes, wants_gradient=is_asked), encoder


def _encode(net: Architecture, trunk: str, hidden: int, layers: dict[str, Layer]) -> Layer:
    """Adds the parts' encoders, and gives their features side by side: the plain numbers first."""
    inputs, settings = list(_inputs(net, hidden)), net.settings
    plain = [_chain(layers, each, ()) for each, encoder in inputs if encoder.kind == "linear"]
    features = [_joined(layers, f"{trunk}.plain", plain)] if plain else []
    for last, encoder in inputs:
        owner = _owner(net, trunk, last.part)
        if encoder.kind == "set":
            features.append(_set(layers, owner, last, features[0] if plain else None, settings))
        elif encoder.kind == "grid":
            features += _grid(net, layers, owner, last)
        elif encoder.kind != "linear":
            own = _embedding if encoder.kind == "embedding" else _convolutions
            last = _chain(layers, last, own(settings, encoder, owner, last.outputs))
            if encoder.kind == "conv" and len(inputs) > 1:  # or its features would drown the rest
                size, activation = (settings.hidden_size,), _activation(settings)
                summary = Layer("linear", f"{owner}.summary", last.outputs, size, activation)
                last = _chain(layers, last, [summary] * (summary.name not in net.omitted))
            features.append(last)
    if settings.attention:
        features += _attention(layers, [each for each in features if each.kind == "set"])
    return _joined(layers, f"{trunk}.joins", features)


def _joined(layers: dict[str, Layer], name: str, branches: list[Layer]) -> Layer:
    last, *others = branches
    for index, other in enumerate(others):
        size = (math.prod(last.outputs) + math.prod(other.outputs),)
        join = Layer("join", f"{name}.{index}", size, size, sources=(last.name,), among=last.among)
        last = _chain(layers, other, [join])
    return last


def _set(
    layers: dict[str, Layer],
    owner: str,
    things: Layer,
    plain: Layer | None,
    settings: PolicySettings,
) -> Layer:
    sources, size = [_chain(layers, things, ()).name], settings.set_size
    if plain:  # what they add to a thing's first product is the same for all, so it is made once
        context = Layer("linear", f"{owner}.context", plain.outputs, (size,))
        sources.append(_chain(layers, plain, [context]).name)
    layer = Layer("set", f"{owner}.set", things.outputs, (2 * size,), sources=tuple(sources))
    return _chain(layers, layer, ())


def _grid(net: Architecture, layers: dict[str, Layer], owner: str, picture: Layer) -> list[Layer]:
    """Cells that are picked do the deciding, and so get more blocks. Otherwise the trunk does, and
    a survey keeps too little of where things are: so a linear layer reads the part as well."""
    settings, is_picked = net.settings, any(x.part == picture.part for x in net.pointers)
    is_picked &= picture.part not in net.unpicked
    blocks = GRID_BLOCKS[is_picked] if settings.grid_blocks is None else settings.grid_blocks
    shape, activation = (settings.grid_channels, *picture.outputs[1:]), _activation(settings)
    own = [Layer("stamp", f"{owner}.stamp", picture.outputs, shape, activation)]
    for index in range(blocks):
        own.append(Layer("separable", f"{owner}.separables.{index}", shape, shape, activation))
    own.append(Layer("survey", f"{owner}.survey", shape, ((1 + MAPS) * shape[0],)))
    if is_picked:
        return [_chain(layers, picture, own)]
    size = (len(picture.elements),)
    numbers = replace(picture, name=f"{picture.name}.flat", inputs=size, outputs=size, planes=1)
    flat = Layer("linear", f"{owner}.flat", size, (settings.hidden_size,), activation)
    return [_chain(layers, picture, own), _chain(layers, numbers, [flat])]


def _attention(layers: dict[str, Layer], sets: list[Layer]) -> Iterator[Layer]:
    """Each thing learns how near it is to those of each other set, goes through two more layers,
    and is pooled again, under a score of its own."""

    def add(kind: str, of: Layer, name: str, size: int, *sources: Layer) -> Layer:
        name = f"{of.name.removesuffix('set')}attention.{name}"
        layer = Layer(kind, name, sources[0].outputs, (size,), among=of.name * (kind != "attend"))
        activation = "relu" if name.endswith(("first", "second")) else ""
        names = tuple(each.name for each in sources)
        return _chain(layers, replace(layer, sources=names, activation=activation), ())

    things = {each: add("things", each, "things", each.features, each) for each in sets}
    related = things.items() if len(sets) > 1 else ()
    queries = {each: add("linear", each, "query", 2 * NEAR_POINTS, own) for each, own in related}
    keys = {each: add("linear", each, "key", 2 * NEAR_POINTS, own) for each, own in related}
    for each, own in things.items():
        others = enumerate(key for other, key in keys.items() if other != each)
        near = [add("near", each, f"near.{n}", NEAR_POINTS, queries[each], x) for n, x in others]
        last = _joined(layers, f"{own.name}.joins", [own, *near])
        first = add("linear", each, "first", each.features, last)
        second = add("linear", each, "second", each.features, first)
        last = add("sum", each, "sum", each.features, first, second)
        score = add("linear", each, "score", 1, last)
        yield add("attend", each, "pool", 2 * each.features, last, score)


def _activation(settings: PolicySettings, usual: str = "relu") -> str:
    return usual if settings.activation == "auto" else settings.activation


def _trunk(settings: PolicySettings, trunk: str, shape: Shape) -> Iterator[Layer]:
    activation = _activation(settings, ENCODER_ACTIVATIONS[settings.network])
    hidden = [("linear", "encoder", activation)]
    if settings.network == "mlp":
        hidden += [("linear", f"layers.{i}", activation) for i in range(settings.num_layers - 1)]
    else:
        hidden += [(settings.network, f"layers.{i}", "") for i in range(settings.num_layers)]
    for index, (kind, name, activation) in enumerate(hidden):
        inputs, shape = shape, (settings.hidden_size,)
        yield Layer(
            kind, f"{trunk}.{name}", inputs, shape, "" if settings.layer_norm else activation
        )
        if settings.layer_norm:
            yield Layer("norm", f"{trunk}.norms.{index}", shape, shape, activation)


def _embedding(
    settings: PolicySettings, encoder: Encoder, trunk: str, shape: Shape
) -> Iterator[Layer]:
    ids = range(encoder.first_id, encoder.first_id + encoder.ids)
    yield Layer(
        "embedding", f"{trunk}.embedding", shape, (*shape, settings.embedding_size), ids=ids
    )


def _convolutions(
    settings: PolicySettings, encoder: Encoder, trunk: str, shape: Shape
) -> Iterator[Layer]:
    activation = _activation(settings)
    sizes = zip(encoder.channels, encoder.kernels, encoder.strides, strict=True)
    for index, (channels, kernel, stride) in enumerate(sizes):
        name = f"{trunk}.convs.{index}"
        if settings.conv_padding:
            yield (pad := _pad(name, shape, kernel))
            shape = pad.outputs
        inputs, shape = shape, (channels, *((side - kernel) // stride + 1 for side in shape[1:]))
        yield Layer("conv", name, inputs, shape, activation, kernel, stride)
        for block in range(index * settings.conv_blocks, (index + 1) * settings.conv_blocks):
            for half, own in enumerate((activation, "")):
                inner = f"{trunk}.blocks.{2 * block + half}"
                yield (pad := _pad(inner, shape, BLOCK_KERNEL))
                yield Layer("conv", inner, pad.outputs, shape, own, BLOCK_KERNEL, 1)
            skipped, name = name, f"{trunk}.sums.{block}"
            yield Layer("sum", name, shape, shape, activation, sources=(skipped,))


def _pad(conv: str, shape: Shape, kernel: int) -> Layer:
    wide = (shape[0], *(side + kernel - 1 for side in shape[1:]))
    return Layer("pad", f"{conv}.pad", shape, wide, kernel=kernel)
