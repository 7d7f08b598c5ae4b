"""Which of a trained policy's inputs and actions each of an env's is. Parts go by their names, and
what a part has gained lies at the end of an axis."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from puffer.envs.vector.interface import CHOICE, DeclaredPick, Interface
from puffer.envs.vector.parts import Part, View
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture

NEW = -1  # as a place


def places(then: Iterable[Hashable], now: Iterable[Hashable]) -> list[int]:
    """Where each of `now` lies in `then`."""
    found = {each: place for place, each in enumerate(then)}
    return [found.get(each, NEW) for each in now]


class Match:
    def __init__(self, then: Interface, now: Interface) -> None:
        self._then, self._now = then, now
        # Unlike agents that share a policy have padded rows, which can only go by place.
        self.is_padded = len(then.views) > 1 or len(now.views) > 1
        is_vague = not (then.views and now.views)
        # In pairs, of which the first has its parts named and shaped as the second would.
        self.observations, self.actions = [], []
        for old, new in zip(views_of(then), views_of(now), strict=False):
            seen = _aligned("obs", old.observation, new.observation, is_vague)
            self.observations.append((seen, new.observation))
            self.actions.append((_aligned("action", old.action, new.action, is_vague), new.action))

    @functools.cached_property
    def elements(self) -> list[int]:
        """Where each of the observation's was."""
        old, new = self.observations[0]
        if self.is_padded or old == new:
            return [*range(self._now.obs_size)]
        return places(_numbers(old), _numbers(new))

    @functools.cached_property
    def dims(self) -> list[int]:
        """Where each of the action's was."""
        if self.is_padded:
            return places(*(range(len(x.action_sizes)) for x in (self._then, self._now)))
        return places(*map(_dims, self.actions[0]))

    @property
    def entries(self) -> list[int]:
        """Where each of the choices' was. Those of a declared pick go by their rows."""
        if self.is_padded:
            return [*range(sum(self._now.choice_sizes))]
        old, new = ([*_numbers([x for x in side if x.choices])] for side in self.actions[0])
        for dim, (before, after) in self.picks.items():
            sides = (self._then, before, old), (self._now, after, new)
            for env, pick, entries in sides if before and after else ():
                assert pick
                own = env.entries_of(pick.dim)
                rows = [*itertools.product([dim], range(pick.rows), range(pick.each))]
                entries[own.start : own.stop] = rows + [
                    (dim, x) for x in range(len(own) - len(rows))
                ]
        return places(old, new)

    @functools.cached_property
    def picks(self) -> dict[int, tuple[DeclaredPick | None, DeclaredPick | None]]:
        """What each old dimension was and is declared to be, by its present place."""
        old, new = ({x.dim: x for x in env.picks} for env in (self._then, self._now))
        return {dim: (old.get(x), new.get(dim)) for dim, x in enumerate(self.dims) if x != NEW}

    @functools.cached_property
    def parts(self) -> list[tuple[int, int]]:
        """The places of stored parts that share elements: then, and now."""
        then, now = ([*enumerate(x.name for x in env.obs_parts)] for env in (self._then, self._now))
        kept = {part.label for part in self.observations[0][0]}
        pairs = itertools.product(then, now)
        return [
            (i, j) for (i, old), (j, new) in pairs if new in (old, "") or (not old and new in kept)
        ]


def views_of(env: Interface) -> tuple[View, ...]:
    if env.views:
        return env.views
    choices, dims = env.choice_sizes, len(env.action_sizes)
    starts = env.action_starts or (0,) * len(choices)
    action = Part((), (dims,), env.action_dtype, choices, starts)
    return (View((Part((), env.obs_shape, env.obs_dtype),), (action,)),)


def _dims(parts: Sequence[Part]) -> Iterator[tuple[Hashable, ...]]:
    return (at for x in parts for at in itertools.product([x.path], *map(range, x.shape)))


def _numbers(parts: Sequence[Part]) -> Iterator[Hashable]:
    """What each number means. A choice has one for each entry."""
    for part in parts:
        if part.fields:
            fields = [*_numbers(part.fields), "is there"]
            yield from itertools.product([part.path], range(part.shape[0]), fields)
        elif part.choices:
            for at, first, count in zip(_dims([part]), part.starts, part.choices, strict=True):
                yield from ((at, entry) for entry in range(first, first + count))
        else:
            yield from _dims([part])


def holds(old: Part, new: Part) -> bool:
    """Of a pair from a Match."""
    return set(_numbers([old])) <= set(_numbers([new]))


def _aligned(
    owner: str, then: Sequence[Part], now: Sequence[Part], is_vague: bool = False
) -> tuple[Part, ...]:
    """Parts with no names stand for any of as many numbers, as where a wrapper flattens them."""
    if is_vague or bool(then[0].path) != bool(now[0].path):
        if _sizes(owner, then) == _sizes(owner, now):
            return tuple(now)
        if not then[0].path and (heir := _heir(owner, then[0], now)):
            return (_as(owner, then[0], heir),)
    named = {part.path: part for part in now}
    return tuple(_as(owner, x, named[x.path]) if x.path in named else x for x in then)


