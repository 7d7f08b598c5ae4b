"""Weights for another network that act as the trained ones did.

Each feature in a graph has a meaning: an element of the old observation, or an output of an old
layer. A matrix's columns follow the meanings that it reads, and those of new features are 0.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from puffer.config.ini import format_value
from puffer.envs.vector.interface import ANGLE, BOX, CHOICE
from puffer.errors import BadInput
from puffer.policy.architecture import WIDEST_BOX, Architecture
from puffer.policy.layers import Layer, graph_of
from puffer.policy.lineup import Networks, each_network, each_weights, joined, with_teams
from puffer.policy.matching import NEW, Match, places
from puffer.policy.picks import Found, Pointer, readings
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
        if then != now:
            nets[team] = as_trained(then, now)
            own[team] = carried(then, own[team], nets[team], {})
    return with_teams(net, nets), joined(net, own)


def as_trained(then: Architecture, now: Architecture) -> Architecture:
    """With the old pointers and grids, and without the summary of a picture that was alone, which
    would come between trained layers."""
    if not now.is_built_in:
        return now
    picked = {each.part for each in then.pointers} - {*then.unpicked}
    grids = (pair for pair in Match(then, now).parts if then.encoders[pair[0]].kind == "grid")
    unpicked = tuple(new for old, new in grids if old not in picked)
    now = replace(now, omitted=(), found=tuple(_found(then, now)), unpicked=unpicked)
    had, old_name = {layer.name for layer in graph_of(then)}, _old_names(then, now)
    each = (x for x in graph_of(now) if x.name.endswith(".summary"))
    between = (x for x in each if old_name(x.sources[0]) in had and old_name(x.name) not in had)
    return replace(now, omitted=tuple(layer.name for layer in between))


def _found(then: Architecture, now: Architecture) -> Iterator[Found]:
    """Where a choice has grown along with its part, its pointers are found again."""
    match, earlier = Match(then, now), {(x.dim, x.part): x for x in then.found}
    for pair, count in Counter((x.dim, x.part) for x in then.pointers if not x.is_declared).items():
        last = Found(*pair, then.action_sizes[pair[0]], then.pickable[pair[1]])
        dim, part = match.dims.index(last.dim), dict(match.parts)[last.part]
        new = Found(dim, part, now.action_sizes[dim], now.pickable.get(part, last.rows))
        old = replace(earlier.get(pair, last), dim=dim, part=part)
        follows = new.size != last.size and new.rows != last.rows and readings(new.size, new.rows)
        if not (follows and new.size // new.rows == old.size // old.rows):
            yield from [old] * (old != new)
        elif count > 1:
            name = now.obs_parts[part].name or "obs"
            raise BadInput(
                f"a choice among {last.size} seems to pick rows of {name}, and "
                "its entries may have moved as both grew. If they have not, grow one in each warm "
                "start; if they have, declare the pick and train anew"
            )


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
    try:
        arrays = _layers(then, weights, now, new, match) if now.is_built_in else dict(weights)
    except BadInput as error:
        raise BadInput(_blaming_settings(then, now, str(error))) from None
    arrays |= _actor(then, arrays, now, match)
    if now.log_stds:
        boxes = places(then.dims_of(BOX), (match.dims[dim] for dim in now.dims_of(BOX)))
        arrays["log_std"] = _taken(weights.get("log_std", np.empty(0)), boxes, math.log(NEW_STD))
    elements = elements_of(match, now)
    return arrays | {x: _taken(weights[x], elements, new.get(x, 0)) for x in SCALING}


def _blaming_settings(then: Architecture, now: Architecture, misfit: str) -> str:
    """Where a setting takes layers away, their names tell the user nothing."""
    before, after = vars(then.settings), vars(now.settings)
    changed = {key: format_value(x, "auto") for key, x in before.items() if x != after[key]}
    attends = any(layer.is_score for layer in graph_of(then))
    for key, off, had_layers in ("picks", "none", then.pointers), ("attention", False, attends):
        if had_layers and key in changed and after[key] == off:
            return (
                f"it was trained with policy.{key} = {changed[key]} and has layers for that, which "
                f"a warm start cannot take away: give --policy.{key}={changed[key]}, or train anew"
            )
    had = ", ".join(f"policy.{key} = {x}" for key, x in changed.items())
    return f"it was trained with {had} ({misfit})" if had else misfit


def _taken(
    old: np.ndarray, at: Sequence[int] | np.ndarray, fill: np.ndarray | float, axis: int = 0
) -> np.ndarray:
    at = np.asarray(at, int)
    old = np.moveaxis(old, axis, 0)
    new = np.full((len(at), *old.shape[1:]), fill, np.float32)
    new[at != NEW] = old[at[at != NEW]]
    return np.ascontiguousarray(np.moveaxis(new, 0, axis))


def _rows(net: Architecture, entries: Sequence[int], dims: Sequence[int]) -> list[Hashable]:
    """What each of the actor's rows means."""
    means, stds = ([(x, dims[dim]) for dim in net.dims_of(BOX)] for x in ("mean", "std"))
    aims = [(axis, dims[dim]) for dim in net.dims_of(ANGLE) for axis in "xy"]
    outputs = [*entries, *means, *aims, *stds * net.is_squashed]
    return [outputs[each] for run in net.heads[0].runs for each in run]


