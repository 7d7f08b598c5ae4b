"""A built-in network's actor as one C header, written from its list of layers."""

import math
import re
import string
import textwrap
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from puffer.errors import BadInput
from puffer.policy.architecture import FLOAT32_MAX, Architecture
from puffer.policy.layers import Layer, towers_of
from puffer.policy.weights import Weights

PANEL = 16  # as in kernels.h.in
TOLERANCE = 1e-3  # of the self-test, relative to the largest output


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise BadInput(
            f"--name must be a C identifier, of a letter and up to 39 more: not {name[:200]!r}"
        )


def literal(number: float) -> str:
    """The shortest that gives the same float32."""
    return f"{np.float32(number)!s}f"


def wrapped(items: list[str]) -> str:
    return textwrap.fill(", ".join(items), 100, initial_indent="    ", subsequent_indent="    ")


class _Source:
    """Gathers arrays, statements, and the sections of kernels.h.in that they need."""

    def __init__(self, name: str) -> None:
        self.name, self.sections = name, {"always"}
        self.arrays: list[str] = []

    def array(self, label: str, values: ArrayLike) -> str:
        """Gives its identifier."""
        name, flat = (
            f"{self.name}_{re.sub(r'^trunk.', '', label).replace('.', '_')}",
            np.ravel(values),
        )
        if not np.isfinite(flat).all():
            raise BadInput(f"the policy's {label} holds NaN or infinity")
        self.arrays.append(
            f"static const float {name}[{len(flat)}] = {{\n{wrapped([*map(literal, flat)])}}};\n"
        )
        return name

    def call(self, section: str, function: str, *arguments: object) -> str:
        self.sections.add(section)
        return f"{self.name}_{function}({', '.join(map(str, arguments))})"

    def fill(self, template: str, **values: object) -> str:
        text = Path(__file__).with_name(template).read_text()
        return string.Template(text).substitute(values, name=self.name, NAME=self.name.upper())

    def kernels(self) -> str:
        _, *sections = self.fill("kernels.h.in").split("//: ")
        parts = (section.partition("\n") for section in sections)
        return "".join(code for needs, _, code in parts if self.sections & set(needs.split()))


class _Forward:
    """Each layer reads `a` and writes `b`, and then they swap."""

    def __init__(self, source: _Source, net: Architecture, weights: Weights) -> None:
        self._source, self._net, self._weights = source, net, weights
        self._in, self._out, self._state = "a", "b", 0
        self._channels_last = len(net.obs_shape) == 3 and not net.channels_first

    def statements(self) -> list[str]:
        tower = towers_of(self._net)[0]
        widest = max(
            self._net.obs_size, *(max(math.prod(each.outputs), each.state_size) for each in tower)
        )
        lines = [f"float a[{widest}], b[{widest}];", "(void)state;", *self._inputs()]
        for layer in tower:
            lines += getattr(self, f"_{layer.kind}")(layer)
            self._in, self._out = self._out, self._in
            self._state += layer.state_size
            if layer.activation:
                value = self._source.call(layer.activation, layer.activation, f"{self._in}[i]")
                lines.append(
                    f"for (int i = 0; i < {math.prod(layer.outputs)}; i++) {self._in}[i] = {value};"
                )
        return lines

    def _inputs(self) -> list[str]:
        net, source = self._net, self._source
        seen = net.obs_size - net.critic_only_inputs
        if net.encoder == "embedding":
            return [f"for (int i = 0; i < {seen}; i++) a[i] = obs[i];"]
        scaling = (
            source.array(name, self._weights[name][:seen]) for name in ("obs_offset", "obs_scale")
        )
        lines = [
            source.call(
                "scaled", "scale", "obs", seen, *scaling, literal(net.obs_clip or FLOAT32_MAX), "a"
            )
            + ";"
        ]
        return lines + [f"for (int i = {seen}; i < {net.obs_size}; i++) a[i] = 0;"] * (
            seen < net.obs_size
        )

    def _product(
        self, label: str, matrix: np.ndarray, bias: ArrayLike, given: str, out: str
    ) -> str:
        outputs, inputs = matrix.reshape(len(matrix), -1).shape
        padded = np.pad(matrix.reshape(outputs, inputs), [(0, -outputs % PANEL), (0, 0)])
        panels = self._source.array(
            f"{label}.weight", padded.reshape(-1, PANEL, inputs).swapaxes(1, 2)
        )
        biases = self._source.array(f"{label}.bias", bias)
        return (
            self._source.call("always", "linear", given, inputs, panels, biases, outputs, out) + ";"
        )

    def _tensors(self, layer: Layer) -> list[np.ndarray]:
        return [self._weights[name] for name in layer.tensors]

    def _linear(self, layer: Layer) -> list[str]:
        matrix, bias = self._tensors(layer)
        return [self._product(layer.name, matrix, bias, self._in, self._out)]

    def _output(self, layer: Layer) -> list[str]:
        return [
            self._product(
                "actor",
                self._weights["actor.weight"],
                self._weights["actor.bias"],
                self._in,
                "outputs",
            )
        ]

    def _embedding(self, layer: Layer) -> list[str]:
        (count, size), table = (
            layer.outputs,
            self._source.array(f"{layer.name}.table", self._tensors(layer)),
        )
        return [
            self._source.call(
                "embedding",
                "embedding",
                self._in,
                count,
                layer.ids.start,
                len(layer.ids),
                table,
                size,
                self._out,
            )
            + ";"
        ]

    def _norm(self, layer: Layer) -> list[str]:
        arrays = (self._source.array(name, self._weights[name]) for name in layer.tensors)
        return [
            self._source.call("norm", "norm", self._in, layer.outputs[0], *arrays, self._out) + ";"
        ]

    def _conv(self, layer: Layer) -> list[str]:
        """Its channels come first, as in torch."""
        (channels, height, width), (count, down, across) = layer.inputs, layer.outputs
        strides = (
            (1, width * channels, channels) if self._channels_last else (height * width, width, 1)
        )
        self._channels_last, (matrix, bias) = False, self._tensors(layer)
        corner = (
            f"{self._in} + {layer.stride} * (i / {across} * strides[1] + i % {across} * strides[2])"
        )
        return _block(
            f"for (int i = 0; i < {down * across}; i++) ",
            f"const int strides[] = {{{', '.join(map(str, strides))}}};",
            f"float window[{channels * layer.kernel**2}], pixel[{count}];",
            self._source.call("conv", "window", corner, "strides", channels, layer.kernel, "window")
            + ";",
            self._product(layer.name, matrix, bias, "window", "pixel"),
            f"for (int j = 0; j < {count}; j++) {self._out}[j * {down * across} + i] = pixel[j];",
        )

    def _mingru(self, layer: Layer) -> list[str]:
        (matrix,), size = self._tensors(layer), layer.outputs[0]
        return _block(
            "",
            f"float gates[{3 * size}];",
            self._product(layer.name, matrix, np.zeros(3 * size), self._in, "gates"),
            self._source.call(
                "mingru", "mingru", self._in, size, "gates", f"state + {self._state}", self._out
            )
            + ";",
        )

    def _lstm(self, layer: Layer) -> list[str]:
        """One product takes the input and, after it, the last output."""
        tensors, size, state = self._tensors(layer), layer.outputs[0], f"state + {self._state}"
        return _block(
            "",
            f"float gates[{4 * size}];",
            f"for (int i = 0; i < {size}; i++) {self._in}[{size} + i] = ({state})[i];",
            self._product(
                layer.name, np.hstack(tensors[:2]), tensors[2] + tensors[3], self._in, "gates"
            ),
            self._source.call("lstm", "lstm", size, "gates", state, self._out) + ";",
        )


