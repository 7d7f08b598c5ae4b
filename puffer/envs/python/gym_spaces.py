"""Between Gymnasium's spaces and ours."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from puffer._core.bindings import MAX_ACTION_DIMS
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def spaces_of(observation: spaces.Space, action: spaces.Space) -> Spaces:
    """A box keeps its shape, and its bytes if it has them. Anything else becomes flat floats."""
    _check_flattens(observation)
    box = observation if isinstance(observation, spaces.Box) and observation.shape else None
    flat: Any = spaces.flatten_space(observation)
    with np.errstate(over="ignore"):  # float64's largest becomes infinite
        columns = (flat.low, flat.high, np.zeros(flat.shape), np.ones(flat.shape))
        info = np.stack(columns, axis=1).astype(np.float32)
    dtype = "uint8" if box is not None and box.dtype == np.uint8 else "float32"
    if box is not None and dtype == "uint8":
        info[:, 3] = 1 / np.maximum(box.high.ravel(), 1)
    bounds: tuple[tuple[float, ...], tuple[float, ...]] = ((), ())
    if isinstance(action, spaces.Box) and action.dtype is not None and action.dtype.kind == "f":
        sizes = np.ones(action.low.size, int)
        bounds = tuple(action.low.flat), tuple(action.high.flat)
    elif isinstance(action, spaces.Discrete | spaces.MultiDiscrete):
        sizes = _choices(action)
    elif isinstance(action, spaces.MultiBinary):
        sizes = np.full(spaces.flatdim(action), 2)
    else:
        raise BadInput(
            f"actions must be a float Box, Discrete, MultiDiscrete or MultiBinary, not {action}"
        )
    if len(sizes) > MAX_ACTION_DIMS:
        raise BadInput(f"actions may have at most {MAX_ACTION_DIMS} dimensions, not {len(sizes)}")
    shape = tuple(map(int, box.shape)) if box is not None else (len(info),)
    whole = flat.dtype.kind in "biu"
    starts = np.ravel(getattr(action, "start", 0))
    return Spaces(
        *(shape, dtype, tuple(sizes.tolist()), bool(bounds[0]), False, bounds, info, whole),
        action_starts=tuple(starts.tolist()) if starts.any() else (),
        action_shape=tuple(map(int, action.shape or ())) if len(action.shape or ()) > 1 else (),
    )


def _check_flattens(space: spaces.Space) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            _check_flattens(part)
    elif not isinstance(space, NUMERIC):
        raise BadInput(
            f"observations must be boxes, discrete, or dicts or tuples of those, not {space}"
        )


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


def flatten_batch(space: spaces.Space, batch: Any) -> np.ndarray:
    """Takes a vector env's observation, or a list of single ones. Gives [envs, size], each row as
    gymnasium.spaces.flatten would."""
    if isinstance(space, spaces.Box):
        return np.asarray(batch).reshape(len(batch), -1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten_batch(part, _part_of(batch, key)) for key, part in parts])
    rows = np.reshape(batch, (len(batch), -1))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        columns = zip((rows - np.ravel(space.start)).T, _choices(space), strict=True)
        return np.hstack([column[:, None] == np.arange(n) for column, n in columns])
    return rows


def observations_as_rows(space: spaces.Space, given: Any) -> np.ndarray:
    """Of recorded ones, which may be flat already, or of another space altogether."""
    is_array = isinstance(given, np.ndarray)
    if is_array and (isinstance(space, spaces.Box) or given.shape[1:] == (spaces.flatdim(space),)):
        return np.asarray(given)
    try:
        rows = flatten_batch(space, given)
    except (LookupError, TypeError, ValueError):
        raise BadInput(
            f"its observations must be of {space}, or rows of the {spaces.flatdim(space)} numbers "
            "that gymnasium.spaces.flatten gives"
        ) from None
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if is_choice and (rows.sum(axis=1) != math.prod(space.shape or ())).any():
        raise BadInput(f"some of its observations lie outside {space}")
    return rows


def _part_of(batch: Any, key: str | int) -> Any:
    return [each[key] for each in batch] if isinstance(batch, list) else batch[key]


def to_gym_actions(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    shaped = actions.reshape(len(actions), *(space.shape or ()))
    if isinstance(space, spaces.Box):
        shaped = shaped.clip(space.low, space.high)
    converted: np.ndarray = (shaped + getattr(space, "start", 0)).astype(space.dtype)
    return converted
