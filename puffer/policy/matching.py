"""Weights that act as they did, for an env whose parts lie in another order or have other units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from puffer.envs.vector.interface import ANGLE, BOX, CHOICE
from puffer.envs.vector.parts import Part
from puffer.envs.vector.spaces import Spaces
from puffer.policy.architecture import Architecture
from puffer.policy.weights import SCALING, Weights

ACTOR = ("actor.weight", "actor.bias")  # a row for each output


def in_order_of(net: Architecture, weights: Weights, env: Spaces) -> tuple[Architecture, Weights]:
    """Gives them as they are if that cannot be done."""
    if len(net.views) == len(env.views) == 1 and net.is_built_in:
        if order := _order(net.views[0].observation, env.views[0].observation):
            net, weights = _with_inputs(net, weights, order)
        if order := _order(net.views[0].action, env.views[0].action):
            net, weights = _with_actions(net, weights, order)
    return net, weights


def _order(then: Sequence[Part], now: Sequence[Part]) -> list[int]:
    """Where each was. Empty unless they are the same parts, and have moved."""
    old, new = [part.path for part in then], [part.path for part in now]
    return [*map(old.index, new)] if old != new and set(old) == set(new) else []


def _picked(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[index] for index in order) if items else ()


def _runs(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    """The elements of runs of these sizes, with the runs in that order."""
    ends = np.cumsum(sizes).tolist()
    return [at for run in order for at in range(ends[run] - sizes[run], ends[run])]


def _with_inputs(
    net: Architecture, weights: Weights, order: list[int]
) -> tuple[Architecture, Weights]:
    """Plain numbers may move. They are the first columns of the layers that read them."""
    (view,) = net.views
    encoders = net.encoders if net.has_parts else net.encoders * len(order)
    is_plain = [each.kind == "linear" for each in encoders]
    moved = (old for new, old in enumerate(order) if old != new)
    if net.settings.critic_only_inputs or not all(is_plain[index] for index in moved):
        return net, weights
    sizes = [part.numbers for part in view.observation]
    columns = _runs([size * plain for size, plain in zip(sizes, is_plain, strict=True)], order)
    arrays = dict(weights) | {name: weights[name][_runs(sizes, order)] for name in SCALING}
    for name in (x for x in weights if x.endswith(("trunk.encoder.weight", ".context.weight"))):
        arrays[name] = np.hstack([weights[name][:, columns], weights[name][:, len(columns) :]])
    if net.has_parts:
        net = replace(
            net, obs_parts=_picked(net.obs_parts, order), encoders=_picked(encoders, order)
        )
    view = replace(view, observation=_picked(view.observation, order))
    return replace(net, views=(view,), obs_bounds=_picked(net.obs_bounds, order)), arrays


def _with_actions(
    net: Architecture, weights: Weights, order: list[int]
) -> tuple[Architecture, Weights]:
    (view,) = net.views
    dims = _runs([part.size for part in view.action], order)

    def rows_of(kind: str, first: int) -> list[int]:
        each = zip(net.action_kinds, net.action_sizes, strict=True)
        sizes = [(2 if kind == ANGLE else size) * (own == kind) for own, size in each]
        return [first + row for row in _runs(sizes, dims)]

    logits, means, _ = net.output_sizes
    rows = rows_of(CHOICE, 0) + rows_of(BOX, logits) + rows_of(ANGLE, logits + means)
    rows += rows_of(BOX, means) if net.is_squashed else []
    arrays = dict(weights) | {name: weights[name][rows] for name in ACTOR}
    if net.log_stds:
        arrays["log_std"] = weights["log_std"][rows_of(BOX, 0)]
    fields = (f"action_{key}" for key in ("kinds", "sizes", "starts", "low", "high"))
    moved: Any = {field: _picked(getattr(net, field), dims) for field in fields}
    view = replace(view, action=_picked(view.action, order))
    return replace(net, views=(view,), **moved), arrays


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
