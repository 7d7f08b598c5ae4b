"""Checking actions that come from a script or from a recording."""

import numpy as np

from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput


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


def check_expert(
    envs: Envs, actions: np.ndarray, masks: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Gives the rows, of those `asked`, for which it has an answer. A Python env's may not."""
    answered = asked if envs.is_native else asked & ~np.isnan(actions[..., 0])
    given = masks[answered] if envs.spaces.masked else masks
    if fault := first_illegal(envs.spaces, actions[answered], given):
        raise BadInput(f"the expert of {envs.name} gave an illegal action: {fault[1]}")
    return answered


def no_answer(envs: Envs) -> BadInput:
    return BadInput(
        f"the expert of {envs.name} gave no action "
        '(a Python env gives it as info["expert_action"], from both reset and step)'
    )
