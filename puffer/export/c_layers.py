"""The actor's layers as C statements. A kind of layer has a method of its name."""

import math

import numpy as np
from numpy.typing import ArrayLike

from puffer.export.c_source import CSource, literal
from puffer.policy.architecture import FLOAT32_MAX, Architecture
from puffer.policy.layers import Layer, graph_of, leading_to
from puffer.policy.weights import SCALING, Weights
from puffer.system.sizes import round_up

PANEL = 16  # as in kernels.h.in


def _loop(count: int, first: int = 0) -> str:
    return f"for (int i = {first}; i < {count}; i++) "


def _block(opening: str, *statements: str) -> list[str]:
    return [f"{opening}{{", *(f"    {each}" for each in statements), "}"]


class ForwardPass:
    """Each layer reads one of the arrays `a` and `b` and writes the other.

    `kept` holds what goes round a residual block.
    """

    def __init__(self, source: CSource, net: Architecture, weights: Weights) -> None:
        self._source, self._net, self._weights = source, net, weights
        self._in, self._out, self._state = "a", "b", 0
        self._channels_last = len(net.obs_shape) == 3 and not net.channels_first

    def statements(self) -> list[str]:
        _, *chain = leading_to(graph_of(self._net), "actor")
        sizes = (max(math.prod(layer.outputs), layer.state_size) for layer in chain)
        widest = max(self._net.obs_size, *sizes)
        lines = [f"float a[{widest}], b[{widest}];", "(void)state;", *self._inputs()]
        skipping = {layer.sources[0]: layer for layer in chain if layer.kind == "sum"}
        if skipping:
            lines.append(f"float kept[{max(math.prod(x.outputs) for x in skipping.values())}];")
        for layer in chain:
            lines += getattr(self, f"_{layer.kind}")(layer)
            self._in, self._out = self._out, self._in
            self._state += layer.state_size
            if layer.activation:
                value = self._source.call(layer.activation, f"{self._in}[i]")
                lines.append(f"{_loop(math.prod(layer.outputs))}{self._in}[i] = {value};")
            if layer.name in skipping:
                lines.append(f"{_loop(math.prod(layer.outputs))}kept[i] = {self._in}[i];")
        return lines

    def _inputs(self) -> list[str]:
        net, source = self._net, self._source
        seen = net.obs_size - net.critic_only_inputs
        if net.encoder == "embedding":
            return [f"{_loop(seen)}a[i] = obs[i];"]
        scaling = (source.array(name, self._weights[name][:seen]) for name in SCALING)
        clip = literal(net.obs_clip or FLOAT32_MAX)
        lines = [source.statement("scale", "obs", seen, *scaling, clip, "a")]
        if seen < net.obs_size:
            lines.append(f"{_loop(net.obs_size, first=seen)}a[i] = 0;")
        return lines

    def _product(self, name: str, matrix: np.ndarray, bias: ArrayLike, given: str, out: str) -> str:
        matrix = matrix.reshape(len(matrix), -1)
        outputs, inputs = matrix.shape
        padded = np.pad(matrix, [(0, round_up(outputs, PANEL) - outputs), (0, 0)])
        panels = padded.reshape(-1, PANEL, inputs).swapaxes(1, 2)
        weights = self._source.array(f"{name}.weight", panels)
        biases = self._source.array(f"{name}.bias", bias)
        return self._source.statement("linear", given, inputs, weights, biases, outputs, out)

    def _tensors(self, layer: Layer) -> list[np.ndarray]:
        return [self._weights[name] for name in layer.tensors]

    def _linear(self, layer: Layer) -> list[str]:
        matrix, bias = self._tensors(layer)
        return [self._product(layer.name, matrix, bias, self._in, self._out)]

    def _output(self, layer: Layer) -> list[str]:
        matrix, bias = self._weights["actor.weight"], self._weights["actor.bias"]
        return [self._product("actor", matrix, bias, self._in, "outputs")]

    def _embedding(self, layer: Layer) -> list[str]:
        count, size = layer.outputs
        table = self._source.array(f"{layer.name}.table", self._tensors(layer))
        ids = layer.ids.start, len(layer.ids)
        return [self._source.statement("embedding", self._in, count, *ids, table, size, self._out)]

    def _norm(self, layer: Layer) -> list[str]:
        arrays = (self._source.array(name, self._weights[name]) for name in layer.tensors)
        return [self._source.statement("norm", self._in, layer.outputs[0], *arrays, self._out)]

    def _sum(self, layer: Layer) -> list[str]:
        return [f"{_loop(math.prod(layer.outputs))}{self._out}[i] = kept[i] + {self._in}[i];"]

    def _take_picture(self, layer: Layer) -> tuple[int, int, int]:
        """The strides of its channels, lines and pixels. What it gives has its channels first."""
        channels, height, width = layer.inputs
        is_last, self._channels_last = self._channels_last, False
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
