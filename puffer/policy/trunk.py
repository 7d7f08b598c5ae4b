"""The layers that lead to an output layer, in torch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from puffer.policy.layers import ATTENTION_GAIN, NEAR_POINTS, Graph, Layer
from puffer.policy.picks import EMPTY_LOGIT, Pointer
from puffer.policy.recurrent import LSTMCell, MinGRUCell, Timeline

Picked = list[tuple[Pointer, Tensor]]  # each one's logits


class SetEncoder(nn.Module):
    """csrc/nn/layers/set.h is its native form."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.first = nn.Linear(layer.inputs[1], layer.features)
        self.second = nn.Linear(layer.features, layer.features)

    def forward(
        self, things: Tensor, held: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`held` is [rows, slots, 1]. Gives the pooled features, and each thing's."""
        first = self.first(things) if context is None else self.first(things) + context[:, None]
        features = self.second(first.relu()).relu().where(held, 0)
        mean = features.sum(1) / held.to(features).sum(1).clamp(min=1)
        return torch.cat([features.amax(1), mean], 1), features


class GridLayer(nn.Module):
    """A stamp, a separable block or a survey. csrc/nn/layers/grid.h is their native form."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._kind = layer.kind
        for name, shape in layer.tensors.items():
            self.register_parameter(name.rpartition(".")[2], nn.Parameter(torch.zeros(shape)))

    def forward(self, cells: Tensor) -> Tensor:
        own, convolve, channels = self.get_parameter, nn.functional.conv2d, cells.shape[1]
        if self._kind == "stamp":
            return convolve(cells, own("weight"), own("bias"), padding=1) + own("places")
        if self._kind == "separable":
            filtered = convolve(cells, own("filters")[:, None], padding=1, groups=channels)
            return cells + convolve(filtered, own("weight")[..., None, None], own("bias"))
        cells, maps = cells.flatten(2), own("maps").flatten(1).unflatten(0, (-1, channels))
        sums = torch.einsum("rcn,mcn->rmc", cells, maps)
        return torch.cat([cells.max(2).values, sums.flatten(1)], 1)


def _near(points: Tensor, others: Tensor, held: Tensor) -> Tensor:
    """csrc/nn/layers/things.h is the native form of this and the next. `held` is the others'."""
    squares = (points[:, :, None] - others[:, None]).square()
    near = 1 / (1 + squares[..., :NEAR_POINTS] + squares[..., NEAR_POINTS:])
    return near.where(held[:, None], 0).amax(2)


def _attend(features: Tensor, scores: Tensor, held: Tensor) -> Tensor:
    shares = (ATTENTION_GAIN * scores).where(held, torch.finfo(torch.float32).min).softmax(1)
    features = features.where(held, 0)
    return torch.cat([features.amax(1), (shares * features).sum(1)], 1)


class Queries(nn.Linear):
    """csrc/nn/layers/pick.h is its native form."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer.inputs[0], layer.outputs[0])
        assert layer.pointer
        self.pointer = layer.pointer

    def logits(self, trunk: Tensor, candidates: Tensor, held: Tensor | None = None) -> Tensor:
        """`candidates` is [rows, count, features], with zeros for those that are not `held`."""
        queries = self(trunk).unflatten(1, (self.pointer.each, -1))
        logits: Tensor = candidates @ queries.transpose(1, 2)
        if self.pointer.is_declared and held is not None:
            logits = logits.where(held, EMPTY_LOGIT)
        if lacking := self.pointer.rows - int(candidates.shape[1]):  # see Found
            logits = nn.functional.pad(logits, (0, 0, 0, lacking))
        return (logits.transpose(1, 2) if self.pointer.by_query else logits).flatten(1)


def with_picks(outputs: Tensor, picked: Picked, first: int) -> Tensor:
    """From those of a head's own matrix to all of its outputs, which start at `first`."""
    for pointer, logits in picked:
        before, after = outputs[:, : pointer.first - first], outputs[:, pointer.first - first :]
        if not pointer.is_declared:
            logits, after = logits + after[:, : logits.shape[1]], after[:, logits.shape[1] :]
        outputs = torch.cat([each for each in (before, logits, after) if each.shape[1]], 1)
    return outputs


MODULES: dict[str, Callable[[Layer], nn.Module]] = {
    "linear": lambda layer: nn.Linear(
        math.prod(layer.inputs), layer.outputs[0], not layer.is_score
    ),
    "conv": lambda layer: nn.Conv2d(layer.inputs[0], layer.outputs[0], layer.kernel, layer.stride),
    "embedding": lambda layer: nn.Embedding(len(layer.ids), layer.outputs[1]),
    "set": SetEncoder,
    **dict.fromkeys(("stamp", "separable", "survey"), GridLayer),
    "pick": Queries,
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
    def __init__(self, layers: Graph) -> None:
        super().__init__()
        self._graph = [layer for layer in layers if layer.kind != "output"]
        self._last = layers[-1].sources[-1]
        self._built = {each.name: MODULES[each.kind](each) for each in self._graph if each.tensors}
        self.state_size = sum(layer.state_size for layer in layers)
        self._inputs = {layer.name: layer for layer in layers if layer.kind == "input"}
        self._sets = {layer.name: layer.among for layer in layers}
        for full_name, module in self._built.items():
            owner, (_, *path, name) = self, full_name.split(".")
            for step in path:
                if not hasattr(owner, step):
                    owner.add_module(step, nn.Module())
                owner = getattr(owner, step)
            owner.add_module(name, module)

    @staticmethod
    def _input(layer: Layer, obs: Tensor) -> Tensor:
        own, size = obs[:, layer.elements.start : layer.elements.stop], math.prod(layer.outputs)
        if len(layer.elements) < size:
            own = nn.functional.pad(own, (0, size - len(layer.elements)))
        if layer.depth > 1:
            planes = own.reshape(-1, layer.planes, *layer.outputs[1:], layer.depth)
            return planes.permute(0, 1, 4, 2, 3).flatten(1, 2)
        return own.reshape(-1, *layer.outputs) if len(layer.outputs) > 1 else own

    def forward(
        self, raw: Tensor, scaled: Tensor, state: Tensor, timeline: Timeline | None = None
    ) -> tuple[Tensor, Tensor, Picked]:
        """From observations [rows, obs_size] to features, the next state and any picks' logits.

        With a timeline, they hold all its steps, and the state is given back as it came.
        """
        results: dict[str, Tensor] = {}
        things: dict[str, tuple[Tensor, ...]] = {}  # each set's features, and its `held`
        states, used, picked = [], 0, Picked()
        for layer in self._graph:
            module, given = self._built.get(layer.name), [results[name] for name in layer.sources]
            features = given[0] if given else self._input(layer, scaled)
            if layer.kind == "join":
                features = torch.cat([x if layer.among else x.flatten(1) for x in given], -1)
            elif layer.kind == "things":
                features = things[layer.among][0]
            elif layer.kind in ("near", "attend"):
                held = things[self._sets[layer.sources[1]]][1]
                features = (_near if layer.kind == "near" else _attend)(given[0], given[1], held)
            elif layer.kind == "sum":
                features = given[0] + given[1]
            elif layer.kind == "pad":
                features = nn.functional.pad(features, layer.margins * 2)
            elif layer.kind == "embedding":
                ids = self._input(self._inputs[layer.sources[0]], raw) - layer.ids.start
                features = ids.nan_to_num().clamp(0, len(layer.ids) - 1).long()
            if isinstance(module, MinGRUCell | LSTMCell):
                own = state[:, used : used + layer.state_size]
                if timeline:
                    features = module.unroll(features, own, timeline)
                else:
                    features, own = module.step(features, own)
                states.append(own)
                used += layer.state_size
            elif isinstance(module, SetEncoder):
                held = (
                    self._input(self._inputs[layer.sources[0]], raw).abs().sum(2, keepdim=True) != 0
                )
                features, own = module(features, held, *given[1:])
                things[layer.name] = own, held
            elif isinstance(module, Queries):
                candidates = things.get(layer.sources[0]) or [features.flatten(2).transpose(1, 2)]
                picked.append((module.pointer, module.logits(given[1], *candidates)))
            elif module:
                is_flat = layer.kind == "linear" and not layer.among
                features = module(features.flatten(1) if is_flat else features)
            results[layer.name] = ACTIVATIONS[layer.activation](features)
        return results[self._last], torch.cat(states, 1) if states else state, picked
