"""What a user gives a loaded policy, checked and turned into its rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from puffer.envs.vector.parts import MASK_KEYS, Misfit, Part, View
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture


class Given(NamedTuple):
    rows: Tensor  # [rows, obs_size]
    is_one: bool  # an observation by itself, and no batch
    view: View | None  # None for a C env, and for padded rows of agents of several kinds


def read_observation(net: Architecture, obs: Any, agent: object = None) -> Given:
    view = _view_of(net, agent)
    if not view or _is_flat(net, view, obs):
        return Given(*_flat_rows(net, obs), view)
    arrays = {part: _array_of(part, obs) for part in view.observation if not part.fields}
    first, array = next(iter(arrays.items()), (None, np.empty(0)))
    is_one = array.shape == first.shape if first else _is_one_sequence(view, obs)
    for part, own in arrays.items():
        _check_part(part, own, () if is_one else array.shape[:1])
    try:
        rows = view.observation_rows([obs] if is_one else obs)
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"the observation does not fit the policy: {error}") from None
    if len(net.views) > 1:
        rows = np.pad(rows, ((0, 0), (0, net.obs_size - view.obs_size)))
        rows[:, net.views.index(view) - len(net.views)] = 1
    return Given(torch.tensor(rows.astype(np.float32)), is_one, view)


def _is_one_sequence(view: View, obs: Any) -> bool:
    """Of an observation that holds nothing but sequences. A batch of them has one more level."""
    part = view.observation[0]
    field = part.fields[0]
    try:
        things = part.within(obs)
        given = np.asarray(field.within(things if part.is_stacked else list(things)), float)
    except (LookupError, TypeError, ValueError):
        return False
    return given.shape == (0,) or given.shape[1:] == field.shape


def _view_of(net: Architecture, agent: object) -> View | None:
    if len(net.views) < 2 and (agent is None or not any(view.agents for view in net.views)):
        return net.views[0] if net.views else None
    found = next((view for view in net.views if str(agent) in view.agents), None)
    if agent is not None and not found:
        names = ", ".join(name for view in net.views for name in view.agents)
        raise BadInput(f"agent must be one of {names[:500]}, not {agent!r}")
    return found


def _is_flat(net: Architecture, view: View, obs: Any) -> bool:
    """It is as the policy reads it already. Where it could be either, it is as the env gives it."""
    part = view.observation[0]
    if len(net.views) > 1:
        return False
    if view.is_nested:
        return isinstance(obs, np.ndarray | Tensor)
    if part.fields:
        return isinstance(obs, Tensor)
    shape = np.shape(obs)
    return not part.choices or part.shape not in (shape, shape[1:])


def _array_of(part: Part, obs: Any) -> np.ndarray:
    try:
        return np.asarray(part.within(obs))
    except (LookupError, TypeError, ValueError):
        raise BadInput(f"the observation must have an array at obs{part.name}") from None


def _check_part(part: Part, array: np.ndarray, batch: tuple[int, ...]) -> None:
    if array.shape != (*batch, *part.shape) or array.dtype.kind not in "biuf":
        raise BadInput(
            f"obs{part.name} must be numbers of shape {part.shape}, alone or in a batch like the "
            f"rest, not {array.dtype} of shape {array.shape}"
        )
    if part.choices:
        counted = array.reshape(-1, part.size) - part.starts
        if ((counted < 0) | (counted >= part.choices) | (counted % 1 != 0)).any():
            raise BadInput(f"obs{part.name} lies outside the space that the policy was trained on")


def _flat_rows(net: Architecture, obs: Any) -> tuple[Tensor, bool]:
    advice = "flatten any space but a box with gymnasium.spaces.flatten"
    if net.views:
        advice = (
            "say whose it is with agent=" if len(net.views) > 1 else "or be as the env gives it"
        )
    wanted = f"an observation must have shape {net.obs_shape}, alone or in a batch"
    if isinstance(obs, Mapping):
        raise BadInput(f"{wanted}, and this is a dict ({advice})")
    given = obs if isinstance(obs, Tensor) else torch.tensor(np.asarray(obs).copy())
    shapes = net.obs_shape, (net.obs_size,)
    is_one = given.shape in shapes or (given.ndim == 0 and net.obs_size == 1)
    if not (is_one or given.shape[1:] in shapes or (given.ndim == net.obs_size == 1)):
        raise BadInput(f"{wanted}, not {tuple(given.shape)} ({advice})")
    return given.reshape(-1, net.obs_size), is_one


def _mask_parts(view: View, mask: Any) -> Any:
    try:
        return view.mask_parts(mask)
    except Misfit as error:
        raise BadInput(str(error)) from None


def read_mask(net: Architecture, given: Given, obs: Any, mask: Any) -> Tensor | None:
    """Gives [rows, logits]. Without a `mask`, it takes one that is in the observation."""
    view, rows = given.view, len(given.rows)
    if not net.choice_sizes:  # a mask is for some other team
        return None
    is_needed = view.masked if view else net.masked
    if mask is None and is_needed and view:
        holders = (part for part in view.observation if part.path[:1] and part.path[0] in MASK_KEYS)
        found = [] if isinstance(obs, np.ndarray | Tensor) else [p.within(obs) for p in holders]
        mask = tuple(found) or None
    if mask is None and is_needed:
        raise BadInput("this policy was trained with an action mask: give the env's as mask=")
    logits = sum(net.choice_sizes)
    if view and isinstance(mask, list) and mask and isinstance(mask[0], Mapping):
        mask = np.array([np.hstack(_mask_parts(view, each)) for each in mask])
    own, mask = (view.choices, _mask_parts(view, mask)) if view else (logits, mask)
    if mask is None and own == logits:
        return None
    if isinstance(mask, tuple) and any(map(np.ndim, mask)):  # one for each dimension
        mask = np.concatenate([each for each in mask if each is not None], axis=-1)
    flags = torch.as_tensor(np.ones(own) if mask is None else mask).bool()
    if flags.shape not in ((rows, own), (own,), (1, own)):
        raise BadInput(f"mask must have shape {(rows, own)}, not {tuple(flags.shape)}")
    return torch.nn.functional.pad(flags, (0, logits - own))