def _block(opening: str, *statements: str) -> list[str]:
    return [f"{opening}{{", *(f"    {each}" for each in statements), "}"]


def _choice(source: _Source, net: Architecture, weights: Weights) -> list[str]:
    lines = ["(void)mask;"] * net.continuous
    for dim, size in enumerate(net.action_sizes):
        if net.continuous:
            centre, radius = map(literal, net.action_units[dim])
            spread, noise = (
                literal(np.exp(weights["log_std"][dim])),
                source.call("continuous", "normal", "rng"),
            )
            value = f"{centre} + {radius} * (outputs[{dim}] + (rng ? {spread} * {noise} : 0))"
            if net.action_low:
                value = source.call(
                    "always",
                    "clamp",
                    value,
                    literal(net.action_low[dim]),
                    literal(net.action_high[dim]),
                )
        else:
            first, start = (
                sum(net.action_sizes[:dim]),
                net.action_starts[dim] if net.action_starts else 0,
            )
            chosen = source.call(
                "discrete",
                "choose",
                f"outputs + {first}",
                f"mask ? mask + {first} : mask",
                size,
                "rng",
            )
            value = f"(float)({start} + {chosen})"
        lines.append(f"actions[{dim}] = {value};")
    return lines


def _self_test(name: str, net: Architecture, weights: Weights) -> str:
    """The expected outputs come from torch."""
    import torch

    from puffer.policy.module import loaded_policy

    rng, source, policy = np.random.default_rng(0), _Source(name), loaded_policy(net, weights)
    obs = weights["obs_offset"] + rng.uniform(-1, 1, net.obs_size) / np.where(
        weights["obs_scale"], weights["obs_scale"], 1
    )
    if net.encoder == "embedding":
        obs = np.floor(rng.uniform(net.first_id, net.first_id + net.ids, net.obs_size))
    example, state = (
        torch.tensor(obs[None], dtype=torch.float32),
        torch.zeros(1, policy.actor_state_size),
    )
    with torch.no_grad():
        outputs, _ = policy.actor_outputs(example, policy.actor_outputs(example, state)[1])
    source.array("example_obs", example)
    source.array("example_outputs", outputs)
    tolerance = literal(TOLERANCE * float(outputs.abs().max()) + 1e-6)
    return source.fill("self_test.h.in", arrays="\n".join(source.arrays), tolerance=tolerance)


def c_header(net: Architecture, weights: Weights, name: str, self_test: bool = True) -> str:
    check_name(name)
    if not net.is_built_in:
        raise BadInput(
            f"policy.network = {net.network} runs only in torch: export it with --format=onnx"
        )
    source = _Source(name)
    forward, choice = _Forward(source, net, weights).statements(), _choice(source, net, weights)
    return source.fill(
        "header.h.in",
        obs_size=net.obs_size,
        state_size=sum(layer.state_size for layer in towers_of(net)[0]),
        action_dims=len(net.action_sizes),
        outputs=net.outputs,
        kernels=source.kernels().rstrip() + "\n",
        arrays="\n".join(source.arrays),
        forward=textwrap.indent("\n".join(forward), "    "),
        choice=textwrap.indent("\n".join(choice), "    "),
        self_test=_self_test(name, net, weights) if self_test else "",
    )