def _actor(then: Architecture, weights: Weights, now: Architecture, match: Match) -> Weights:
    """A new entry's logit lies below the mean of the old ones. A new choice is taken to have had
    one entry: 0, or the nearest; or a pick's first other. A new box is at its middle, and a new
    angle anywhere."""
    before = _rows(then, range(sum(then.choice_sizes)), range(len(then.action_sizes)))
    if not len(rows := np.array(places(before, _rows(now, match.entries, match.dims)), int)):
        return {}
    none = np.empty((0, now.settings.hidden_size)), np.empty(0)
    weight, bias = (_taken(weights.get(x, y), rows, 0) for x, y in zip(ACTOR, none, strict=True))
    first, picked = 0, {each.dim: each.rows * each.each for each in now.picks}
    for dim in now.dims_of(CHOICE):
        own = np.arange(first, first := first + now.action_sizes[dim] - picked.get(dim, 0))
        if (is_new := rows[own] == NEW).all() and len(own):
            start = now.action_starts[dim] if now.action_starts else 0
            is_new[usual := np.clip(-start, 0, len(own) - 1)] = False
            bias[own[usual]] = math.log(picked[dim] / NEW_ODDS) if dim in picked else 0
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


def _queries(layer: Layer, arrays: Weights) -> Weights:
    """A pick's further ones are the mean of the old, and lower for features of about a half."""
    grown, lower = {}, math.log(NEW_ODDS) * 2 / layer.features
    for name, shape in layer.tensors.items():
        mean = arrays[name].reshape(-1, layer.features, *shape[1:]).mean(axis=0)
        more = [mean + lower * (len(shape) == 1)] * ((shape[0] - len(arrays[name])) // len(mean))
        grown[name] = np.concatenate([arrays[name], *more])
    return grown


def _layers(
    then: Architecture, weights: Weights, now: Architecture, new: Weights, match: Match
) -> dict[str, np.ndarray]:
    """The actor's rows stay as they were. What is added to an old layer or a logit starts at 0."""
    old_name, arrays = _old_names(then, now), dict[str, np.ndarray]()
    before, after = _reads(then, range(then.obs_size), str), _reads(now, match.elements, old_name)
    had, graph = {layer.name: layer for layer in graph_of(then)}, graph_of(now)
    kept = [x for x in graph if x.tensors and old_name(x.name) in had]
    added = {source for layer in kept for source in layer.sources[1:]}
    added |= {layer.name for layer in graph if layer.pointer}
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
        arrays |= _queries(layer, arrays) if layer.pointer else {}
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
    match = Match(then, now)
    parts = {new: old for old, new in match.parts}
    before = {(x.dim, x.part, *_reading(then, x)): x.name for x in then.pointers}
    after = {
        x.name: (match.dims[x.dim], parts.get(x.part, NEW), *_reading(now, x)) for x in now.pointers
    }

    def renamed(found: re.Match[str]) -> str:
        trunk, part, pick = found[1] if found[1] in then.towers else "trunk", found[2], found[3]
        if pick:
            return f"{trunk}.picks.{before.get(after[pick], NEW)}"
        if part is None or (int(part) in parts and len(then.obs_parts) == 1):
            return trunk
        return f"{trunk}.parts.{parts.get(int(part), NEW)}"

    pattern = rf"^({'|'.join(now.towers)})(?:\.parts\.(\d+)|\.picks\.(\d+\.\d+))?"
    return lambda name: re.sub(pattern, renamed, name)


def _reading(net: Architecture, pointer: Pointer) -> tuple[int, bool]:
    return pointer.first - net.entries_of(pointer.dim).start, pointer.by_query


def _reads(
    net: Architecture, elements: Sequence[int], name_of: Callable[[str], str]
) -> dict[str, list[Hashable]]:
    """What the features that each layer reads mean. One pixel stands for an input's picture, and
    one thing for its set."""
    reads, gives = {}, dict[str, list[Hashable]]()
    for layer in graph_of(net):
        given = gives[layer.sources[-1 if layer.pointer else 0]] if layer.sources else []
        reads[layer.name] = given
        size = math.prod(layer.outputs)
        if layer.kind == "input":
            together = layer.depth if len(layer.outputs) == 3 else layer.outputs[-1]
            at = layer.elements.start + np.arange(size).reshape(layer.planes, -1, together)[:, 0]
            gives[layer.name] = [elements[x] for x in at.ravel().tolist()]
        elif layer.kind in ("join", "pad"):
            gives[layer.name] = [each for source in layer.sources for each in gives[source]]
        elif layer.kind == "embedding":
            gives[layer.name] = [(each, x) for each in given for x in range(layer.outputs[-1])]
        else:  # one without weights is known by what it reads
            name = name_of(layer.name if layer.tensors else layer.sources[-1])
            gives[layer.name] = [(layer.kind, name, x) for x in range(size)]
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
    logits -= net.outputs - net.heads[0].rows  # those of declared picks have no rows
    arrays, rows = {name: weights[name].copy() for name in ACTOR}, slice(logits, logits + means)
    arrays["actor.weight"][rows] *= (old_radius / radius)[:, None]
    arrays["actor.bias"][rows] *= old_radius / radius
    arrays["actor.bias"][rows] += (old_centre - centre) / radius
    log_std = weights["log_std"] + np.log(np.where(is_free, old_radius / radius, 1))
    return dict(weights) | arrays | {"log_std": log_std}
