"""Between Gymnasium's spaces and ours."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from puffer._core.bindings import MAX_ACTION_DIMS
from puffer.config.schema import PolicySettings
from puffer.envs.vector.interface import ANGLE, BOX, CHOICE, DeclaredPick, ObsPart
from puffer.envs.vector.parts import Part, Path, View, label_of
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.spaces import Angle, Pick, Set

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MAX_WHOLE_NUMBERS = 4096  # between the bounds of an action, each of which is a choice


def spaces_of(observation: spaces.Space, action: spaces.Space, policy: PolicySettings) -> Spaces:
    """A box keeps its shape, and its bytes if it has them. So do a dict's or a tuple's, as its
    parts, unless one encoder is to read them all as flat floats."""
    if not (
        leaves := [x for x in _leaves(observation, "observations") if 0 not in (x[1].shape or ())]
    ):
        raise BadInput(f"the observation holds no numbers: {observation}")
    action_leaves = list(_leaves(action, "actions"))
    picks = _picks(action_leaves) if policy.picks != "none" else ()
    picked = {each.part: each.rows for each in picks}
    arrays = [
        _observation_part(path, space, picked.get(label_of(path), policy.set_slots))
        for path, space in leaves
    ]
    is_box = isinstance(observation, spaces.Box | spaces.Sequence)
    parts = [
        _stored_part(
            each, is_box, each.shape[0] if isinstance(space, Set) else picked.get(each.label)
        )
        for each, (_, space) in zip(arrays, leaves, strict=True)
    ]
    _check_picks(picks, parts)
    own = zip(leaves, arrays, parts, strict=True)
    info = np.concatenate([_info(space, x, part, policy) for (_, space), x, part in own])
    whole = [not x.fields and np.dtype(x.dtype).kind in "biu" for x in arrays]
    if arrays[0].path and policy.encoder in ("linear", "embedding") and not policy.encoders:
        parts, whole, info[:, 3] = [ObsPart("", (len(info),), "float32")], [all(whole)], 1
    elif arrays[0].path:
        each = zip(arrays, parts, strict=True)
        arrays = [replace(x, as_bytes=part.dtype == "uint8") for x, part in each]
    if len({part.name for part in parts}) < len(parts):
        raise BadInput(f"two parts of the observation have the same name: {observation}")
    view = View(tuple(arrays), tuple(_action_part(*each) for each in action_leaves))
    dims = [
        x for (_, s), part in zip(action_leaves, view.action, strict=True) for x in _dims(s, part)
    ]
    if not 0 < len(dims) <= MAX_ACTION_DIMS:
        raise BadInput(f"actions may have at most {MAX_ACTION_DIMS} dimensions, not {len(dims)}")
    (kinds, sizes, low, high), starts = zip(*dims, strict=True), view.action_starts
    return Spaces(
        obs_parts=tuple(parts),
        obs_info=info,
        whole_floats=frozenset(x.name for x, is_so in zip(parts, whole, strict=True) if is_so),
        embedded=frozenset(x.name for x in parts if _is_embedded(x.name, policy)),
        action_kinds=kinds,
        action_sizes=sizes,
        action_bounds=((), ()) if set(kinds) == {CHOICE} else (low, high),
        action_starts=tuple(starts.tolist()) if starts.any() else (),
        action_shape=tuple(map(int, action.shape or ())) if len(action.shape or ()) > 1 else (),
        masked=False,
        picks=picks,
        views=(view,),
    )


def _stored_part(part: Part, is_box: bool, things: int | None) -> ObsPart:
    """A table is a set if it has as many rows as it is said to have `things`, as by a pick."""
    keeps_shape = (is_box or part.path) and part.shape and not part.choices
    dtype = "uint8" if keeps_shape and part.dtype == "uint8" else "float32"
    shape = part.shape if keeps_shape else (part.numbers,)
    return ObsPart(part.label, shape, dtype, bool(part.fields) or shape[:-1] == (things,))


def _picks(action_leaves: Sequence[tuple[Path, Any]]) -> tuple[DeclaredPick, ...]:
    dims = itertools.accumulate((math.prod(space.shape) for _, space in action_leaves), initial=0)
    each = zip(dims, action_leaves, strict=False)
    return tuple(
        DeclaredPick(dim, x.among, x.rows, x.each) for dim, (_, x) in each if isinstance(x, Pick)
    )


def _check_picks(picks: Sequence[DeclaredPick], parts: Sequence[ObsPart]) -> None:
    by_name, way_out = {x.name: x for x in parts}, "policy.picks = none takes it for a Discrete"
    for pick in picks:
        if not (part := by_name.get(pick.part)):
            has = f"the parts {', '.join(by_name)[:500]}" if parts[0].name else "no parts"
            raise BadInput(
                f"a Pick is among {pick.part[:200]!r}, and the observation has {has} ({way_out})"
            )
        cells = {math.prod(part.shape[-3:-1]), math.prod(part.shape[-2:])}
        if len(part.shape) < 2 or pick.rows not in ({part.shape[0]} if part.is_set else cells):
            raise BadInput(
                f"a Pick among {pick.rows:,} needs as many rows or cells, and "
                f"{part.name or 'the observation'} is read in the shape {part.shape} ({way_out})"
            )


def _info(space: Any, part: Part, stored: ObsPart, policy: PolicySettings) -> np.ndarray:
    """Beside other parts, bytes that are no picture are normalized like any other numbers."""
    flat: Any = spaces.flatten_space(space.feature_space if part.fields else space)
    low, high = flat.low, flat.high
    if part.fields:  # an empty slot is all 0
        low, high = np.append(low, 0).clip(max=0), np.append(high, 1).clip(min=0)
        low, high = np.tile([low, high], part.shape[0])
    is_flattened = len(stored.shape) == 4 and policy.encoder_of_part.get(stored.name) == "linear"
    is_scaled = stored.dtype == "uint8" and (
        (stored.is_picture and not is_flattened) or not part.path
    )
    scale = 1 / np.maximum(high, 1) if is_scaled else np.ones(low.shape)
    with np.errstate(over="ignore"):  # float64's largest becomes infinite
        return np.stack([low, high, np.zeros(low.shape), scale], axis=1).astype(np.float32)


def _dims(space: Any, part: Part) -> list[tuple[str, int, float, float]]:
    """The kind, size and bounds of each of an action's."""
    if part.choices:
        return [(CHOICE, count, 0, count - 1) for count in part.choices]
    kind, bounds = ANGLE if isinstance(space, Angle) else BOX, (space.low.flat, space.high.flat)
    return [(kind, 1, float(low), float(high)) for low, high in zip(*bounds, strict=True)]


