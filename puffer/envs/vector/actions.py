"""Turning whatever a user passes as actions into an array that the core can read."""

import numpy as np
from numpy.typing import ArrayLike

from puffer.config.parameters import WrongType
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput


def checked_actions(actions: ArrayLike, rows: int, spaces: Spaces) -> np.ndarray:
    """Gives float64 [rows, dims], or raises naming the first illegal action."""
    try:
        given = np.asarray(actions)
    except ValueError:
        raise BadInput("actions must be rectangular, with one row for each agent") from None
    if given.dtype.kind not in "biuf":
        raise WrongType(f"actions must be real numbers, not {given.dtype}")
    dims = len(spaces.action_sizes)
    if given.shape != (rows, dims) and (dims > 1 or given.shape != (rows,)):
        expected = (rows, dims) if dims > 1 or spaces.continuous else (rows,)
        raise BadInput(f"actions must have shape {expected}, not {given.shape}")
    values = np.array(given, np.float64, order="C").reshape(rows, dims)
    legal = np.isfinite(values)
    if not spaces.continuous:
        legal &= (values >= 0) & (values < spaces.action_sizes) & (values == np.floor(values))
    if not legal.all():
        row, dim = np.argwhere(~legal)[0]
        choices = f"a whole number from 0 to {spaces.action_sizes[dim] - 1}"
        rule = "finite" if spaces.continuous else choices
        raise BadInput(f"agent {row}'s action must be {rule}, not {values[row, dim]:g}")
    return values


def random_actions(
    spaces: Spaces, rows: int, rng: np.random.Generator, masks: np.ndarray | None = None
) -> np.ndarray:
    shape = (rows, len(spaces.action_sizes))
    if masks is not None and spaces.masked:
        draws = np.split(masks + rng.random(masks.shape), np.cumsum(spaces.action_sizes)[:-1], 1)
        return np.stack([each.argmax(axis=1) for each in draws], axis=1).astype(np.int32)
    if not spaces.continuous:
        return rng.integers(spaces.action_sizes, size=shape, dtype=np.int32)
    low, high = np.clip(spaces.action_bounds, -1e3, 1e3)
    return rng.uniform(low, high, shape).astype(np.float32)
