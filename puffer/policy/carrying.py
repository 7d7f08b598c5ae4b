"""Weights for another network that act as the trained ones did.

Each feature in a graph has a meaning: an element of the old observation, or an output of an old
layer. A matrix's columns follow the meanings that it reads, and those of new features are 0.
"""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from puffer.envs.vector.interface import ANGLE, BOX, CHOICE
from puffer.errors import BadInput
from puffer.policy.architecture import WIDEST_BOX, Architecture
from puffer.policy.layers import Layer, graph_of
from puffer.policy.lineup import Networks, each_network, each_weights, joined, with_teams
from puffer.policy.matching import NEW, Match, places
from puffer.policy.weights import SCALING, Weights

ACTOR = ("actor.weight", "actor.bias")  # a row for each output
NEW_ODDS = 0.1  # of a choice's new entries together, beside a typical old one
NEW_STD = 0.3  # of a new dimension of a box


def rearranged(
    net: Networks, weights: Weights, teams: Sequence[Architecture]
) -> tuple[Networks, Weights]:
    """Takes a new description of each policy, which has gained nothing."""
    nets, own = [*each_network(net)], [*each_weights(net, weights)]
    for team, (then, now) in enumerate(zip(nets, teams, strict=True)):
        if then.views != now.views:
            nets[team] = omitting_as(then, now)
            own[team] = carried(then, own[team], nets[team], {})
    return with_teams(net, nets), joined(net, own)


def omitting_as(then: Architecture, now: Architecture) -> Architecture:
    """Leaves out the summary of a picture that was alone: it would come between trained layers."""
    if not now.is_built_in:
        return now
    had, old_name = {layer.name for layer in graph_of(then)}, _old_names(then, now)
    each = (x for x in graph_of(replace(now, omitted=())) if x.name.endswith(".summary"))
    between = (x for x in each if old_name(x.sources[0]) in had and old_name(x.name) not in had)
    return replace(now, omitted=tuple(layer.name for layer in between))


def elements_of(match: Match, now: Architecture) -> np.ndarray:
    """As the match's, but that a set's slots all stand for its first."""
    elements = np.array(match.elements)
    for (part, own, _), encoder in now.encoded():
        if encoder.kind == "set":
            elements[own] = np.resize(elements[own][: part.shape[1]], part.size)
    return elements


def carried(then: Architecture, weights: Weights, now: Architecture, new: Weights) -> Weights:
    """Of networks whose actions have the same units. A new part's layers and scaling come from
    `new`, which are a new policy's weights."""
    match = Match(then, now)
    arrays = _layers(then, weights, now, new, match) if now.is_built_in else dict(weights)
    arrays |= _actor(then, arrays, now, match)
    if now.log_stds:
        boxes = places(then.dims_of(BOX), (match.dims[dim] for dim in now.dims_of(BOX)))
        arrays["log_std"] = _taken(weights.get("log_std", np.empty(0)), boxes, math.log(NEW_STD))
    elements = elements_of(match, now)
    return arrays | {x: _taken(weights[x], elements, new.get(x, 0)) for x in SCALING}


def _taken(
    old: np.ndarray, at: Sequence[int] | np.ndarray, fill: np.ndarray | float, axis: int = 0
) -> np.ndarray:
    at = np.asarray(at, int)
    old = np.moveaxis(old, axis, 0)
    new = np.full((len(at), *old.shape[1:]), fill, np.float32)
    new[at != NEW] = old[at[at != NEW]]
    return np.ascontiguousarray(np.moveaxis(new, 0, axis))


def _outputs(net: Architecture, entries: Sequence[int], dims: Sequence[int]) -> list[Hashable]:
    """What each of the actor's rows means."""
    means, stds = ([(x, dims[dim]) for dim in net.dims_of(BOX)] for x in ("mean", "std"))
    aims = [(axis, dims[dim]) for dim in net.dims_of(ANGLE) for axis in "xy"]
    return [*entries, *means, *aims, *stds * net.is_squashed]


def _actor(then: Architecture, weights: Weights, now: Architecture, match: Match) -> Weights:
    """A new entry's logit lies below the mean of the old ones. A new choice is taken to have had
    one entry: 0, or the nearest. A new box is at its middle, and a new angle anywhere."""
    before = _outputs(then, range(sum(then.choice_sizes)), range(len(then.action_sizes)))
    rows = np.array(places(before, _outputs(now, match.entries, match.dims)))
    (weight, bias), first = (_taken(weights[name], rows, 0) for name in ACTOR), 0
    for dim in now.dims_of(CHOICE):
        own = np.arange(first, first := first + now.action_sizes[dim])
        if (is_new := rows[own] == NEW).all():
            start = now.action_starts[dim] if now.action_starts else 0
            is_new[np.clip(-start, 0, len(own) - 1)] = False
        if is_new.any():
            old, added = own[~is_new], own[is_new]
            weight[added] = weight[old].mean(axis=0)
            bias[added] = bias[old].mean() + math.log(NEW_ODDS * min(len(old) / len(added), 1))
    for row, dim in enumerate(boxes := now.dims_of(BOX), first):
        if rows[row] == NEW and not now.spans_box[dim]:
            low, high = now.action_low[dim], now.action_high[dim]
            bias[row] = (low + high) / 2 if high - low <= WIDEST_BOX else np.clip(0, low, high)
        if rows[row] == NEW and now.is_squashed:
            bias[row + len(boxes)] = math.log(NEW_STD)
    return dict(zip(ACTOR, (weight, bias), strict=True))


