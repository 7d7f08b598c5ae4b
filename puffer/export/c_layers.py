"""A network's layers as C statements. A kind of layer has a method of its name."""

import math
import string
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from puffer.errors import BadInput
from puffer.policy.architecture import FLOAT32_MAX, Architecture, Head
from puffer.policy.layers import ATTENTION_GAIN, MAPS, NEAR_POINTS, Layer, graph_of, leading_to
from puffer.policy.picks import EMPTY_LOGIT
from puffer.policy.weights import SCALING, Weights
from puffer.system.machine import round_up

PANEL = 16  # as in kernels.h.in


def literal(number: float) -> str:
    """The shortest that gives the same float32."""
    return f"{np.float32(number)!s}f"


def wrapped(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(items), 100, initial_indent="    ", subsequent_indent="    ")


class CSource:
    """A header's parts: its arrays, and those functions of kernels.h.in that are called."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._arrays: dict[str, str] = {}
        self._called: set[str] = set()

    def array(self, label: str, values: ArrayLike) -> str:
        """Gives its identifier."""
        identifier = f"{self._name}_{label.removeprefix('trunk.').replace('.', '_')}"
        flat = np.ravel(values)
        if not np.isfinite(flat).all():
            raise BadInput(f"the policy's {label} holds NaN or infinity")
        numbers = wrapped(map(literal, flat))
        definition = f"static const float {identifier}[{len(flat)}] = {{\n{numbers}}};\n"
        self._arrays[identifier] = definition  # two inputs may read one part, and share its scaling
        return identifier

    def call(self, function: str, *arguments: object) -> str:
        self._called.add(function)
        return f"{self._name}_{function}({', '.join(map(str, arguments))})"

    def statement(self, function: str, *arguments: object) -> str:
        return self.call(function, *arguments) + ";"

    def fill(self, template: str, **values: object) -> str:
        text = Path(__file__).with_name(template).read_text()
        names = {"name": self._name, "NAME": self._name.upper()}
        arrays = "\n".join(self._arrays.values())
        return string.Template(text).substitute(values, arrays=arrays, **names)

    def kernels(self) -> str:
        _, *sections = self.fill("kernels.h.in").split("//: ")
        parts = (section.partition("\n") for section in sections)
        return "".join(code for callers, _, code in parts if self._called & set(callers.split()))


def _loop(count: int, first: int = 0) -> str:
    return f"for (int i = {first}; i < {count}; i++) "


def _block(opening: str, *statements: str) -> list[str]:
    return [f"{opening}{{", *(f"    {each}" for each in statements), "}"]


class ForwardPass:
    """A layer that only the next one reads takes turns in the arrays `a` and `b`. Any other has an
    array of its own."""

    def __init__(
        self, source: CSource, net: Architecture, weights: Weights, with_value: bool = False
    ) -> None:
        self._source, self._net, self._weights = source, net, weights
        self._heads = ("actor", "critic") if with_value else ("actor",)
        graph = graph_of(net) if with_value else leading_to(graph_of(net), "actor")
        self._layers = {each.name: each for each in graph}
        self._in, self._beside, self._out, self._state = "", "", "", 0
        readers = (x for x in self._layers.values() if x.pointer or x.kind == "things")
        self._picked = {each.sources[0] for each in readers}
        self._arrays: dict[str, str] = {}

    def statements(self) -> list[str]:
        layers, arrays, sizes = list(self._layers.values()), self._arrays, dict[str, int]()
        lines, turn = ["(void)mask, (void)state;"], "a"
        for index, layer in enumerate(layers):
            is_kept = any(layer.name in (*x.sources, x.among) for x in layers[index + 2 :])
            turn = turn if is_kept else "b" if turn == "a" else "a"
            out = arrays[layer.name] = f"kept{index}" if is_kept else turn
            size = math.prod(layer.outputs) * (
                self._layers[layer.among].slots if layer.among else 1
            )
            if layer.kind != "output":  # an LSTM that follows puts its state after its input
                room = max([size, *(x.state_size for x in layers if layer.name in x.sources)])
                room += layer.slots * (1 + layer.features) * (layer.name in self._picked)
                sizes[out] = max(sizes.get(out, 0), room)
            lines += self._layer(layer)
            self._state += layer.state_size
        return [f"float {', '.join(f'{name}[{size}]' for name, size in sizes.items())};", *lines]

    def _layer(self, layer: Layer) -> list[str]:
        """One among a set's things has a row for each slot, and skips those that are not held."""

        def row(name: str) -> str:
            each, array = self._layers[name], self._arrays[name]
            is_own = layer.among and each.among == layer.among
            return f"({array} + slot * {each.outputs[0]})" if is_own else array

        self._out, self._in, self._beside, *_ = *map(row, (layer.name, *layer.sources)), "", ""
        lines: list[str] = getattr(self, f"_{layer.kind}")(layer)
        if layer.activation:
            value = self._source.call(layer.activation, f"{self._out}[i]")
            lines.append(f"{_loop(math.prod(layer.outputs))}{self._out}[i] = {value};")
        if not layer.among:
            return lines
        flags, slots = self._held(layer)
        each = f"for (int slot = 0; slot < {slots}; slot++) "
        return _block(each, f"if (({flags})[slot] == 0) continue;", *lines)

    def _held(self, layer: Layer) -> tuple[str, int]:
        """The flags of the set that it is among, and their number."""
        owner = self._layers[layer.among]
        return f"{self._arrays[owner.name]} + {owner.outputs[0]}", owner.slots

    def _things(self, layer: Layer) -> list[str]:
        (flags, slots), size = self._held(layer), layer.outputs[0]
        return [f"{_loop(size)}{self._out}[i] = ({flags})[{slots} + slot * {size} + i];"]

    def _near(self, layer: Layer) -> list[str]:
        others = self._beside, *self._held(self._layers[layer.sources[1]])
        return [self._source.statement("near", self._in, NEAR_POINTS, *others, self._out)]

    def _attend(self, layer: Layer) -> list[str]:
        things = self._in, layer.features, self._beside, *self._held(self._layers[layer.sources[0]])
        return [self._source.statement("attend", *things, literal(ATTENTION_GAIN), self._out)]

    def _input(self, layer: Layer) -> list[str]:
        first, count, size = layer.elements.start, len(layer.elements), math.prod(layer.outputs)
        if self._net.encoders[layer.part].kind in ("embedding", "set"):
            return [f"{_loop(count)}{self._out}[i] = obs[{first} + i];"]
        into = "given" if (is_stack := min(layer.planes, layer.depth) > 1) else self._out
        lines = [self._scale(layer, f"obs + {first}", count, into)]
        lines += [f"{_loop(size, first=count)}{into}[i] = 0;"] * (count < size)
        if not is_stack:
            return lines
        # The frames' channels go side by side at each pixel.
        channels, depth = layer.outputs[0], layer.depth
        frame, pixel = f"i % {channels} / {depth}", f"i / {channels}"
        place = f"{frame} * {size // layer.planes} + {pixel} * {depth} + i % {depth}"
        return _block(
            "", f"float given[{size}];", *lines, f"{_loop(size)}{self._out}[i] = given[{place}];"
        )

    def _scale(self, layer: Layer, given: str, count: int, out: str) -> str:
        """The first `count` elements of an input."""
        own = {name: self._weights[name][layer.elements.start :][:count] for name in SCALING}
        scaling = [self._source.array(f"{name}{layer.part or ''}", x) for name, x in own.items()]
        clip = literal(self._net.obs_clip or FLOAT32_MAX)
        return self._source.statement("scale", given, count, *scaling, clip, out)

    def _join(self, layer: Layer) -> list[str]:
        left, right = (math.prod(self._layers[name].outputs) for name in layer.sources)
        return [
            f"{_loop(left)}{self._out}[i] = {self._in}[i];",
            f"{_loop(right)}{self._out}[{left} + i] = {self._beside}[i];",
        ]

    def _set(self, layer: Layer) -> list[str]:
        """For the readers of its things, its outputs are followed by a flag for each slot that is
        held, and then by each slot's features."""
        (slots, fields), size, out = layer.inputs, layer.features, self._out
        first, second, first_bias, second_bias = self._tensors(layer)
        summed = f"first[i] + {self._beside}[i]" if self._beside else "first[i]"
        flags, is_picked = layer.outputs[0], layer.name in self._picked
        feature = self._source.call("relu", "second[i]")
        each = _block(
            f"for (int slot = 0; slot < {slots}; slot++) ",
            f"const float *thing = {self._in} + slot * {fields};",
            f"float scaled[{fields}], first[{size}], second[{size}];",
            "int held = 0;",
            f"{_loop(fields)}held |= thing[i] != 0;",
            *[f"{out}[{flags} + slot] = (float)held;"] * is_picked,
            "if (!held) continue;",
            "count++;",
            self._scale(self._layers[layer.sources[0]], "thing", fields, "scaled"),
            self._product(f"{layer.name}.first", first, first_bias, "scaled", "first"),
            f"{_loop(size)}first[i] = {self._source.call('relu', summed)};",
            self._product(f"{layer.name}.second", second, second_bias, "first", "second"),
            self._source.statement("pool", "second", size, out),
            *[f"{_loop(size)}{out}[{flags + slots} + slot * {size} + i] = {feature};"] * is_picked,
        )
        mean = f"{_loop(2 * size, first=size)}{out}[i] /= (float)(count ? count : 1);"
        return _block("", "int count = 0;", f"{_loop(2 * size)}{out}[i] = 0;", *each, mean)

    def _product(
        self, name: str, matrix: np.ndarray, bias: ArrayLike, given: str, out: str, *mask: object
    ) -> str:
        matrix = matrix.reshape(len(matrix), -1)
        outputs, inputs = matrix.shape
        padded = np.pad(matrix, [(0, round_up(outputs, PANEL) - outputs), (0, 0)])
        panels = padded.reshape(-1, PANEL, inputs).swapaxes(1, 2)
        weights = self._source.array(f"{name}.weight", panels)
        biases = self._source.array(f"{name}.bias", bias)
        return self._source.statement(
            "legal" if mask else "linear", *mask, given, inputs, weights, biases, outputs, out
        )

    def _tensors(self, layer: Layer) -> list[np.ndarray]:
        return [self._weights[name] for name in layer.tensors]

    def _linear(self, layer: Layer) -> list[str]:
        matrix, bias, *_ = *self._tensors(layer), np.zeros(1)  # a score has none
        return [self._product(layer.name, matrix, bias, self._in, self._out)]

    def _output(self, layer: Layer) -> list[str]:
        heads = (head for head in layer.heads if head.name in self._heads)
        return [line for head in heads for line in self._head(head)]

    def _head(self, head: Head) -> list[str]:
        lines, row = [], 0
        for index, run in enumerate(head.runs):
            rows, name = slice(row, row := row + len(run)), f"{head.name}{index or ''}"
            matrix, bias = (self._weights[f"{head.name}.{x}"][rows] for x in ("weight", "bias"))
            flags = min(run.stop, self._net.mask_size) - run.start
            mask = (f"mask ? mask + {run.start} : mask", flags) if flags >= PANEL else ()
            lines.append(
                self._product(name, matrix, bias, self._in, f"outputs + {run.start}", *mask)
            )
        return lines

    def _pick(self, layer: Layer) -> list[str]:
        pointer, rows, size = layer.pointer, self._layers[layer.sources[0]], layer.features
        assert pointer
        matrix, bias = self._tensors(layer)
        query, flags = f"{self._out} + j * {size}", rows.outputs[0]
        if rows.kind == "set":
            features = f"{self._in} + {flags + rows.slots} + row * {size}"
            product = self._source.call("dot", features, 1, query, size)
            empty = literal(EMPTY_LOGIT if pointer.is_declared else 0)
            is_held = f"row < {rows.slots} && {self._in}[{flags} + row] != 0"
            logit = f"{is_held} ? {product} : {empty}"
        else:
            logit = self._source.call("dot", f"{self._in} + row", pointer.rows, query, size)
        entry = "{} + row * {} + j * {}".format(pointer.first, *pointer.strides)
        return [
            self._product(layer.name, matrix, bias, self._beside, self._out),
            *_block(
                _loop(len(pointer.outputs)),
                f"const int row = i / {pointer.each}, j = i % {pointer.each};",
                f"const int entry = {entry}, is_legal = !mask || mask[entry];",
                f"outputs[entry] {'=' if pointer.is_declared else '+='} !is_legal ? 0 : {logit};",
            ),
        ]

    def _embedding(self, layer: Layer) -> list[str]:
        count, size = layer.outputs
        table = self._source.array(f"{layer.name}.table", self._tensors(layer))
        ids = layer.ids.start, len(layer.ids)
        return [self._source.statement("embedding", self._in, count, *ids, table, size, self._out)]

    def _norm(self, layer: Layer) -> list[str]:
        arrays = (self._source.array(name, self._weights[name]) for name in layer.tensors)
        return [self._source.statement("norm", self._in, layer.outputs[0], *arrays, self._out)]

    def _sum(self, layer: Layer) -> list[str]:
        return [
            f"{_loop(math.prod(layer.outputs))}{self._out}[i] = {self._in}[i] + {self._beside}[i];"
        ]

    def _take_picture(self, layer: Layer) -> tuple[int, int, int]:
        """The strides of its channels, lines and pixels. What it gives has its channels first."""
        channels, height, width = layer.inputs
        is_last = self._layers[layer.sources[0]].depth > 1
        return (1, width * channels, channels) if is_last else (height * width, width, 1)

    def _pad(self, layer: Layer) -> list[str]:
        (_, height, width), (_, down, across) = layer.inputs, layer.outputs
        before, strides = layer.margins[0], self._take_picture(layer)
        place = " + ".join(f"{x} * {step}" for x, step in zip("cyx", strides, strict=True))
        return _block(
            _loop(math.prod(layer.outputs)),
            f"const int c = i / {down * across}, y = i / {across} % {down} - {before};",
            f"const int x = i % {across} - {before};",
            f"const int inside = y >= 0 && y < {height} && x >= 0 && x < {width};",
            f"{self._out}[i] = inside ? {self._in}[{place}] : 0.0f;",
        )

    def _conv(self, layer: Layer) -> list[str]:
        channels, (count, down, across) = layer.inputs[0], layer.outputs
        strides = self._take_picture(layer)
        matrix, bias = self._tensors(layer)
        offset = f"i / {across} * strides[1] + i % {across} * strides[2]"
        corner = f"{self._in} + {layer.stride} * ({offset})"
        return _block(
            _loop(down * across),
            f"const int strides[] = {{{', '.join(map(str, strides))}}};",
            f"float window[{channels * layer.kernel**2}], pixel[{count}];",
            self._source.statement("window", corner, "strides", channels, layer.kernel, "window"),
            self._product(layer.name, matrix, bias, "window", "pixel"),
            f"for (int j = 0; j < {count}; j++) {self._out}[j * {down * across} + i] = pixel[j];",
        )

    def _over_cells(self, layer: Layer, weighed: str, added: str, *before: str) -> list[str]:
        """Each gives a product of `weighed`, plus `added`. `around` holds it and its neighbours."""
        (channels, height, width), count = layer.inputs, layer.outputs[0]
        matrix, _, bias = self._tensors(layer)
        sizes = *self._take_picture(layer), channels, height, width
        at = f"j * {height * width} + i"
        return _block(
            _loop(height * width),
            f"float around[{9 * channels}], cell[{count}];",
            self._source.statement("neighbours", self._in, *sizes, "i", "around"),
            *before,
            self._product(layer.name, matrix, bias, weighed, "cell"),
            f"for (int j = 0; j < {count}; j++) {self._out}[{at}] = cell[j] + {added}[{at}];",
        )

    def _stamp(self, layer: Layer) -> list[str]:
        places = self._source.array(f"{layer.name}.places", self._tensors(layer)[1])
        return self._over_cells(layer, "around", places)

    def _separable(self, layer: Layer) -> list[str]:
        filters = self._source.array(f"{layer.name}.filters", self._tensors(layer)[1])
        own = self._source.call("dot", "around + 9 * j", 1, f"{filters} + 9 * j", 9)
        count = layer.outputs[0]
        filtering = f"for (int j = 0; j < {count}; j++) filtered[j] = {own};"
        return self._over_cells(layer, "filtered", self._in, f"float filtered[{count}];", filtering)

    def _survey(self, layer: Layer) -> list[str]:
        maps = self._source.array(f"{layer.name}.maps", self._tensors(layer))
        sizes = layer.inputs[0], math.prod(layer.inputs[1:]), maps, MAPS
        return [self._source.statement("survey", self._in, *sizes, self._out)]

    def _mingru(self, layer: Layer) -> list[str]:
        (matrix,), size, state = self._tensors(layer), layer.outputs[0], f"state + {self._state}"
        return _block(
            "",
            f"float gates[{3 * size}];",
            self._product(layer.name, matrix, np.zeros(3 * size), self._in, "gates"),
            self._source.statement("mingru", self._in, size, "gates", state, self._out),
        )

    def _lstm(self, layer: Layer) -> list[str]:
        """One product takes the input and, after it, the last output."""
        from_input, from_state, *biases = self._tensors(layer)
        matrix, bias = np.hstack([from_input, from_state]), np.add(*biases)
        size, state = layer.outputs[0], f"state + {self._state}"
        return _block(
            "",
            f"float gates[{4 * size}];",
            f"{_loop(size)}{self._in}[{size} + i] = ({state})[i];",
            self._product(layer.name, matrix, bias, self._in, "gates"),
            self._source.statement("lstm", size, "gates", state, self._out),
        )
