"""A built-in network as one C header."""

import math
import re
import textwrap

import numpy as np

from puffer._core.bindings import GREEDY
from puffer.envs.vector.interface import ANGLE, BOX, CHOICE
from puffer.errors import BadInput
from puffer.experience.search import Search
from puffer.export.c_layers import CSource, ForwardPass, literal
from puffer.policy.architecture import FLOAT32_MAX, LOG_STD_BOUNDS, Architecture
from puffer.policy.layers import graph_of, leading_to
from puffer.policy.packing import packing_of
from puffer.policy.picks import EMPTY_LOGIT
from puffer.policy.weights import PackedWeights, Weights
from puffer.system.text import BUNDLED

OUTPUTS = "the choices' logits, then the boxes' means, then a direction's x and y for each angle"
SQUASHED_OUTPUTS = "the choices' logits, then the boxes' means and their log stds, before the tanh"
ONE_HOT = "Each discrete value is one-hot: a 1 in its own place, and a 0 for each other value."
TOLERANCE = 1e-3  # of the self-test, relative to the largest output


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise BadInput(
            f"--name must be a C identifier, of a letter and up to 39 more: not {name[:200]!r}"
        )


def c_header(
    net: Architecture,
    weights: Weights,
    name: str,
    self_test: bool = True,
    value_scale: float | None = None,
    search: Search | None = None,
) -> str:
    """Without a `value_scale`, it has no critic, and so no search."""
    check_name(name)
    if not net.is_built_in:
        raise BadInput(
            f"policy.network = {net.settings.network} runs only in torch: "
            "export it with --format=onnx"
        )
    source = CSource(name)
    forward = ForwardPass(source, net, weights).statements()
    memory = sum(layer.state_size for layer in leading_to(graph_of(net), "actor"))
    extras = ""
    if value_scale:
        assess = ForwardPass(source, net, weights, with_value=True).statements()
        size, scale = sum(layer.state_size for layer in graph_of(net)), literal(value_scale)
        extras = source.fill("value.h.in", assess=_indented(assess), scale=scale, state_size=size)
        extras += _search(source, net, search) if search else ""
    choice = [f"{name}_forward(obs, mask, state, outputs);", *_actions(source, net, weights)]
    if net.hold_size:
        choice = _holding(net, memory, choice)
    return source.fill(
        "header.h.in",
        obs_size=net.obs_size,
        state_size=memory + net.hold_size,
        action_dims=len(net.action_sizes),
        outputs=net.outputs,
        meaning=SQUASHED_OUTPUTS if net.is_squashed else OUTPUTS,
        mask_size=sum(net.choice_sizes),
        parts="".join(f"// {line}\n" for line in _parts(net)),
        kernels=source.kernels().rstrip() + "\n",
        forward=_indented(forward),
        choice=_indented(choice),
        extras=extras,
        self_test=_self_test(name, net, weights) if self_test else "",
    )


def _indented(statements: list[str]) -> str:
    return textwrap.indent("\n".join(statements), "    ")


def _search(source: CSource, net: Architecture, search: Search) -> str:
    if net.hold_size:
        raise BadInput(
            "an export cannot both search and hold actions, as policy.action_repeat does"
        )
    tree = "\n".join((BUNDLED / "runtime" / "search" / x).read_text() for x in ("tree.h", "root.h"))
    return source.fill(
        "search.h.in",
        tree=tree.replace('#include "tree.h"\n\n', ""),
        simulations=search.simulations,
        moves=math.prod(net.action_sizes),
        sizes=", ".join(map(str, net.action_sizes)),
        skill=literal(search.skill),
        gamma=literal(search.gamma),
        clip=literal(min(search.reward_clip, FLOAT32_MAX)),
    )


def _parts(net: Architecture) -> list[str]:
    """Where each lies. A name is the user's text, so it is written as a plain word."""
    lines = [
        f"  obs + {elements.start}: {_word(part.name)} {list(part.shape)}"
        + (", with 0s in empty rows" if encoder.kind == "set" else "")
        for (part, elements, _), encoder in net.encoded()
        if part.name
    ]
    for each in (x for x in net.views[0].observation if x.fields) if net.views else ():
        fields = (
            f"{_path(x.path) or 'thing'} [{x.numbers}]{' one-hot' * bool(x.choices)}"
            for x in each.fields
        )
        lines.append(f"  a row of {_path(each.path) or 'obs'}: {', '.join(fields)}, and then a 1")
    dim = 0
    for each in net.views[0].action if net.views and net.views[0].action[0].path else ():
        lines.append(f"  actions + {dim}: {_path(each.path)} [{each.size}]")
        dim += each.size
    return (["Its parts start at:", *lines] if lines else []) + _one_hot_codes(net) + _picks(net)


def _picks(net: Architecture) -> list[str]:
    lines, sets = [], {x.part.name for x, encoder in net.encoded() if encoder.kind == "set"}
    for x in net.picks:
        unit, order = ("row", "") if x.part in sets else ("cell", ", counted line by line")
        among, size = f"{x.rows} {unit}s of {_word(x.part) or 'obs'}", net.action_sizes[x.dim]
        lines.append(f"actions[{x.dim}] picks among the {among}{order}:")
        does = f"{unit} * {x.each} + j does the j-th of {x.each} things with that {unit}"
        lines.append(f"  {does}" if x.each > 1 else f"  it is the {unit}'s number, from 0")
        if size > (first := x.rows * x.each):
            lines.append(f"  the other choices come last, from {first} to {size - 1}")
    return lines


