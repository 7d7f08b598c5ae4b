"""Turning whatever a user passes as actions into an array that the core can read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from puffer.config.parameters import WrongType
from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput


def _side_by_side(actions: Any, spaces: Spaces) -> Any:
    """A C env's action in parts may be a dict of arrays, or a list of dicts."""
    first = actions[0] if isinstance(actions, list) and actions else actions
    if not (spaces.views and isinstance(first, Mapping)):
        return actions
    try:
        return spaces.views[0].action_rows(actions)
    except (TypeError, ValueError, LookupError):
        raise BadInput(f"actions must be a batch of {spaces.action_space()}") from None


def checked_actions(actions: ArrayLike, rows: int, spaces: Spaces) -> np.ndarray:
    """Gives float64 [rows, dims], or raises naming the first illegal action."""
    try:
        given = np.asarray(_side_by_side(actions, spaces))
    except BadInput:
        raise
    except ValueError:
        raise BadInput("actions must be rectangular, with one row for each agent") from None
    if given.dtype.kind not in "biuf":
        raise WrongType(f"actions must be real numbers, not {given.dtype}")
    dims = len(spaces.action_sizes)
    if given.shape != (rows, dims) and (dims > 1 or given.shape != (rows,)):
        expected = (rows, dims) if dims > 1 or spaces.has_numbers else (rows,)
        raise BadInput(f"actions must have shape {expected}, not {given.shape}")
    values = np.array(given, np.float64, order="C").reshape(rows, dims)
    for row, dim in np.argwhere(spaces.illegal(values))[:1]:
        choices = f"a whole number from 0 to {spaces.action_sizes[dim] - 1}"
        rule = choices if spaces.action_kinds[dim] == CHOICE else "finite"
        raise BadInput(f"agent {row}'s action must be {rule}, not {values[row, dim]:g}")
    return values


def random_actions(
    spaces: Spaces, rows: int, rng: np.random.Generator, masks: np.ndarray | None = None
) -> np.ndarray:
    actions = np.zeros((rows, len(spaces.action_sizes)), spaces.action_dtype)
    if spaces.has_numbers:
        low, high = np.clip(spaces.action_bounds, -1e3, 1e3)
        actions[:] = rng.uniform(low, high, actions.shape)
    sizes, dims = spaces.choice_sizes, spaces.dims_of(CHOICE)
    if masks is not None and spaces.masked:
        draws = np.split(masks + rng.random(masks.shape), np.cumsum(sizes)[:-1], 1)
        actions[:, dims] = np.stack([each.argmax(axis=1) for each in draws], axis=1)
    elif dims:
        actions[:, dims] = rng.integers(sizes, size=(rows, len(dims)), dtype=np.int32)
    return actions
