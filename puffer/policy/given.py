"""What a user gives a loaded policy, checked and turned into its rows."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from puffer.envs.vector.parts import Misfit, Part, View, mask_in
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture


class Given(NamedTuple):
    rows: Any  # [rows, obs_size]: an array, or a tensor if one was given
    is_one: bool  # an observation by itself, and no batch
    view: View | None  # None for a C env, and for padded rows of agents of several kinds


def _is_tensor(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def read_observation(net: Architecture, obs: Any, agent: object = None) -> Given:
    given = _read_observation(net, obs, agent)
    for (part, elements, _), encoder in (x for x in net.encoded() if x[1].ids and given.view):
        ids, last = given.rows[:, elements] * 1.0, encoder.first_id + encoder.ids - 1
        for stray in ids[(ids < encoder.first_id) | (ids > last)][:1].tolist():
            bounds = f"outside its space of {encoder.first_id} to {last}"
            raise BadInput(f"{part.name or 'obs'} holds {stray:g}, {bounds}")
    return given


def _read_observation(net: Architecture, obs: Any, agent: object) -> Given:
    view = _view_of(net, agent)
    if not view or _is_flat(net, view, obs):
        return Given(*_flat_rows(net, obs), view)
    is_one = _is_one(view, obs)
    alone = obs[None] if is_one and view.is_nested and _is_numbers(obs) else [obs]
    try:
        rows = view.given_rows(alone if is_one else obs)
    except Misfit as error:
        raise BadInput(f"the observation does not fit the policy: {error}") from None
    if len(net.views) > 1:
        rows = np.pad(rows, ((0, 0), (0, net.obs_size - view.obs_size)))
        rows[:, net.views.index(view) - len(net.views)] = 1
    return Given(rows.astype(np.float32), is_one, view)


def _is_numbers(obs: Any) -> bool:
    return isinstance(obs, np.ndarray) and obs.dtype.kind in "biuf" and obs.ndim > 0


def _is_one(view: View, obs: Any) -> bool:
    """Any part of just its space's shape shows it. But a list is a batch, unless all show it."""
    if view.is_nested and _is_numbers(obs):  # its parts side by side
        return bool(obs.size == sum(x.size for x in view.observation) and obs.shape[:-1] != (1,))
    alone = [_is_alone(part, obs) for part in view.observation if not part.fields]
    if not alone:
        return _is_one_sequence(view, obs)
    return all(alone) if isinstance(obs, list) else any(alone)


def _is_alone(part: Part, obs: Any) -> bool:
    try:
        return np.asarray(part.within([obs])[0], float).shape in (part.shape, ())
    except (LookupError, TypeError, ValueError):
        return False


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
        return _is_tensor(obs) or (_is_numbers(obs) and obs.shape[-1] == net.obs_size)
    if part.fields:
        return _is_tensor(obs)
    shape = np.shape(obs)
    is_box = not part.choices and part.shape == net.obs_shape
    return is_box or part.shape not in (shape, shape[1:])


def _flat_rows(net: Architecture, obs: Any) -> tuple[Any, bool]:
    advice = "flatten any space but a box with gymnasium.spaces.flatten"
    if net.views:
        advice = (
            "say whose it is with agent=" if len(net.views) > 1 else "or be as the env gives it"
        )
    wanted = f"an observation must have shape {net.obs_shape}, alone or in a batch"
    if isinstance(obs, Mapping):
        raise BadInput(f"{wanted}, and this is a dict ({advice})")
    given = obs if _is_tensor(obs) else np.asarray(obs)
    shapes = net.obs_shape, (net.obs_size,)
    is_one = given.shape in shapes or (given.ndim == 0 and net.obs_size == 1)
    if not (is_one or given.shape[1:] in shapes or (given.ndim == net.obs_size == 1)):
        raise BadInput(f"{wanted}, not {tuple(given.shape)} ({advice})")
    return given.reshape(-1, net.obs_size), is_one


def read_mask(net: Architecture, given: Given, obs: Any, mask: Any) -> np.ndarray | None:
    """Gives [rows, logits]. Without a `mask`, it takes one that is in the observation."""
    rows, sizes = len(given.rows), net.choice_sizes
    if not sizes:  # a mask is for some other team
        return None
    view = given.view or View((), (Part((), (len(sizes),), "int32", sizes),), net.masked)
    if mask is None and view.masked:
        found = [*map(mask_in, obs if isinstance(obs, list) else [obs])]
        if any(each is None for each in found):
            raise BadInput("this policy was trained with an action mask: give the env's as mask=")
        mask = found if isinstance(obs, list) else found[0]
    if mask is None and view.choices == sum(sizes):
        return None
    flags = _mask_rows(view, mask.cpu().numpy() if _is_tensor(mask) else mask, rows)
    allowed = np.zeros((rows, sum(sizes)), bool)
    allowed[:, : view.choices] = flags
    return allowed


def _mask_rows(view: View, mask: Any, rows: int) -> np.ndarray:
    """There may be one for each row, or one for all."""
    readers: list[Callable[[Any], np.ndarray]]
    readers = [functools.partial(view.mask_rows, count=rows), view.mask_flags]
    errors = []
    for read in readers if rows > 1 else reversed(readers):
        try:
            return read(mask)
        except Misfit as error:
            errors.append(error)
    wanted = f"mask must have shape {(rows, view.choices)}, or be nested as the action is"
    raise BadInput(f"{wanted}: {errors[0]}")
