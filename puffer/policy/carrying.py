"""Weights for another network that act as the trained ones did."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from puffer.envs.vector.interface import ACTION_KINDS, ANGLE, BOX
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of
from puffer.policy.lineup import Networks, each_network, each_weights, joined, with_teams
from puffer.policy.matching import matched, places
from puffer.policy.weights import SCALING, Weights

ACTOR = ("actor.weight", "actor.bias")  # a row for each output


def rearranged(
    net: Networks, weights: Weights, teams: Sequence[Architecture]
) -> tuple[Networks, Weights]:
    """Takes a new description of each policy."""
    each = zip(each_network(net), each_weights(net, weights), teams, strict=True)
    own = [x if then.views == now.views else carried(then, x, now) for then, x, now in each]
    return with_teams(net, teams), joined(net, own)


def carried(then: Architecture, weights: Weights, now: Architecture) -> Weights:
    elements, dims = matched(then, now)
    arrays = _layers(then, weights, now, elements) if now.is_built_in else dict(weights)
    rows = places(_outputs(then, range(len(then.action_kinds))), _outputs(now, dims))
    arrays |= {name: arrays[name][rows] for name in ACTOR}
    if now.log_stds:
        boxes = places(then.dims_of(BOX), (dims[dim] for dim in now.dims_of(BOX)))
        arrays["log_std"] = weights["log_std"][boxes]
    return arrays | {name: weights[name][elements] for name in SCALING}


def _outputs(net: Architecture, dims: Sequence[int]) -> Iterator[Hashable]:
    """What each of the actor's rows means."""
    for index, kind in enumerate((*ACTION_KINDS, *[BOX] * net.is_squashed)):
        for dim in net.dims_of(kind):
            count = 2 if kind == ANGLE else net.action_sizes[dim]
            yield from ((index, dims[dim], entry) for entry in range(count))


def _layers(
    then: Architecture, weights: Weights, now: Architecture, elements: Sequence[int]
) -> dict[str, np.ndarray]:
    """A layer's first matrix has a column for each feature that it reads."""
    old_name, arrays = _old_names(then, now), dict[str, np.ndarray]()
    before, after = _reads(then, range(then.obs_size), str), _reads(now, elements, old_name)
    for layer in graph_of(now):
        arrays |= {name: weights[old_name(name)] for name in layer.tensors}
        read = before.get(old_name(layer.name), []), after[layer.name]
        if layer.tensors and layer.kind != "embedding" and read[0] != read[1]:
            first = next(iter(layer.tensors))
            arrays[first] = arrays[first][:, places(*read)]
    return arrays


def _old_names(then: Architecture, now: Architecture) -> Callable[[str], str]:
    """A part's layers are named for its place."""
    order = places(*([part.name for part in net.obs_parts] for net in (then, now)))
    return lambda name: re.sub(r"(?<=\.parts\.)\d+", lambda at: str(order[int(at[0])]), name)


def _reads(
    net: Architecture, elements: Sequence[int], name_of: Callable[[str], str]
) -> dict[str, list[Hashable]]:
    """What the features that each layer reads mean. One pixel stands for an input's picture, and
    one thing for its set."""
    reads, gives = {}, dict[str, list[Hashable]]()
    for layer in graph_of(net):
        given = reads[layer.name] = gives[layer.sources[0]] if layer.sources else []
        own: list[Hashable] = [(name_of(layer.name), x) for x in range(math.prod(layer.outputs))]
        if layer.kind == "input":
            together = layer.depth if len(layer.outputs) == 3 else layer.outputs[-1]
            at = np.arange(len(own)).reshape(layer.planes, -1, together)[:, 0]
            own = [elements[layer.elements.start + x] for x in at.ravel().tolist()]
        elif layer.kind in ("join", "pad"):
            own = [each for source in layer.sources for each in gives[source]]
        elif layer.kind == "embedding":
            own = [(each, x) for each in given for x in range(layer.outputs[-1])]
        gives[layer.name] = own
    return reads


def in_units_of(net: Architecture, weights: Weights, now: Architecture) -> Weights | None:
    """None for an angle or a squashed action, whose outputs are not in proportion to it."""
    is_same = (net.action_units == now.action_units).all(axis=1)
    if is_same.all():
        return weights
    if net.is_squashed or not is_same[net.dims_of(ANGLE)].all():
        return None
    (old_centre, old_radius), (centre, radius) = (
        each.action_units[net.dims_of(BOX)].T for each in (net, now)
    )
    is_free = (radius > 0) & (old_radius > 0)  # a box of one value has no units
    radius = np.where(radius > 0, radius, 1)
    logits, means, _ = net.output_sizes
    arrays, rows = {name: weights[name].copy() for name in ACTOR}, slice(logits, logits + means)
    arrays["actor.weight"][rows] *= (old_radius / radius)[:, None]
    arrays["actor.bias"][rows] *= old_radius / radius
    arrays["actor.bias"][rows] += (old_centre - centre) / radius
    log_std = weights["log_std"] + np.log(np.where(is_free, old_radius / radius, 1))
    return dict(weights) | arrays | {"log_std": log_std}