def _layers(
    then: Architecture, weights: Weights, now: Architecture, new: Weights, match: Match
) -> dict[str, np.ndarray]:
    """The actor's rows stay as they were. What is added into an old layer starts at 0."""
    old_name, arrays = _old_names(then, now), dict[str, np.ndarray]()
    before, after = _reads(then, range(then.obs_size), str), _reads(now, match.elements, old_name)
    had, graph = {layer.name: layer for layer in graph_of(then)}, graph_of(now)
    kept = [x for x in graph if x.tensors and old_name(x.name) in had]
    added = {source for layer in kept for source in layer.sources[1:]}
    for layer in graph:
        for name in layer.tensors:
            is_old = old_name(name) in weights
            arrays[name] = (
                weights[old_name(name)] if is_old else new[name] * (layer.name not in added)
            )
    for layer in kept:
        old, first = had[old_name(layer.name)], next(iter(layer.tensors))
        if layer.kind == "embedding":
            table = arrays[first]
            arrays[first] = _taken(table, places(old.ids, layer.ids), table.mean(axis=0))
        elif before[old.name] != after[layer.name]:
            if not set(before[old.name]) <= set(after[layer.name]):
                raise BadInput(f"their layer {old.name} would no longer read all that it did")
            arrays[first] = _taken(arrays[first], places(before[old.name], after[layer.name]), 0, 1)
        _check_sizes(layer, arrays)
    if unused := weights.keys() - {*map(old_name, arrays), *SCALING, "log_std"}:
        raise BadInput(f"this policy has no place for their {min(unused)}")
    return arrays


def _check_sizes(layer: Layer, arrays: Weights) -> None:
    for name, shape in layer.tensors.items():
        if name not in ACTOR and arrays[name].shape != shape:
            raise BadInput(f"{name} is {arrays[name].shape} there, {shape} here")


def _old_names(then: Architecture, now: Architecture) -> Callable[[str], str]:
    """Of a layer or a tensor. A part's are named for its place, unless it is alone. A critic that
    has gained a trunk starts with a copy of the one that it shared."""
    order = {new: old for old, new in Match(then, now).parts}

    def renamed(found: re.Match[str]) -> str:
        trunk, part = found[1] if found[1] in then.towers else "trunk", found[2]
        if part is None or (int(part) in order and len(then.obs_parts) == 1):
            return trunk
        return f"{trunk}.parts.{order.get(int(part), NEW)}"

    return lambda name: re.sub(rf"^({'|'.join(now.towers)})(?:\.parts\.(\d+))?", renamed, name)


def _reads(
    net: Architecture, elements: Sequence[int], name_of: Callable[[str], str]
) -> dict[str, list[Hashable]]:
    """What the features that each layer reads mean. One pixel stands for an input's picture, and
    one thing for its set."""
    reads, gives = {}, dict[str, list[Hashable]]()
    for layer in graph_of(net):
        given = reads[layer.name] = gives[layer.sources[0]] if layer.sources else []
        name, size = name_of(layer.name), math.prod(layer.outputs)
        if layer.kind == "input":
            together = layer.depth if len(layer.outputs) == 3 else layer.outputs[-1]
            at = layer.elements.start + np.arange(size).reshape(layer.planes, -1, together)[:, 0]
            gives[layer.name] = [elements[x] for x in at.ravel().tolist()]
        elif layer.kind in ("join", "pad"):
            gives[layer.name] = [each for source in layer.sources for each in gives[source]]
        elif layer.kind == "embedding":
            gives[layer.name] = [(each, x) for each in given for x in range(layer.outputs[-1])]
        else:
            gives[layer.name] = [(name, x) for x in range(size)]
    return reads


def in_units_of(net: Architecture, weights: Weights, now: Architecture) -> Weights | None:
    """None for an angle or a squashed action, whose outputs are not in proportion to it."""
    dims = places(Match(net, now).dims, range(len(net.action_sizes)))
    low, high = (tuple(x[dim] for dim in dims if x) for x in (now.action_low, now.action_high))
    now = replace(net, settings=now.settings, action_low=low, action_high=high)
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
