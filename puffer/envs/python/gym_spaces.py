"""Between Gymnasium's spaces and ours."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from puffer._core.bindings import MAX_ACTION_DIMS
from puffer.envs.vector.parts import Part, Path, View
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MAX_WHOLE_NUMBERS = 4096  # between the bounds of an action, each of which is a choice


def spaces_of(observation: spaces.Space, action: spaces.Space) -> Spaces:
    """A box keeps its shape, and its bytes if it has them. Anything else becomes flat floats."""
    seen = tuple(_observation_part(*each) for each in _leaves(observation, "observations"))
    moves = list(_leaves(action, "actions"))
    view = View(seen, tuple(_action_part(*each) for each in moves))
    box = observation if isinstance(observation, spaces.Box) and observation.shape else None
    flat: Any = spaces.flatten_space(observation)
    with np.errstate(over="ignore"):  # float64's largest becomes infinite
        columns = (flat.low, flat.high, np.zeros(flat.shape), np.ones(flat.shape))
        info = np.stack(columns, axis=1).astype(np.float32)
    dtype = "uint8" if box is not None and box.dtype == np.uint8 else "float32"
    if box is not None and dtype == "uint8":
        info[:, 3] = 1 / np.maximum(box.high.ravel(), 1)
    bounds: tuple[tuple[float, ...], tuple[float, ...]] = ((), ())
    sizes = [size for part in view.action for size in part.choices or [1] * part.size]
    if boxes := [space for (_, space), p in zip(moves, view.action, strict=True) if not p.choices]:
        if len(boxes) < len(moves):
            raise BadInput(f"actions must be all choices or all boxes of floats, not {action}")
        low, high = (
            tuple(float(x) for box in boxes for x in getattr(box, side).flat)
            for side in ("low", "high")
        )
        bounds = low, high
    if len(sizes) > MAX_ACTION_DIMS:
        raise BadInput(f"actions may have at most {MAX_ACTION_DIMS} dimensions, not {len(sizes)}")
    shape = tuple(map(int, box.shape)) if box is not None else (len(info),)
    whole = flat.dtype.kind in "biu"
    starts = view.action_starts
    return Spaces(
        *(shape, dtype, tuple(sizes), bool(bounds[0]), False, bounds, info, whole),
        action_starts=tuple(starts.tolist()) if starts.any() else (),
        action_shape=tuple(map(int, action.shape or ())) if len(action.shape or ()) > 1 else (),
        views=(view,),
    )


def _leaves(space: spaces.Space, what: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict) and len(space):
        for key, part in space.items():
            if what == "actions" and not isinstance(key, str):
                raise BadInput(f"the keys of a Dict of actions must be text, not {key!r}")
            yield from _leaves(part, what, (*path, str(key)))
    elif isinstance(space, spaces.Tuple) and len(space):
        for index, part in enumerate(space):
            yield from _leaves(part, what, (*path, index))
    elif isinstance(space, NUMERIC):
        yield path, space
    else:
        raise BadInput(f"{what} must be boxes, discrete, or dicts or tuples of those, not {space}")


def _observation_part(path: Path, space: Any) -> Part:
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


def with_whole_ids(space: spaces.Space) -> spaces.Space:
    """For an embedding: discrete parts become boxes, which are not made one-hot."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_whole_ids(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(with_whole_ids, space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        first = np.atleast_1d(space.start)
        return spaces.Box(first, first + _choices(space).reshape(first.shape) - 1, dtype=np.int64)
    return space


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def observations_as_rows(space: spaces.Space, view: View, given: Any) -> np.ndarray:
    """Of recorded ones, which may be flat already, or of another space altogether."""
    is_array = isinstance(given, np.ndarray)
    if is_array and (isinstance(space, spaces.Box) or given.shape[1:] == (spaces.flatdim(space),)):
        return np.asarray(given)
    try:
        rows = view.observation_rows(given)
    except (LookupError, TypeError, ValueError):
        raise BadInput(
            f"its observations must be of {space}, or rows of the {spaces.flatdim(space)} numbers "
            "that gymnasium.spaces.flatten gives"
        ) from None
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if is_choice and (rows.sum(axis=1) != math.prod(space.shape or ())).any():
        raise BadInput(f"some of its observations lie outside {space}")
    return rows
