"""What a policy was trained on, and how another env differs from that.

Evaluation, a resume and a warm start all ask `differences`. What each does about one:

| Kind   | Evaluation                           | Resume  | Warm start                     |
|--------|--------------------------------------|---------|--------------------------------|
| MAKING | a notice, unless the user asked      | refused | a notice                       |
| INPUTS | a notice                             | refused | a notice                       |
| UNITS  | a notice in another env, or refused  | refused | the weights are converted      |
| MISFIT | refused                              | refused | refused                        |
"""

import dataclasses
import enum
import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from puffer.config.ini import format_value
from puffer.config.resuming import MAKER, changes, making_of
from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch
from puffer.envs.source_copy import copied_source, files_of, files_unlike
from puffer.envs.vector.interface import ANGLE, BOX
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.parts import Part, View
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture, obs_arrays
from puffer.policy.carrying import rearranged
from puffer.policy.files import Origin, PolicyFile, check_shapes
from puffer.policy.initial import initial_weights
from puffer.policy.lineup import (
    Lineup,
    Networks,
    each_network,
    each_weights,
    for_each_team,
    with_teams,
)
from puffer.policy.matching import in_order_of
from puffer.policy.weights import Weights

logger = logging.getLogger("puffer")


class Kind(enum.Enum):
    MAKING = enum.auto()  # another env, or other arguments
    INPUTS = enum.auto()  # the same numbers give the same actions, but they may mean another thing
    UNITS = enum.auto()  # the bounds of an action
    MISFIT = enum.auto()  # the weights would misread the env


class Difference(NamedTuple):
    kind: Kind
    subject: str
    then: object
    now: object

    def __str__(self) -> str:
        now = "which is now not given" if self.now == "not given" else f"not {self.now}"
        return f"{self.subject[:200]} = {str(self.then)[:500]}, {now[:500]}"


class Trained(NamedTuple):
    """Of weights that are about to play."""

    origin: Origin
    asked: Collection[str]  # the keys that the user gave


def differences(
    origin: Origin | None, then: Networks, config: Config, now: Networks
) -> list[Difference]:
    """From a recorded env to that of `config`, for which `now` was made."""
    found, env = [], config.definition
    if origin and origin.name:
        made = making_of(origin.name, origin.reference, origin.parameters | origin.attributes)
        making = making_of(env.name, env.reference, config.env | config.last_scheduled)
        for key, *values in changes(made, making, env):
            found.append(Difference(Kind.MAKING, key, *values))
            if key == "base.env":
                break  # another env's arguments mean other things
    old_names, names = (x.names if isinstance(x, Lineup) else () for x in (then, now))
    if old_names != names:
        return [*found, Difference(Kind.MISFIT, "the teams", *map(_listed, (old_names, names)))]
    for team, *pair in zip(names or [""], *map(each_network, (then, now)), strict=True):
        for kind, subject, old, new in (
            *_of_inputs(*pair),
            *_of_actions(*pair),
            *_of_agents(team, *pair),
        ):
            if old != new:
                found.append(Difference(kind, subject + f" of team {team}" * bool(team), old, new))
    return found


Compared = Iterator[tuple[Kind, str, object, object]]  # what may differ


def _listed(names: Sequence[object]) -> str:
    return f"({', '.join(map(str, names))})" if names else "none"


def _of_inputs(then: Architecture, now: Architecture) -> Compared:
    for old_view, view in zip(then.views, now.views, strict=False):
        yield from _of_arrays("obs", old_view.observation, view.observation)
    if then.has_parts and now.has_parts:
        for old, new in zip(then.obs_parts, now.obs_parts, strict=False):
            yield Kind.MISFIT, f"the type of obs[{new.name!r}]", old.dtype, new.dtype
    for field in ("obs_size", "obs_dtype", "obs_shape", "stored_shape"):
        yield Kind.MISFIT, field, getattr(then, field), getattr(now, field)
    if then.has_parts != now.has_parts:
        names = (_listed([part.name for part in x.obs_parts if part.name]) for x in (then, now))
        yield Kind.INPUTS, "the parts of obs", next(names), next(names)
    for (placed, encoder), trained in zip(now.encoded(), then.encoders, strict=False):
        ids = (f"{x.first_id} to {x.first_id + x.ids - 1}" for x in (trained, encoder))
        if trained.ids and encoder.ids:
            yield Kind.MISFIT, f"the ids of {placed.part.name or 'obs'}", next(ids), next(ids)
    if len(then.obs_bounds) == len(now.obs_bounds):
        for (name, *_), *bounds in zip(
            obs_arrays(now), then.obs_bounds, now.obs_bounds, strict=True
        ):
            yield Kind.INPUTS, f"the bounds of obs{name}", bounds[0], bounds[1]


def _of_arrays(owner: str, then: Sequence[Part], now: Sequence[Part]) -> Compared:
    """Parts with no names may stand for any, as where a wrapper flattens them."""
    if bool(then[0].path) != bool(now[0].path):
        return
    names = (_listed([part.name for part in parts]) for parts in (then, now))
    yield Kind.MISFIT, f"the parts of {owner}", next(names), next(names)
    for old, new in zip(then, now, strict=False):
        name = owner + new.name
        yield Kind.MISFIT, f"the choices of {name}", _choices(old), _choices(new)
        shapes = (tuple(side for side in x.shape if side != 1) or (1,) for x in (old, new))
        yield Kind.MISFIT, f"the shape of {name}", next(shapes), next(shapes)
        if old.fields and new.fields:
            yield from _of_arrays(f"{name}[i]", old.fields, new.fields)


def _choices(part: Part) -> str:
    each = zip(part.starts, part.choices, strict=True)
    return _listed([f"{first} to {first + count - 1}" for first, count in each])


