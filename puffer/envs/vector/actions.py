"""Checking the actions of a user, an expert or a recording, and drawing random ones."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from puffer.config.parameters import WrongType
from puffer.envs.vector.interface import CHOICE, Interface
from puffer.envs.vector.protocol import Envs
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


def first_illegal(spaces: Spaces, actions: np.ndarray, masks: np.ndarray) -> tuple[int, str] | None:
    """Gives the row of actions [rows, dims], and what is wrong with it. Choices count from 0."""
    illegal, dims = spaces.illegal(actions), spaces.dims_of(CHOICE)
    if is_masked := spaces.masked and not illegal.any():
        firsts = np.cumsum([0, *spaces.choice_sizes[:-1]])
        illegal[:, dims] = ~np.take_along_axis(masks, firsts + actions[:, dims].astype(int), 1)
    if not illegal.any():
        return None
    row, dim = np.argwhere(illegal)[0].tolist()
    start = spaces.action_starts[dim] if spaces.action_starts else 0
    where = f" in dimension {dim}" if len(spaces.action_sizes) > 1 else ""
    rule = f"is no choice of the env's ({start} to {start + spaces.action_sizes[dim] - 1})"
    rule = "is masked" if is_masked else rule if dim in dims else "is not finite"
    return row, f"{actions[row, dim] + start:g}{where} {rule}"


def first_empty_pick(
    env: Interface,
    sets: Collection[str],
    obs: np.ndarray,
    actions: np.ndarray,
    masks: np.ndarray,
    asked: np.ndarray,
) -> str | None:
    """No weights could pick an empty slot of one of `sets` where anything else is allowed."""
    at = np.nonzero(asked)
    for x in (x for x in env.picks if x.part in sets):
        things, own = env.by_name(obs)[x.part], env.entries_of(x.dim)
        rows = actions[(*at, x.dim)].astype(int) // x.each
        is_empty = (rows < x.rows) & ~things[(*at, rows % x.rows)].any(-1)
        doubted = tuple(each[is_empty] for each in at)
        allowed = np.ones((is_empty.sum(), len(own)), bool)
        allowed[:, : x.rows * x.each] = things[doubted].any(-1).repeat(x.each, 1)
        if env.masked:
            allowed &= masks[doubted][:, own] > 0
        for row in rows[is_empty][allowed.any(1)]:
            return (
                f"picks slot {row} of {x.part or 'the observation'}, which is empty (a row of "
                "zeros), where another choice is allowed"
            )
    return None


def expert_actions(envs: Envs) -> np.ndarray:
    """For every row, as it is now."""
    actions = np.empty((envs.layout.rows, len(envs.spaces.action_sizes)), np.float32)
    for buffer in range(envs.layout.buffers):
        envs.ask_expert(buffer, actions[envs.layout.rows_of(buffer)])
    return actions


def check_expert(
    envs: Envs, actions: np.ndarray, masks: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Gives the rows, of those `asked`, for which it has an answer. A Python env's may not."""
    answered = asked if envs.is_native else asked & ~np.isnan(actions[..., 0])
    given = masks[answered] if envs.spaces.masked else masks
    if fault := first_illegal(envs.spaces, actions[answered], given):
        raise BadInput(f"{adviser_of(envs)} gave an illegal action: {fault[1]}")
    return answered


def adviser_of(envs: Envs) -> str:
    return envs.teacher.name if envs.teacher else f"the expert of {envs.name}"


def no_answer(envs: Envs) -> BadInput:
    how = ' (a Python env gives it as info["expert_action"], from both reset and step)'
    return BadInput(f"{adviser_of(envs)} gave no action{how * (not envs.teacher)}")