def _one_hot_codes(net: Architecture) -> list[str]:
    lines, first = [], 0
    for part in net.views[0].observation if net.views else ():
        if part.choices:
            counts, starts = (", ".join(map(str, x[:16])) for x in (part.choices, part.starts))
            more = ", ..." * (len(part.choices) > 16)
            lines.append(f"  obs + {first}: of {counts}{more} values, from {starts}{more}")
        first += part.numbers
    return [ONE_HOT, *lines] if lines else []


def _path(keys: tuple[str | int, ...]) -> str:
    return _word(".".join(map(str, keys)))


def _word(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name[:100], flags=re.ASCII)


def _actions(source: CSource, net: Architecture, weights: Weights) -> list[str]:
    lines, first = [], 0
    for kind in CHOICE, BOX, ANGLE:
        for index, dim in enumerate(net.dims_of(kind)):
            if kind == CHOICE:
                start = net.action_starts[dim] if net.action_starts else 0
                mask, size = f"mask ? mask + {first} : mask", net.action_sizes[dim]
                chosen = source.call("choose", f"outputs + {first}", mask, size, "rng")
                lines.append(f"actions[{dim}] = (float)({start} + {chosen});")
                first += size
                continue
            if net.is_squashed:
                bounded = source.call(
                    "clamp",
                    f"outputs[{first + net.output_sizes[1]}]",
                    *map(literal, LOG_STD_BOUNDS),
                )
                noise = f"expf({bounded}) * {source.call('normal', 'rng')}"
                own, first = f"tanhf(outputs[{first}] + (rng ? {noise} : 0))", first + 1
            elif kind == BOX:
                noise = (
                    f"{literal(np.exp(weights['log_std'][index]))} * {source.call('normal', 'rng')}"
                )
                own, first = f"(outputs[{first}] + (rng ? {noise} : 0))", first + 1
            else:
                own, first = source.call("angle", f"outputs + {first}", "rng"), first + 2
            lines.append(f"actions[{dim}] = {_in_env_units(source, net, dim, own)};")
    return lines


def _holding(net: Architecture, memory: int, deciding: list[str]) -> list[str]:
    """The state ends as that of `holding` in module.py does."""
    firsts = np.cumsum([0, *net.choice_sizes]).tolist()
    starts, repeat = net.action_starts or [0] * len(net.action_sizes), net.settings.action_repeat
    choices = zip(net.dims_of(CHOICE), firsts, strict=False)
    allowed = " && ".join(f"mask[{x - starts[dim]} + (int)held[{dim}]]" for dim, x in choices)
    each = f"for (int i = 0; i < {len(starts)}; i++)"
    return [
        f"// It decides once in {repeat} calls, or sooner if its action is masked.",
        f"float *left = state + {memory}, *held = left + 1;",
        f"if (*left > 0{f' && (!mask || ({allowed}))' if allowed else ''}) {{",
        "    *left -= 1;",
        f"    {each} actions[i] = held[i];",
        "    return;",
        "}",
        *deciding,
        f"*left = {repeat - 1};",
        f"{each} held[i] = actions[i];",
    ]


def _in_env_units(source: CSource, net: Architecture, dim: int, own: str) -> str:
    centre, radius = map(literal, net.action_units[dim])
    value = f"{centre} + {radius} * {own}"
    if not net.action_low:
        return value
    return source.call("clamp", value, literal(net.action_low[dim]), literal(net.action_high[dim]))


def _example_obs(net: Architecture, weights: Weights) -> np.ndarray:
    """Of the size that the policy was trained on."""
    rng = np.random.default_rng(0)
    scale = np.where(weights["obs_scale"], weights["obs_scale"], 1)
    obs: np.ndarray = weights["obs_offset"] + rng.uniform(-1, 1, net.obs_size) / scale
    for (part, elements, _), encoder in net.encoded():
        if encoder.kind == "embedding":
            obs[elements] = encoder.first_id + rng.integers(encoder.ids, size=part.size)
        if part.dtype == "uint8":
            obs[elements] = obs[elements].round().clip(0, 255)
    return obs.astype(np.float32)


def _self_test(name: str, net: Architecture, weights: Weights) -> str:
    """The expected outputs come from the kernels that train, after two steps on the example."""
    packing, source, example = packing_of(net), CSource(name), _example_obs(net, weights)
    packed, outputs = PackedWeights.of(packing, weights), np.empty(net.outputs, np.float32)
    state = np.zeros(sum(layer.state_size for layer in graph_of(net)), np.float32)
    obs, mask = net.as_stored(example), np.ones(net.mask_size, bool)
    actions = np.empty((1, len(net.action_sizes)), net.action_dtype)
    for _ in range(2):
        packing.core.decide(packed.array, obs, mask, state, 0, 0, GREEDY, actions, outputs, None)
    source.array("example_obs", example)
    source.array("example_outputs", outputs)
    largest = float(abs(outputs[outputs != EMPTY_LOGIT]).max(initial=0))
    tolerance = literal(TOLERANCE * largest + 1e-6)
    return source.fill("self_test.h.in", tolerance=tolerance)
