"""The graph of layers as C takes it, and where each weight lies in C's one array. See nn.h."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer._core.bindings import ACTIVATIONS, LAYER_KINDS, OBS_TYPES, PANEL_WIDTH
from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import isa_for
from puffer.envs.vector.interface import ACTION_KINDS
from puffer.policy.architecture import Architecture
from puffer.policy.layers import (
    BLOCK_SIDE,
    MAPS,
    Cut,
    Graph,
    Layer,
    graph_of,
    leading_to,
    roundable,
)
from puffer.system.machine import round_up

NO_MATRIX = {"inputs": 0, "outputs": 0, "weights": -1, "bias": -1, "is_rounded": False}
UNUSED_FIELDS: dict[str, object] = dict.fromkeys(
    ("first", "height", "width", "channels", "kernel", "stride"), 0
)
UNUSED_FIELDS |= dict.fromkeys(("slots", "offset", "obs_type", "planes"), 0)
GRID_FIELDS = "channels", "height", "width"
PICK_FIELDS = "rows", "each", "row_stride", "query_stride", "is_declared"
UNUSED_FIELDS |= {"pick": dict.fromkeys(PICK_FIELDS, 0)}

# One that is placed after the matrices: the fields and the key that receive its place, its width,
# and its tensors, whose places count from its start until then.
_Vector = tuple[dict[str, int], str, int, list[str]]


class MuonBlock(NamedTuple):
    """See PufMuonBlock."""

    first: int
    rows: int
    first_column: int
    columns: int
    row_stride: int
    panel_stride: int
    gain: float
    floor: float


class _Row(NamedTuple):
    """Where some features lie in one of C's rows."""

    places: np.ndarray  # of each, in torch's order
    width: int

    @classmethod
    def of_runs(cls, runs: int, size: int, unit: int) -> "_Row":
        """Each run is padded to a multiple of `unit`."""
        stride = round_up(size, unit)
        return cls((np.arange(runs)[:, None] * stride + np.arange(size)).ravel(), runs * stride)

    @classmethod
    def plain(cls, size: int) -> "_Row":
        return cls(np.arange(size), size)


def _row_after(layer: Layer, given: list[_Row], unit: int) -> _Row:
    if layer.kind == "input" and len(layer.outputs) == 2:  # see Things
        slots, fields = layer.outputs
        return _Row(np.empty(0, int), slots * (round_up(fields, unit) + 1) + unit)
    if layer.pointer:
        return _Row.of_runs(layer.pointer.each, layer.features, unit)
    if layer.kind in ("set", "attend"):
        return _Row.of_runs(2, layer.features, unit)
    if layer.kind == "embedding":
        ids, size = layer.outputs
        return _Row.of_runs(ids, size, unit)
    if layer.kind == "survey":
        return _Row.of_runs(1 + MAPS, layer.inputs[0], unit)
    if layer.kind in ("conv", "stamp", "separable"):
        channels, pixels = layer.outputs[0], math.prod(layer.outputs[1:])
        last = _Row.of_runs(pixels, channels, unit)
        return _Row(last.places.reshape(pixels, channels).T.ravel(), last.width)
    if layer.kind == "pad":  # only the convolution that follows reads it, which needs no places
        stored = given[0].width // math.prod(layer.inputs[1:])
        return _Row(np.empty(0, int), stored * math.prod(layer.outputs[1:]))
    if layer.kind == "sum":
        return given[0]
    if layer.kind == "join":
        left, right = given
        start = round_up(left.width, unit)
        return _Row(np.concatenate([left.places, start + right.places]), start + right.width)
    return _Row.plain(math.prod(layer.outputs))