def _leaves(space: spaces.Space, what: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict) and len(space):
        for key, part in space.items():
            if what == "actions" and not isinstance(key, str):
                raise BadInput(f"the keys of a Dict of actions must be text, not {key!r}")
            yield from _leaves(part, what, (*path, str(key)))
    elif isinstance(space, spaces.Tuple) and len(space):
        for index, part in enumerate(space):
            yield from _leaves(part, what, (*path, index))
    elif isinstance(space, NUMERIC) or (what, type(space)) == ("observations", spaces.Sequence):
        yield path, space
    else:
        is_foreign = not isinstance(space, spaces.Space)
        kind = f"a {type(space).__module__}.{type(space).__name__}, which is no space of Gymnasium"
        raise BadInput(
            f"{what} must be boxes, discrete, or dicts or tuples of those, and "
            f"{label_of(path) or 'this'} is {kind if is_foreign else space}"
        )


def _observation_part(path: Path, space: Any, slots: int = 0) -> Part:
    if isinstance(space, spaces.Sequence):
        inner = _leaves(space.feature_space, "a Sequence's things")
        fields = tuple(_observation_part(*each) for each in inner)
        shape = slots, sum(part.numbers for part in fields) + 1
        return Part(path, shape, "float32", fields=fields, is_stacked=space.stack)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _part(path, space, _choices(space), space.start)
    return _part(path, space)


def _action_part(path: Path, space: Any) -> Part:
    if isinstance(space, spaces.MultiBinary):
        return _part(path, space, np.full(space.shape, 2), np.zeros(space.shape))
    if not isinstance(space, spaces.Box) or space.low.dtype.kind == "f":
        return _observation_part(path, space)
    counts = space.high.astype(float) - space.low + 1
    if counts.max(initial=0) > MAX_WHOLE_NUMBERS:
        raise BadInput(
            f"an action's box of whole numbers may hold {MAX_WHOLE_NUMBERS:,} between its bounds, "
            f"and {space} has more: make it of floats, and round them in the env"
        )
    return _part(path, space, counts, space.low)


def _part(path: Path, space: Any, choices: Any = (), starts: Any = ()) -> Part:
    shape, choices, starts = (tuple(map(int, np.ravel(x))) for x in (space.shape, choices, starts))
    return Part(path, shape, space.dtype.name, choices, starts)


def without_text(space: spaces.Space) -> tuple[spaces.Space, list[str]]:
    """Gives the keys that were dropped too."""
    if not isinstance(space, spaces.Dict):
        return space, []
    kept, dropped = [], []
    for key, part in space.items():
        part, inner = without_text(part)
        # MiniGrid's missions have a space of their own, which only its dtype gives away.
        is_text = isinstance(part, spaces.Text) or np.issubdtype(part.dtype or object, np.str_)
        if is_text or (isinstance(part, spaces.Dict) and not len(part)):
            dropped.append(key)
        else:
            kept.append((key, part))
            dropped += [f"{key}.{each}" for each in inner]
    return spaces.Dict(kept), dropped


def _is_embedded(name: str, policy: PolicySettings) -> bool:
    return policy.encoder_of_part.get(name, policy.encoder) == "embedding"


def with_whole_ids(space: spaces.Space, policy: PolicySettings, path: Path = ()) -> spaces.Space:
    """For an embedding: discrete parts become boxes, which are not made one-hot."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(k, with_whole_ids(x, policy, (*path, k))) for k, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_whole_ids(x, policy, (*path, i)) for i, x in enumerate(space))
    is_embedded = _is_embedded(label_of(path), policy)
    if is_embedded and isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        first = np.asarray(space.start)
        last = np.asarray(first + _choices(space).reshape(first.shape) - 1)
        return spaces.Box(first, last, first.shape, np.int64)
    return space


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
