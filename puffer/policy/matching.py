"""A trained policy's description, for an env whose parts lie in another order or have other
numbers of slots. `carried` gives the weights that go with it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from puffer.envs.vector.parts import Part
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture


def places(then: Iterable[Hashable], now: Iterable[Hashable]) -> list[int]:
    """Where each of `now` lies in `then`, or -1."""
    found = {each: place for place, each in enumerate(then)}
    return [found.get(each, -1) for each in now]


def _numbers(parts: Sequence[Part]) -> Iterator[Hashable]:
    return ((part.path, at) for part in parts for at in range(part.numbers))


def _dims(parts: Sequence[Part]) -> Iterator[Hashable]:
    return ((part.path, at) for part in parts for at in range(part.size))


def matched(then: Architecture, now: Architecture) -> tuple[list[int], list[int]]:
    """Where each element of the observation was, and each dimension of the action. A set's slots
    all stand for its first."""
    (old,), (new,) = then.views, now.views
    elements = places(_numbers(old.observation), _numbers(new.observation))
    for (part, own, _), encoder in now.encoded():
        if encoder.kind == "set":
            elements[own] = elements[own][: part.shape[1]] * part.shape[0]
    return elements, places(_dims(old.action), _dims(new.action))


def _picked(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[index] for index in order) if items else ()


def _in_order(then: Sequence[Part], now: Sequence[Part]) -> list[int]:
    """Where each was, if they are the same parts."""
    order = places(*([part.path for part in parts] for parts in (then, now)))
    return order if sorted(order) == [*range(len(then))] else [*range(len(then))]


def in_order_of(net: Architecture, env: Spaces) -> Architecture:
    """Leaves what cannot move."""
    if not (len(net.views) == len(env.views) == 1 and net.is_built_in):
        return net
    (old,), (new,), moved = net.views, env.views, dict[str, Any]()
    view = replace(old, action=_picked(old.action, _in_order(old.action, new.action)))
    for field in (f"action_{key}" for key in ("kinds", "sizes", "starts", "low", "high")):
        moved[field] = _picked(getattr(net, field), places(_dims(old.action), _dims(view.action)))
    if not net.settings.critic_only_inputs:
        order = _in_order(old.observation, new.observation)
        view = replace(view, observation=_picked(old.observation, order))
        for field in ("obs_bounds", *("obs_parts", "encoders") * net.has_parts):
            moved[field] = _picked(getattr(net, field), order)
    return replace(net, views=(view,), **moved)


def with_slots(net: Architecture, slots: int) -> Architecture:
    """For each of its Gymnasium Sequences, whose things all go through the same layers."""
    sequences = sum(bool(part.fields) for view in net.views for part in view.observation)
    if slots == net.settings.set_slots or not sequences:
        return net
    sets = sum(placed.part.is_set and each.kind == "set" for placed, each in net.encoded())
    if len(net.views) > 1 or sets < sequences:
        raise BadInput(
            f"policy.set_slots must stay {net.settings.set_slots}: these weights do not read every "
            "Sequence through the set encoder"
        )
    (view,) = net.views
    arrays = (replace(x, shape=(slots, x.shape[1])) if x.fields else x for x in view.observation)
    parts = tuple(replace(x, shape=(slots, x.shape[1])) if x.is_set else x for x in net.obs_parts)
    return replace(net, obs_parts=parts, views=(replace(view, observation=tuple(arrays)),))