def _sizes(owner: str, parts: Sequence[Part]) -> object:
    if owner == "obs":
        return sum(part.numbers for part in parts)
    return [size for part in parts for size in part.choices or [1] * part.size]


def _heir(owner: str, old: Part, now: Sequence[Part]) -> Part | None:
    """The part that a nameless one has become: the one named as its owner; or else the only one
    that could hold it, if that is just like it, and it cannot have been split."""
    if named := [part for part in now if part.path == (owner,) or len(now) == 1]:
        return named[0]
    holders = [part for part in now if holds(_as(owner, old, part), part)]
    ends = [0, *itertools.accumulate(part.numbers for part in now)]
    is_split = not old.choices and any(x + old.numbers in ends[i + 2 :] for i, x in enumerate(ends))
    is_plain = len(holders) == 1 and holders[0].numbers == old.numbers and not is_split
    return holders[0] if is_plain else None


def _as(owner: str, old: Part, new: Part) -> Part:
    """With the other's name and axes. A picture may have gained an axis of channels."""
    shape = old.shape
    if [x for x in shape if x != 1] == [x for x in new.shape if x != 1]:
        shape = new.shape
    elif old.size == 1:
        shape = (1,) * len(new.shape)
    elif (len(shape), len(new.shape)) == (2, 3):
        shape = (*shape, 1) if new.shape[:2] == shape else (1, *shape)
    fields = _aligned(owner, old.fields, new.fields) if old.fields and new.fields else old.fields
    return replace(old, path=new.path, shape=shape, fields=fields)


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
    dims = places(_dims(old.action), _dims(view.action))
    for field in (f"action_{key}" for key in ("kinds", "sizes", "starts", "low", "high")):
        moved[field] = _picked(getattr(net, field), dims)
    moved["picks"] = tuple(replace(x, dim=dims.index(x.dim)) for x in net.picks)
    if not net.settings.critic_only_inputs:
        order = _in_order(old.observation, new.observation)
        view = replace(view, observation=_picked(old.observation, order))
        for field in ("obs_bounds", *("obs_parts", "encoders") * net.has_parts):
            moved[field] = _picked(getattr(net, field), order)
    return replace(net, views=(view,), **moved)


def with_set_slots(net: Architecture, slots: int) -> Architecture:
    """For each of its Gymnasium Sequences that no Pick has sized."""
    picked = {each.part for each in net.picks}
    named = {x.label for view in net.views for x in view.observation if x.fields} - picked
    if slots == net.settings.set_slots or not named:
        return net
    if len(net.views) > 1 or named - _sets(net).keys():
        raise BadInput(
            f"policy.set_slots must stay {net.settings.set_slots}: these weights do not read every "
            "Sequence through the set encoder"
        )
    return _with_slots(net, dict.fromkeys(named, slots))


def with_picked_slots(net: Architecture, slots: int) -> Architecture:
    """For each set that a declared pick is among, where no env says how many it has."""
    return _with_slots(net, {x.part: slots for x in net.picks if x.part in _sets(net)})


def with_slots_of(net: Architecture, env: Spaces, may_gain: bool = True) -> Architecture:
    """Leaves what cannot change."""
    own, tables = _sets(net), {x.name: x.shape[0] for x in env.obs_parts if len(x.shape) == 2}
    slots = {
        k: x for k, x in tables.items() if x < own.get(k, 0) or (may_gain and x > own.get(k, x))
    }
    if not (slots and net.is_built_in) or net.settings.critic_only_inputs or len(net.views) > 1:
        return net
    return replace(_with_slots(net, slots), obs_bounds=())


def _sets(net: Architecture) -> dict[str, int]:
    """Their slots. All of a set's things go through the same layers."""
    return {x.part.name: x.part.shape[0] for x, each in net.encoded() if each.kind == "set"}


def _with_slots(net: Architecture, slots: dict[str, int]) -> Architecture:
    """A declared pick among them follows."""

    def resized(part: Any, name: str) -> Any:
        return replace(part, shape=(slots[name], part.shape[1])) if name in slots else part

    picks = tuple(replace(x, rows=slots.get(x.part, x.rows)) for x in net.picks)
    sizes, high, views = [*net.action_sizes], [*net.action_high], []
    for old, new in zip(net.picks, picks, strict=True):
        sizes[old.dim] += (new.rows - old.rows) * old.each
        high[old.dim : old.dim + 1] = [sizes[old.dim] - 1.0] * bool(high)
    for view in net.views:
        each = iter(sizes[dim] for dim in net.dims_of(CHOICE))
        action = (replace(x, choices=tuple(next(each) for _ in x.choices)) for x in view.action)
        arrays = (resized(x, x.label) for x in view.observation)
        views.append(replace(view, observation=tuple(arrays), action=tuple(action)))
    parts = tuple(resized(x, x.name) for x in net.obs_parts)
    net = replace(net, action_sizes=tuple(sizes), action_high=tuple(high), picks=picks)
    return replace(net, obs_parts=parts, views=tuple(views))
