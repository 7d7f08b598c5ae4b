"""Trained policies, made ready to go on learning in an env that may have gained inputs, actions or
teams. On the old inputs they give the old outputs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture, check_picks, obs_bounds
from puffer.policy.carrying import as_trained, carried, elements_of, in_units_of, rearranged
from puffer.policy.encoders import picture_of
from puffer.policy.files import PolicyFile, check_shapes
from puffer.policy.initial import initial_weights
from puffer.policy.lineup import (
    Lineup,
    Networks,
    each_network,
    each_weights,
    for_each_team,
    joined,
    with_teams,
)
from puffer.policy.matching import NEW, Match, with_slots_of
from puffer.policy.trained_on import (
    ABSENT,
    Difference,
    Kind,
    announce,
    differences,
    for_teams_of,
    of_policy,
    refuse,
)
from puffer.policy.weights import Weights


class Start(NamedTuple):
    networks: Networks
    weights: Weights
    # For each policy: which elements of the observation the run's first weights were trained on.
    # One flag stands for all.
    known: Sequence[np.ndarray]


def grown(name: str, file: PolicyFile, batch: EnvBatch, now: Networks, new: Weights) -> Start:
    """`now` is what the settings give, and `new` are its first weights."""
    net, weights, added = _with_new_teams(name, file, batch, now, new)
    each_env = zip(each_network(net), batch.policy_spaces, strict=True)
    net, weights = rearranged(net, weights, [with_slots_of(*x, may_gain=False) for x in each_env])
    olds, news, env = each_network(net), each_network(now), batch.envs.name
    compared = with_teams(now, [*map(_with_old_bounds, olds, news, batch.policy_spaces)])
    found = differences(file.origin, net, batch.config, compared)
    _refuse_misfits(name, env, found)
    nets, own, known = [], [], []
    each = zip(olds, each_weights(net, weights), news, batch.policy_spaces, strict=True)
    for (then, trained, wanted, spaces), team in zip(each, batch.team_names or [""], strict=True):
        if (converted := in_units_of(then, trained, wanted)) is None:
            advice = ", and these weights cannot keep their actions in other units"
            refuse(name, env, found, Kind.UNITS, advice)
            raise BadInput(f"policy.scale_actions must stay as it was for {name}")
        match = Match(then, wanted)
        try:
            wanted = _encoding_as(then, wanted, match, batch.config.train.normalize_obs is None)
            _check_growth(then, wanted, match, of_policy(then, wanted, team))
            nets.append(as_trained(then, _picking_as(then, wanted, match)))
            first = initial_weights(nets[-1], spaces, batch.config.base.seed)
            own.append(carried(then, converted, nets[-1], first))
        except BadInput as error:
            whose = f"team {team} of " * bool(team)
            raise BadInput(f"{name} does not fit {whose}{env} and its policy: {error}") from None
        if not wanted.is_built_in:
            check_shapes(own[-1], first, name)
        known.append((elements_of(match, wanted) != NEW) & (team not in added))
    announce([*found, *(Difference(Kind.GAINED, f"team {x}", ABSENT, "") for x in added)])
    return Start(with_teams(now, nets), joined(now, own), known)


def _with_new_teams(
    name: str, file: PolicyFile, batch: EnvBatch, now: Networks, new: Weights
) -> tuple[Networks, Weights, list[str]]:
    """They get new policies, and their names are given too. A policy that all shared starts each
    team that it fits."""
    net, weights, added = file.architecture, file.weights, list[str]()
    if isinstance(now, Lineup):
        if not isinstance(net, Lineup):
            unlike = (of_policy(net, *team) for team in zip(now.teams, now.names, strict=True))
            fits = [all(x.kind is not Kind.MISFIT for x in found) for found in unlike]
            names = [*itertools.compress(now.names, fits)] or now.names
            net, weights = for_each_team(net, weights, names, name)
        if set(net.names) < set(now.names):
            added = [each for each in now.names if each not in net.names]
            nets = dict(zip((*now.names, *net.names), (*now.teams, *net.teams), strict=True))
            own = (*each_weights(now, new), *each_weights(net, weights))
            by_team = dict(zip((*now.names, *net.names), own, strict=True))
            net = Lineup(net.settings, now.names, tuple(nets.values()))
            weights = joined(net, [*by_team.values()])
    return *for_teams_of(batch, name, net, weights), added


def _with_old_bounds(then: Architecture, now: Architecture, spaces: Spaces) -> Architecture:
    """Only those of the old elements can be compared."""
    return replace(now, obs_bounds=obs_bounds(spaces, np.not_equal(Match(then, now).elements, NEW)))


def _refuse_misfits(name: str, env: str, found: Sequence[Difference]) -> None:
    for owner in "obs", "action":
        own = [x for x in found if x.then == "none" and f"the parts of {owner}" in x.subject]
        advice = f". Call the part that it has become {owner}, or split it now and grow it later"
        refuse(name, env, own, Kind.MISFIT, advice)
    advice = ". An env may gain inputs and actions, but must keep its old ones: put that back"
    refuse(name, env, found, Kind.MISFIT, advice)
    if any(x.subject == "base.env" for x in found) and any(x.kind is Kind.GAINED for x in found):
        advice = ". Another env counts as grown only if the old inputs keep their bounds"
        refuse(name, env, found, Kind.INPUTS, advice)


def _check_growth(
    then: Architecture, now: Architecture, match: Match, found: Sequence[Difference]
) -> None:
    """Refuses what has no one meaning, and what these networks cannot follow."""
    changes = [each for each in found if each.kind in (Kind.GAINED, Kind.MOVED)]
    if changes and match.is_padded:
        raise BadInput(
            f"it was trained with {changes[0]}, and a policy that unlike agents share cannot grow: "
            "train anew, with policy.sharing = team"
        )
    sets = {x.part.name for x, encoder in now.encoded() if x.part.is_set or encoder.kind == "set"}
    for owner, (olds, news) in ("obs", match.observations[0]), ("action", match.actions[0]):
        for old, new in (x for x in itertools.product(olds, news) if x[0].path == x[1].path):
            is_set = new.fields or (owner == "obs" and new.label in sets)
            if np.count_nonzero(np.not_equal(old.shape, new.shape)) > 1 and not is_set:
                raise BadInput(
                    f"{owner}{new.name} has grown from {old.shape} to {new.shape}, and only a set "
                    "may grow along several axes at once: take one in each warm start"
                )
    for pair in match.parts:
        _check_encoders(then, now, *pair)
    if match.elements == [*range(then.obs_size)]:
        return
    if not now.is_built_in:
        raise BadInput(
            f"it was trained with {changes[0]}, and with your own network only actions may change: "
            "put the observation back, or drop --load-model-path and have a loss in train.losses "
            "imitate the old policy, as docs/own-learning.md shows"
        )
    hidden, old_hidden = (x.obs_size - x.settings.critic_only_inputs for x in (now, then))
    if {*match.elements[hidden:]} - {NEW} != {*range(old_hidden, then.obs_size)}:
        raise BadInput(
            f"the last {then.settings.critic_only_inputs} inputs were for the critic alone: keep "
            "them at the end, and count any new ones after them in policy.critic_only_inputs"
        )


def _check_encoders(then: Architecture, now: Architecture, then_at: int, now_at: int) -> None:
    old, new, part = then.encoders[then_at], now.encoders[now_at], now.obs_parts[now_at]
    name = part.name or "obs"
    if old.kind != new.kind:
        key = f"encoders={part.name}:" if part.name else "encoder="
        raise BadInput(
            f"it reads {name} by {old.kind}, and not by {new.kind}: give --policy.{key}{old.kind}"
        )
    if old.is_spatial:
        shapes = (then.obs_parts[then_at].shape, old), (part.shape, new)
        before, after = (picture_of(shape, x.channels_first)[1:3] for shape, x in shapes)
        if before != after:
            raise BadInput(
                f"the height and width of {name} were {before}, and are {after}. A picture may "
                "gain only channels, and policy.conv_layout says which axis has them"
            )


def _picking_as(then: Architecture, now: Architecture, match: Match) -> Architecture:
    """An old choice is a declared pick only if it was one."""
    picks, names = [x for x in now.picks if x.dim not in match.picks], {}
    for old, new in match.parts:
        names[then.obs_parts[old].name] = now.obs_parts[new].name
    for dim, (before, after) in match.picks.items():
        if before and now.settings.picks != "none":
            picks.append(pick := after or replace(before, dim=dim, part=names[before.part]))
            had_others = then.action_sizes[before.dim] > before.rows * before.each
            if now.action_sizes[dim] > pick.rows * pick.each and not had_others:
                raise BadInput(
                    f"its pick among {pick.part or 'obs'} had no other entries, beside which new "
                    "ones could be made unlikely: put those in a choice of their own"
                )
    check_picks(now := replace(now, picks=tuple(sorted(picks, key=lambda pick: pick.dim))))
    return now


def _encoding_as(
    then: Architecture, now: Architecture, match: Match, normalizes_auto: bool
) -> Architecture:
    """For an old part, `auto` means what it did. One normalized part has all clipped, which a new
    one must not bring about."""
    encoders, settings = [], now.settings
    for at, ((part, *_), own) in enumerate(now.encoded()):
        olds = [old for old, new in match.parts if new == at]
        were = [then.encoders[old].normalized for old in olds]
        normalized = any(were) if were else own.normalized and bool(then.obs_clip)
        normalized = normalized if normalizes_auto else own.normalized
        if len(olds) == 1 and len(then.obs_parts[olds[0]].shape) == len(part.shape):
            old, asked = then.encoders[olds[0]], settings.encoder_of_part.get(part.name)
            is_turned = settings.conv_layout == "auto" and old.channels_first != own.channels_first
            is_auto = (asked or settings.encoder) == "auto"
            own = old if (is_turned if old.kind == own.kind else is_auto) else own
        encoders.append(replace(own, normalized=normalized))
    return replace(now, encoders=tuple(encoders))
