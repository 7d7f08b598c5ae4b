"""A built-in network's actor as one C header."""

import re
import textwrap

import numpy as np

from puffer.errors import BadInput
from puffer.export.c_layers import ForwardPass
from puffer.export.c_source import CSource, literal
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of, leading_to
from puffer.policy.weights import Weights

TOLERANCE = 1e-3  # of the self-test, relative to the largest output


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise BadInput(
            f"--name must be a C identifier, of a letter and up to 39 more: not {name[:200]!r}"
        )


def c_header(net: Architecture, weights: Weights, name: str, self_test: bool = True) -> str:
    check_name(name)
    if not net.is_built_in:
        raise BadInput(
            f"policy.network = {net.network} runs only in torch: export it with --format=onnx"
        )
    source = CSource(name)
    forward = ForwardPass(source, net, weights).statements()
    choice = _box_actions(source, net, weights) if net.continuous else _choices(source, net)
    return source.fill(
        "header.h.in",
        obs_size=net.obs_size,
        state_size=sum(layer.state_size for layer in leading_to(graph_of(net), "actor")),
        action_dims=len(net.action_sizes),
        outputs=net.outputs,
        kernels=source.kernels().rstrip() + "\n",
        forward=textwrap.indent("\n".join(forward), "    "),
        choice=textwrap.indent("\n".join(choice), "    "),
        self_test=_self_test(name, net, weights) if self_test else "",
    )


def _box_actions(source: CSource, net: Architecture, weights: Weights) -> list[str]:
    lines = ["(void)mask;"]
    for dim, spread in enumerate(np.exp(weights["log_std"])):
        centre, radius = map(literal, net.action_units[dim])
        noise = f"{literal(spread)} * {source.call('normal', 'rng')}"
        value = f"{centre} + {radius} * (outputs[{dim}] + (rng ? {noise} : 0))"
        if net.action_low:
            bounds = literal(net.action_low[dim]), literal(net.action_high[dim])
            value = source.call("clamp", value, *bounds)
        lines.append(f"actions[{dim}] = {value};")
    return lines


def _choices(source: CSource, net: Architecture) -> list[str]:
    lines = []
    for dim, size in enumerate(net.action_sizes):
        first = sum(net.action_sizes[:dim])
        start = net.action_starts[dim] if net.action_starts else 0
        mask = f"mask ? mask + {first} : mask"
        chosen = source.call("choose", f"outputs + {first}", mask, size, "rng")
        lines.append(f"actions[{dim}] = (float)({start} + {chosen});")
    return lines


def _example_obs(net: Architecture, weights: Weights) -> np.ndarray:
    """Of the size that the policy was trained on."""
    rng = np.random.default_rng(0)
    if net.encoder == "embedding":
        return np.floor(rng.uniform(net.first_id, net.first_id + net.ids, net.obs_size))
    scale = np.where(weights["obs_scale"], weights["obs_scale"], 1)
    obs: np.ndarray = weights["obs_offset"] + rng.uniform(-1, 1, net.obs_size) / scale
    return obs


def _self_test(name: str, net: Architecture, weights: Weights) -> str:
    """The expected outputs come from torch, after two steps on the example."""
    import torch

    from puffer.policy.module import loaded_policy

    policy, source = loaded_policy(net, weights), CSource(name)
    example = torch.tensor(_example_obs(net, weights)[None], dtype=torch.float32)
    with torch.no_grad():
        *_, state = policy(example)
        outputs, *_ = policy(example, state)
    source.array("example_obs", example)
    source.array("example_outputs", outputs)
    tolerance = literal(TOLERANCE * float(outputs.abs().max()) + 1e-6)
    return source.fill("self_test.h.in", tolerance=tolerance)