def _of_actions(then: Architecture, now: Architecture) -> Compared:
    for old_view, view in zip(then.views, now.views, strict=False):
        yield from _of_arrays("action", old_view.action, view.action)
    yield Kind.MISFIT, "action_sizes", then.action_sizes, now.action_sizes
    for dim, kinds in enumerate(zip(then.action_kinds, now.action_kinds, strict=False)):
        yield Kind.MISFIT, f"the type of {_action_name(now, dim)}", *kinds
    if then.action_low and then.action_kinds == now.action_kinds:
        for dim in (*now.dims_of(BOX), *now.dims_of(ANGLE)):
            bounds = (
                f"{np.float32(x.action_low[dim])!s} to {np.float32(x.action_high[dim])!s}"
                for x in (then, now)
            )
            yield Kind.UNITS, f"the bounds of {_action_name(now, dim)}", next(bounds), next(bounds)


def _action_name(net: Architecture, dim: int) -> str:
    parts = net.views[0].action if net.views else ()
    names = [part.name + f"[{i}]" * (part.size > 1) for part in parts for i in range(part.size)]
    return "action" + (names[dim] if dim < len(names) else f"[{dim}]")


def _of_agents(team: str, then: Architecture, now: Architecture) -> Compared:
    """Where their order counts: a shared policy is told each agent's kind by its number, and a
    team that has no name is known by its place."""

    def among(views: Sequence[View], others: Sequence[View]) -> str:
        known = {agent for view in others for agent in view.agents}
        return _listed([_listed([x for x in order(view.agents) if x in known]) for view in views])

    order: Any = list if team.isdecimal() else sorted
    if then.views and now.views and (len(then.views) > 1 or team.isdecimal()):
        yield Kind.MISFIT, "the agents", among(then.views, now.views), among(now.views, then.views)


def refuse(name: str, env: str, found: Sequence[Difference], kind: Kind, advice: str = "") -> None:
    if first := next((each for each in found if each.kind is kind), None):
        raise BadInput(f"{name} does not fit {env}: it was trained with {first}{advice}")


def announce(found: Sequence[Difference]) -> None:
    for each in (x for x in found if x.subject in ("base.env", MAKER)):
        names = (x if x != '""' else "a source of your own" for x in (each.then, each.now))
        logger.warning("the weights were trained on %s, not %s", *names)
    if rest := [str(x) for x in found if x.subject not in ("base.env", MAKER)]:
        logger.warning("the weights were trained with %s", "; ".join(rest[:8]))


def announce_edits(file: PolicyFile, config: Config, asked: Collection[str]) -> None:
    """Of the weights' own C env, as the user has named it, which may have been edited since."""
    origin, env, run = file.origin, config.definition, file.run.path
    if not (isinstance(env, EnvLibrary) and env.name == origin.name):
        return
    copy = copied_source(run, origin.source) if env.binary.own_files else None
    if copy and copy != env.source.path and files_unlike(files_of(env), run, origin.source):
        notice = "%s's source differs from the one that the weights were trained on, which is in %s"
        logger.warning(notice, env.name, copy.parent)
    for key, own in (config.env_defaults or {}).items():
        if f"env.{key}".lower() in asked or key in config.schedule or key not in config.env:
            continue
        unset = env.parameters[key].unset if key in env.parameters else "none"
        used, now = (format_value(x, unset) for x in (config.env[key], own))
        own_then = (origin.defaults or {}).get(key, config.env[key])
        if key not in origin.parameters:
            notice = "%s has a new parameter, %s = %s, which the weights were not trained with"
            logger.warning(notice, env.name, key, used)
        elif config.env[key] == origin.parameters[key] and own not in (own_then, config.env[key]):
            notice = "the weights' %s = %s is used, where %s now has %s; give --env.%s=%s for that"
            logger.warning(notice, key, used, env.name, now, key, now)


def by_name(
    name: str, net: Networks, weights: Weights, batch: EnvBatch
) -> tuple[Networks, Weights]:
    """With teams, parts and actions in the env's order, as far as they can be."""
    if batch.teams:
        net, weights = for_each_team(net, weights, batch.team_names, name)
    elif isinstance(net, Lineup):
        raise BadInput(f"{name} has a policy for each team: it needs policy.sharing = team")
    return rearranged(net, weights, [*map(in_order_of, each_network(net), batch.policy_spaces)])


def fitted_to_play(
    name: str, net: Networks, weights: Weights, batch: EnvBatch, trained: Trained | None = None
) -> tuple[Networks, Weights]:
    """Without `trained`, it refuses only what the weights cannot play, and gives no notice."""
    net, weights = by_name(name, net, weights, batch)
    pairs, env = list(zip(each_network(net), batch.policy_spaces, strict=True)), batch.envs.name
    now = with_teams(net, [own.with_spaces(spaces) for own, spaces in pairs])
    found = differences(trained and trained.origin, net, batch.config, now)
    refuse(name, env, found, Kind.MISFIT)
    if any(own.masked and not spaces.masked for own, spaces in pairs):
        raise BadInput(f"{name} does not fit {env}: it was trained with masks, and there are none")
    for (own, spaces), its in zip(pairs, each_weights(net, weights), strict=True):
        check_shapes(its, initial_weights(own, spaces, 0), name)
    if trained:
        if "base.env" not in trained.asked and all(x.kind is not Kind.MAKING for x in found):
            refuse(name, env, found, Kind.UNITS, " (to play it there, name the env with --env)")
        announce([x for x in found if x.subject.lower() not in trained.asked])
    # A policy that learned without masks can play under them.
    masked = [dataclasses.replace(own, masked=spaces.masked) for own, spaces in pairs]
    return with_teams(net, masked), weights
