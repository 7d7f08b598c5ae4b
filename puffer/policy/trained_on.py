"""What a policy was trained on, and how another env differs from that.

Evaluation, a resume and a warm start all ask `differences`. What each does about one:

| Kind   | Evaluation                           | Resume  | Warm start                     |
|--------|--------------------------------------|---------|--------------------------------|
| MAKING | a notice, unless the user asked      | refused | a notice                       |
| INPUTS | a notice                             | refused | a notice                       |
| UNITS  | a notice in another env, or refused  | refused | the weights are converted      |
| MOVED  | refused, unless they can move too    | refused | the weights move too           |
| GAINED | refused                              | refused | the weights grow               |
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
from puffer.envs.vector.interface import CHOICE, DeclaredPick
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.parts import Part, View
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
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
from puffer.policy.matching import NEW, Match, holds, in_order_of, views_of, with_slots_of
from puffer.policy.weights import Weights

logger = logging.getLogger("puffer")

ABSENT, UNDECLARED = "absent", "not declared"


class Kind(enum.Enum):
    MAKING = enum.auto()  # another env, or other arguments
    INPUTS = enum.auto()  # the same numbers give the same actions, but they may mean another thing
    UNITS = enum.auto()  # the bounds of an action
    MOVED = enum.auto()  # the order of parts
    GAINED = enum.auto()  # more inputs, actions or teams
    MISFIT = enum.auto()  # the weights would misread the env


class Difference(NamedTuple):
    kind: Kind
    subject: str
    then: object
    now: object

    def __str__(self) -> str:
        if self.then in (ABSENT, "not given"):
            return f"no {self.subject[:200]}"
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
    for pair in zip(*map(each_network, (then, now)), names or [""], strict=True):
        found += of_policy(*pair)
    return found


def of_policy(then: Architecture, now: Architecture, team: str) -> list[Difference]:
    match, own = Match(then, now), f" of team {team}" * bool(team)
    each = (
        *_of_inputs(then, now, match),
        *_of_actions(then, now, match),
        *_of_agents(team, then, now),
    )
    return [
        Difference(kind, subject + own, old, new) for kind, subject, old, new in each if old != new
    ]


Compared = Iterator[tuple[Kind, str, object, object]]  # what may differ


def _listed(names: Sequence[object]) -> str:
    return f"({', '.join(map(str, names))})" if names else "none"


def _of_inputs(then: Architecture, now: Architecture, match: Match) -> Compared:
    found = [*_of_side("obs", views_of(then)[0].observation, match.observations)]
    yield from found
    for field in () if found else ("obs_size", "obs_dtype", "obs_shape", "stored_shape"):
        yield Kind.MISFIT, field, getattr(then, field), getattr(now, field)
    if then.has_parts != now.has_parts and not found:
        names = (_listed([part.name for part in x.obs_parts if part.name]) for x in (then, now))
        yield Kind.INPUTS, "the parts of obs", next(names), next(names)
    is_whole = then.has_parts == now.has_parts or len(match.parts) == 1
    for i, j in match.parts if now.encoders and is_whole else ():
        old, new = (
            range(x.first_id, x.first_id + x.ids) for x in (then.encoders[i], now.encoders[j])
        )
        if old and new:
            kind = Kind.GAINED if old[0] in new and old[-1] in new else Kind.MISFIT
            ids = (f"{x[0]} to {x[-1]}" for x in (old, new))
            yield kind, f"the ids of {now.obs_parts[j].name or 'obs'}", next(ids), next(ids)
    arrays = [[""] if match.is_padded else [x.name for x in side] for side in match.observations[0]]
    before, after = (
        dict(zip(names, net.obs_bounds, strict=True)) if len(names) == len(net.obs_bounds) else {}
        for names, net in zip(arrays, (then, now), strict=True)
    )
    for name in (x for x in after if x in before):
        yield Kind.INPUTS, f"the bounds of obs{name}", before[name], after[name]


def _of_side(
    owner: str, recorded: Sequence[Part], pairs: Sequence[tuple[Sequence[Part], Sequence[Part]]]
) -> Compared:
    """Gives only what does differ."""
    old, new = pairs[0]
    if old[0].path and not recorded[0].path and len(old) < len(new):
        yield Kind.GAINED, f"the name of {owner}", "none", old[0].name
    for pair in pairs:
        yield from (each for each in _of_arrays(owner, *pair) if each[2] != each[3])


def _of_arrays(owner: str, then: Sequence[Part], now: Sequence[Part]) -> Compared:
    old_names, names = ([part.name for part in parts if part.path] for parts in (then, now))
    before = {part.path: part for part in then}
    if not before.keys() <= {part.path for part in now}:
        yield Kind.MISFIT, f"the parts of {owner}", _listed(old_names), _listed(names)
        return
    kept = [name for name in names if name in old_names]
    yield Kind.MOVED, f"the order of {owner}", _listed(old_names), _listed(kept)
    for new in now:
        name = owner + new.name
        if not (old := before.get(new.path)):
            yield Kind.GAINED, name, ABSENT, new.shape
            continue
        if owner == "obs" and "uint8" in (old.dtype, new.dtype) and not new.choices:
            yield Kind.MISFIT, f"the type of {name}", old.dtype, new.dtype
        if old.fields and new.fields:
            yield from _of_arrays(f"{name}[i]", old.fields, new.fields)
        kind = Kind.GAINED if old == new or holds(old, new) else Kind.MISFIT
        yield kind, f"the choices of {name}", _choices(old), _choices(new)
        yield kind, f"the shape of {name}", old.shape or (1,), new.shape or (1,)


def _choices(part: Part) -> str:
    each = zip(part.starts, part.choices, strict=True)
    return _listed([f"{first} to {first + count - 1}" for first, count in each])


def _of_actions(then: Architecture, now: Architecture, match: Match) -> Compared:
    found = [*_of_side("action", views_of(then)[0].action, match.actions)]
    yield from found or [(Kind.MISFIT, "action_sizes", then.action_sizes, now.action_sizes)]
    parts = views_of(now)[0].action
    names = [part.name + f"[{i}]" * (part.size > 1) for part in parts for i in range(part.size)]
    for dim, old in ((dim, old) for dim, old in enumerate(match.dims) if old != NEW):
        name = "action" + (names[dim] if dim < len(names) else f"[{dim}]")
        yield Kind.MISFIT, f"the type of {name}", then.action_kinds[old], now.action_kinds[dim]
        yield from _of_picks(f"the pick of {name}", then, now, match, dim)
        if then.action_low and CHOICE != then.action_kinds[old] == now.action_kinds[dim]:
            bounds = (
                f"{np.float32(x.action_low[at])!s} to {np.float32(x.action_high[at])!s}"
                for x, at in ((then, old), (now, dim))
            )
            yield Kind.UNITS, f"the bounds of {name}", next(bounds), next(bounds)


def _of_picks(name: str, then: Architecture, now: Architecture, match: Match, dim: int) -> Compared:
    """The weights go on picking as they did where only one side declares it."""

    def described(net: Architecture, pick: DeclaredPick | None) -> tuple[str, int, int, int]:
        if not pick:
            return UNDECLARED, 0, 0, 0
        others = net.action_sizes[pick.dim] - pick.rows * pick.each
        text = f"{pick.each} for each of {pick.part or 'obs'}, and {others} more"
        return text, [x.name for x in net.obs_parts].index(pick.part), pick.each, others

    (old, *before), (new, *after) = map(described, (then, now), match.picks[dim])
    if not all(match.picks[dim]):
        yield Kind.INPUTS, name, old, new
    elif (before[0], after[0]) not in match.parts or np.greater(before[1:], after[1:]).any():
        yield Kind.MISFIT, name, old, new
    elif before[1:] != after[1:]:
        yield Kind.GAINED, name, old, new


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
    rest = [x for x in found if x.subject not in ("base.env", MAKER) and x.kind is not Kind.MOVED]
    if changed := [str(x) for x in rest if x.kind is not Kind.GAINED]:
        logger.warning("the weights were trained with %s", "; ".join(changed[:8]))
    gains = [
        f"{subject} is new" if then == ABSENT else f"{subject}: {then} before, {now} now"
        for kind, subject, then, now in rest
        if kind is Kind.GAINED
    ]
    if gains:
        logger.warning("the weights have grown with the env: %s", "; ".join(gains)[:2000])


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


def for_teams_of(
    batch: EnvBatch, name: str, net: Networks, weights: Weights
) -> tuple[Networks, Weights]:
    if batch.teams:
        return for_each_team(net, weights, batch.team_names, name)
    if isinstance(net, Lineup):
        raise BadInput(f"{name} has a policy for each team: it needs policy.sharing = team")
    return net, weights


def fitted_to_play(
    name: str, net: Networks, weights: Weights, batch: EnvBatch, trained: Trained | None = None
) -> tuple[Networks, Weights]:
    """Without `trained`, it refuses only what the weights cannot play, and gives no notice."""
    net, weights = for_teams_of(batch, name, net, weights)
    each = zip(each_network(net), batch.policy_spaces, strict=True)
    net, weights = rearranged(net, weights, [with_slots_of(in_order_of(*x), x[1]) for x in each])
    pairs, env = list(zip(each_network(net), batch.policy_spaces, strict=True)), batch.envs.name
    now = with_teams(net, [own.with_spaces(spaces) for own, spaces in pairs])
    found = differences(trained and trained.origin, net, batch.config, now)
    refuse(name, env, found, Kind.MISFIT)
    refuse(name, env, found, Kind.GAINED, " (a new run with --load-model-path grows the weights)")
    refuse(name, env, found, Kind.MOVED)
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