def _in_runs(graph: Graph, described: list[dict], unit: int) -> list[dict]:
    """An output layer becomes one for each run between declared picks. The further ones go just
    before the picks, which come last, so no source moves."""
    further = []
    for layer, whole in zip(graph, described, strict=True):
        if layer.kind != "output" or not layer.heads[0].picked:
            continue
        matrix, row, own = whole["matrices"][0], 0, []
        for run in (each for head in layer.heads for each in head.runs):
            weights = matrix["weights"] + row * round_up(matrix["inputs"], unit)
            part = matrix | {"outputs": len(run), "weights": weights, "bias": matrix["bias"] + row}
            own.append(whole | {"first": run.start, "matrices": [part, NO_MATRIX]})
            row += len(run)
        whole |= own[0]
        further += own[1:]
    picks = len(graph) - sum(layer.kind == "pick" for layer in graph)
    return [*described[:picks], *further, *described[picks:]]


class Packing:
    """All the matrices come first, so that under Muon the rest is one run for Adam."""

    def __init__(self, net: Architecture, isa: str, precision: str) -> None:
        self.architecture, self._unit = net, ISAS[isa].width_unit
        graph = graph_of(net) if net.is_built_in else ()
        self.places: dict[str, np.ndarray] = {}  # int32, shaped as each tensor
        self._shapes = {name: shape for layer in graph for name, shape in layer.tensors.items()}
        self._vectors: list[_Vector] = []
        self._rounded = roundable(graph) if precision == "bfloat16" else set()
        self._spans: dict[str, slice] = {}
        self.muon_blocks: list[MuonBlock] = []
        self.parameters = self.state_size = 0
        layers, place = self._describe(graph), {"log_std": 0}
        if graph and (boxes := net.log_stds):
            self._shapes["log_std"] = (boxes,)
            self._place("log_std", np.arange(boxes))
            self._vectors.append((place, "log_std", boxes, ["log_std"]))
        self.first_vector = self.parameters
        for owner, field, width, names in self._vectors:
            owner[field] = self._take(width, self._unit)
            for name in names:
                self.places[name] += owner[field]
        # For a network that is not built in, this serves for sampling and advantages alone.
        self.core = bindings.Network(
            isa,
            net.obs_size,
            net.obs_bytes,
            net.obs_clip or math.inf,
            [*map(ACTION_KINDS.index, net.action_kinds)],
            net.action_sizes,
            net.masked,
            net.action_units,
            _in_runs(graph, layers, self._unit),
            net.heads,
            self.state_size,
            self.parameters,
            place["log_std"],
            net.is_squashed,
        )

    def span(self, name: str) -> slice:
        """Where a tensor lies, with the zeros that pad it."""
        if name not in self._spans:
            self._spans[name] = slice(self.places[name].min(), self.places[name].max() + 1)
        return self._spans[name]

    def _take(self, floats: int, unit: int = PANEL_WIDTH) -> int:
        first, self.parameters = self.parameters, self.parameters + round_up(floats, unit)
        return first

    def _place(self, name: str, places: np.ndarray) -> None:
        self.places[name] = places.astype(np.int32).reshape(self._shapes[name])

    def _describe(self, graph: Graph) -> list[dict]:
        """Each layer as PufLayer's fields."""
        described, rows, names = [], dict[str, _Row](), [layer.name for layer in graph]
        heads = self.architecture.heads
        needs = [{layer.name for layer in leading_to(graph, head.name)} for head in heads]
        constant = {layer.name for layer in graph if layer.kind == "input"}
        constant -= {layer.name for layer in graph if layer.wants_gradient}
        for layer in graph:
            if layer.kind in ("pad", "join") and constant >= {*layer.sources}:
                constant.add(layer.name)
            given = [rows[name] for name in layer.sources]
            rows[layer.name] = _row_after(layer, given, self._unit)
            matrices, own = getattr(self, f"_pack_{layer.kind}")(layer, *given)
            fields = {
                "kind": LAYER_KINDS.index(layer.kind),
                "activation": ACTIVATIONS.index(layer.activation),
                "sources": [*map(names.index, layer.sources), -1, -1][:2],
                "serves": sum(1 << bit for bit, each in enumerate(needs) if layer.name in each),
                "has_gradient": layer.name not in constant,
                "outputs": rows[layer.name].width,
                "set": names.index(layer.among) if layer.among else 0,
                "matrices": [*matrices, NO_MATRIX, NO_MATRIX][:2],
            }
            described.append(UNUSED_FIELDS | fields | own)
        return described

    def _note_matrix(self, cut: Cut, first: int, rows: int, columns: int, *strides: int) -> None:
        """The side that is cut is always the stored columns."""
        run, side = (columns, columns) if cut.is_whole else (columns // cut.runs, BLOCK_SIDE)
        for start, offset in itertools.product(range(0, columns, run), range(0, run, side)):
            stored = first, rows, start + offset, min(side, run - offset), *strides
            self.muon_blocks.append(MuonBlock._make((*stored, cut.gain, cut.floor)))

    def _panels(
        self,
        layer: Layer,
        inputs: _Row,
        outputs: _Row,
        which: slice = slice(None),
        may_round: bool = True,
    ) -> dict:
        """Lays out a weight and any bias, of the layer's tensors, as a PufMatrix."""
        names, depth = [*layer.tensors][which], round_up(inputs.width, self._unit)
        matrix = NO_MATRIX | {"inputs": inputs.width, "outputs": outputs.width}
        matrix["weights"] = self._take(round_up(outputs.width, PANEL_WIDTH) * depth)
        matrix["is_rounded"] = may_round and layer.name in self._rounded
        stored = inputs.width, round_up(outputs.width, self._unit), PANEL_WIDTH, depth * PANEL_WIDTH
        self._note_matrix(layer.cut(names[0]), matrix["weights"], *stored)
        panels, within = np.divmod(outputs.places, PANEL_WIDTH)
        columns = matrix["weights"] + panels * depth * PANEL_WIDTH + within
        self._place(
            names[0],
            columns.astype(np.int32)[:, None] + (inputs.places * PANEL_WIDTH).astype(np.int32),
        )
        for bias in names[1:]:
            self._place(bias, outputs.places)
            self._vectors.append((matrix, "bias", outputs.width, [bias]))
        return matrix

    # Each kind gives its matrices, and its other fields.

    def _pack_input(self, layer: Layer) -> tuple[list[dict], dict]:
        (part, elements, stored), first = self.architecture.placed[layer.part], layer.elements.start
        offset = stored.start + (first - elements.start) * np.dtype(part.dtype).itemsize
        fields = {"first": first, "width": len(layer.elements), "offset": offset}
        return [], fields | {"obs_type": OBS_TYPES.index(part.dtype), "planes": layer.planes}

    def _pack_join(self, layer: Layer, *rows: _Row) -> tuple[list[dict], dict]:
        return [], {}

    _pack_sum = _pack_things = _pack_near = _pack_attend = _pack_join

    def _pack_pad(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        _, height, width = layer.inputs
        sizes = {"height": height, "width": width, "channels": row.width // (height * width)}
        return [], sizes | {"kernel": layer.kernel}

    def _pack_linear(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        return [self._panels(layer, row, _Row.plain(layer.outputs[0]))], {}

    def _pack_conv(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        _, picture = self._pack_pad(layer, row)
        channels, stored, kernel = layer.inputs[0], picture["channels"], layer.kernel
        line = round_up(kernel * stored, PANEL_WIDTH)
        channel, down, across = np.ogrid[:channels, :kernel, :kernel]
        window = _Row((down * line + across * stored + channel).ravel(), kernel * line)
        matrix = self._panels(layer, window, _Row.plain(layer.outputs[0]))
        return [matrix], picture | {"stride": layer.stride}

    def _pack_stamp(self, layer: Layer, _: _Row) -> tuple[list[dict], dict]:
        shapes = [*layer.tensors.values()]
        first, second = (_Row.plain(math.prod(shape[1:])) for shape in shapes[:2])
        channels = _Row.plain(layer.outputs[0])
        matrices = [self._panels(layer, first, channels, slice(0, None, 2))]
        matrices.append(self._panels(layer, second, channels, slice(1, 2)))
        return matrices, dict(zip(GRID_FIELDS, layer.outputs, strict=True))

    _pack_separable = _pack_stamp

    def _pack_survey(self, layer: Layer, _: _Row) -> tuple[list[dict], dict]:
        channels, height, width = layer.inputs
        maps = _Row.of_runs(MAPS, channels, self._unit)
        matrix = self._panels(layer, _Row.plain(height * width), maps)
        return [matrix], dict(zip(GRID_FIELDS, layer.inputs, strict=True))

    def _pack_embedding(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        ((name, (ids, size)),) = layer.tensors.items()
        table = _Row.of_runs(ids, size, self._unit)
        self._place(name, (first := self._take(table.width)) + table.places)
        self._note_matrix(layer.cut(name), first, ids, *[table.width // ids] * 2, PANEL_WIDTH)
        matrix = NO_MATRIX | {"inputs": ids, "outputs": size, "weights": first}
        return [matrix], {"first": layer.ids.start}

    def _pack_set(self, layer: Layer, *rows: _Row) -> tuple[list[dict], dict]:
        fields, features = _Row.plain(layer.inputs[1]), _Row.plain(layer.features)
        first = self._panels(layer, fields, features, slice(0, None, 2), may_round=False)
        second = self._panels(layer, features, features, slice(1, None, 2))
        return [first, second], {"slots": layer.slots}

    def _pack_norm(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        matrix = NO_MATRIX | {"inputs": 1, "outputs": row.width}
        for field, name in zip(("weights", "bias"), layer.tensors, strict=True):
            self._place(name, row.places)
            self._vectors.append((matrix, field, row.width, [name]))
        return [matrix], {}

    def _take_state(self, layer: Layer) -> dict[str, int]:
        self.state_size += layer.state_size
        return {"first": self.state_size - layer.state_size}

    def _pack_mingru(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        gates = _Row.of_runs(3, row.width, self._unit)
        return [self._panels(layer, row, gates)], self._take_state(layer)

    def _pack_lstm(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        gates = _Row.of_runs(4, row.width, self._unit)
        matrices = [self._panels(layer, row, gates, slice(i, None, 2)) for i in (0, 1)]
        return matrices, self._take_state(layer)

    def _pack_output(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        (count,), width = layer.outputs, round_up(row.width, self._unit)
        weights, first = self._take(count * width), 0
        for head in layer.heads:
            rows, name = first + np.arange(head.rows), f"{head.name}.weight"
            self._place(name, weights + rows[:, None] * width + row.places)
            self._place(f"{head.name}.bias", rows)
            own, first = weights + first * width, first + head.rows
            self._note_matrix(layer.cut(name), own, head.rows, width, width, PANEL_WIDTH)
        matrix = NO_MATRIX | {"inputs": row.width, "outputs": count, "weights": weights}
        self._vectors.append((matrix, "bias", count, [f"{x.name}.bias" for x in layer.heads]))
        return [matrix], {"first": layer.heads[0].first}

    def _pack_pick(self, layer: Layer, _: _Row, row: _Row) -> tuple[list[dict], dict]:
        x = layer.pointer
        assert x
        values = x.rows, x.each, *x.strides, x.is_declared
        fields = {"first": x.first, "pick": dict(zip(PICK_FIELDS, values, strict=True))}
        return [self._panels(layer, row, _row_after(layer, [], self._unit))], fields


_cached = functools.lru_cache(maxsize=4)(Packing)


def packing_of(architecture: Architecture, precision: str = "float32") -> Packing:
    return _cached(architecture, isa_for(precision), precision)
