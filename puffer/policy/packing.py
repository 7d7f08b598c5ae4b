"""The list of layers as C takes it, and where each weight lies in C's one array. See nn.h."""

import functools
import math
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer._core.bindings import ACTIVATIONS, LAYER_KINDS, PANEL_WIDTH
from puffer.building.isa import current_isa
from puffer.building.isa_table import ISAS
from puffer.policy.architecture import Architecture
from puffer.policy.layers import Layer, Tower, tensors_of, towers_of
from puffer.system.sizes import round_up

NO_MATRIX = {"inputs": 0, "outputs": 0, "weights": -1, "bias": -1, "transposed": -1}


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


def _row_after(layer: Layer, unit: int) -> _Row:
    if layer.kind == "embedding":
        ids, size = layer.outputs
        return _Row.of_runs(ids, size, unit)
    if layer.kind == "conv":
        channels, pixels = layer.outputs[0], math.prod(layer.outputs[1:])
        last = _Row.of_runs(pixels, channels, unit)
        return _Row(last.places.reshape(pixels, channels).T.ravel(), last.width)
    return _Row.plain(sum(layer.outputs))


class Packing:
    """All the matrices come first, so that under Muon the rest is one run for Adam."""

    def __init__(self, net: Architecture, isa: str) -> None:
        self.architecture, self._unit = net, ISAS[isa].width_unit
        self.places: dict[str, np.ndarray] = {}  # int32, shaped as each tensor
        self._shapes = tensors_of(net) if net.is_built_in else {}
        self._matrix_floats = self._vector_floats = self.state_size = 0
        if net.is_built_in:  # once to learn where the matrices end, and once more for good
            self._describe_towers()
        self.first_vector = self._vector_floats = self._matrix_floats
        self._matrix_floats = self.state_size = 0
        towers = self._describe_towers() if net.is_built_in else []
        log_std = self._take_vector(net.outputs * net.continuous)
        if "log_std" in self._shapes:
            self._place("log_std", log_std + np.arange(net.outputs))
        self.parameters = self._vector_floats
        # For a network that is not built in, this serves for sampling and advantages alone.
        self.core = bindings.Network(
            *(isa, net.obs_size, net.obs_dtype == "uint8", net.obs_clip or math.inf),
            *(net.channels_first, net.action_sizes, net.continuous, net.masked),
            net.action_units,
            *(towers, self.state_size, self.parameters, log_std),
        )

    def _take_matrix(self, floats: int) -> int:
        first, self._matrix_floats = self._matrix_floats, self._matrix_floats + round_up(floats, 16)
        return first

    def _take_vector(self, floats: int) -> int:
        first = self._vector_floats
        self._vector_floats += round_up(floats, self._unit)
        return first

    def _place(self, name: str, places: np.ndarray) -> None:
        self.places[name] = places.astype(np.int32).reshape(self._shapes[name])

    def _describe_towers(self) -> list[tuple[int, list[dict]]]:
        net = self.architecture
        seen = (net.obs_size - net.critic_only_inputs, net.obs_size)
        return [(n, self._describe(tower)) for n, tower in zip(seen, towers_of(net), strict=False)]

    def _describe(self, tower: Tower) -> list[dict]:
        described, row = [], _Row.plain(math.prod(tower[0].inputs))
        for layer in tower:
            fields = {"kind": LAYER_KINDS.index(layer.kind), "first": 0}
            fields |= {"activation": ACTIVATIONS.index(layer.activation)}
            fields |= dict.fromkeys(("height", "width", "channels", "kernel", "stride"), 0)
            matrices, more = getattr(self, f"_pack_{layer.kind}")(layer, row)
            row = _row_after(layer, self._unit)
            matrices = [*(NO_MATRIX | each for each in matrices), NO_MATRIX][:2]
            described.append(fields | more | {"outputs": row.width, "matrices": matrices})
        return described

    def _panels(self, names: list[str], inputs: _Row, outputs: _Row) -> dict[str, int]:
        """Lays out a weight and any bias as a PufMatrix."""
        depth = round_up(inputs.width, self._unit)
        matrix = {"inputs": inputs.width, "outputs": outputs.width}
        matrix["weights"] = self._take_matrix(round_up(outputs.width, PANEL_WIDTH) * depth)
        panels, within = np.divmod(outputs.places, PANEL_WIDTH)
        columns = matrix["weights"] + panels * depth * PANEL_WIDTH + within
        self._place(
            names[0],
            columns.astype(np.int32)[:, None] + (inputs.places * PANEL_WIDTH).astype(np.int32),
        )
        for bias in names[1:]:
            matrix["bias"] = self._take_vector(outputs.width)
            self._place(bias, matrix["bias"] + outputs.places)
        return matrix

    # Each kind gives its matrices, and its other fields.

    def _pack_linear(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        return [self._panels([*layer.tensors], row, _Row.plain(layer.outputs[0]))], {}

    def _pack_conv(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        (channels, height, width), kernel = layer.inputs, layer.kernel
        stored = row.width // (height * width)
        line = round_up(kernel * stored, PANEL_WIDTH)
        channel, down, across = np.ogrid[:channels, :kernel, :kernel]
        window = _Row((down * line + across * stored + channel).ravel(), kernel * line)
        matrix = self._panels([*layer.tensors], window, _Row.plain(layer.outputs[0]))
        sizes = {"height": height, "width": width, "channels": stored}
        return [matrix], sizes | {"kernel": kernel, "stride": layer.stride}

    def _pack_embedding(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        ((name, (ids, size)),) = layer.tensors.items()
        table = _Row.of_runs(ids, size, self._unit)
        self._place(name, (first := self._take_matrix(table.width)) + table.places)
        return [{"inputs": ids, "outputs": size, "weights": first}], {"first": layer.ids.start}

    def _pack_norm(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        matrix = {"inputs": 1, "outputs": row.width}
        for field, name in zip(("weights", "bias"), layer.tensors, strict=True):
            matrix[field] = self._take_vector(row.width)
            self._place(name, matrix[field] + row.places)
        return [matrix], {}

    def _take_state(self, layer: Layer) -> dict[str, int]:
        self.state_size += layer.state_size
        return {"first": self.state_size - layer.state_size}

    def _pack_mingru(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        gates = _Row.of_runs(3, row.width, self._unit)
        return [self._panels([*layer.tensors], row, gates)], self._take_state(layer)

    def _pack_lstm(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        names, gates = [*layer.tensors], _Row.of_runs(4, row.width, self._unit)
        return [self._panels(names[i::2], row, gates) for i in (0, 1)], self._take_state(layer)

    def _pack_output(self, layer: Layer, row: _Row) -> tuple[list[dict], dict]:
        count, width = sum(layer.outputs), round_up(row.width, self._unit)
        weights, bias = self._take_matrix(count * width), self._take_vector(count)
        for head, rows in zip(
            ("actor", "critic"), np.split(np.arange(count), layer.outputs[:1]), strict=True
        ):
            if len(rows):
                self._place(f"{head}.weight", weights + rows[:, None] * width + row.places)
                self._place(f"{head}.bias", bias + rows)
        matrix = {"inputs": row.width, "outputs": count, "weights": weights, "bias": bias}
        return [matrix], {"first": 0 if layer.outputs[0] else self.architecture.outputs}


_cached = functools.lru_cache(maxsize=4)(Packing)


def packing_of(architecture: Architecture) -> Packing:
    return _cached(architecture, current_isa())
