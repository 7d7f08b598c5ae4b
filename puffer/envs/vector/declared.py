"""The spaces and the teams that a C env has declared."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.interface import ACTION_KINDS, CHOICE, DeclaredPick, ObsPart
from puffer.envs.vector.parts import Part, View
from puffer.envs.vector.roles import Role, role_in
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput


def declared_spaces(env: str, core: bindings.Variant, masked: bool) -> Spaces:
    spec = core.spec
    obs_parts = tuple(ObsPart(*each) for each in spec["obs_parts"])
    info = np.empty((sum(part.size for part in obs_parts), 4), np.float32)
    core.describe_obs(info)
    kinds = tuple(ACTION_KINDS[each] for each in spec["action_types"])
    sizes = [
        n if kind == CHOICE else 1 for kind, n in zip(kinds, spec["action_sizes"], strict=True)
    ]
    low = tuple(0 if k == CHOICE else x for k, x in zip(kinds, spec["action_low"], strict=True))
    each = zip(kinds, sizes, spec["action_high"], strict=True)
    high = tuple(n - 1 if kind == CHOICE else x for kind, n, x in each)
    action_parts, picks = _action_parts(spec, sizes)
    if is_named := spec["has_obs_parts"]:
        _check_names(env, [part.name for part in obs_parts])
    if has_names := any(part.path for part in action_parts) or len(action_parts) > 1:
        _check_names(env, [name for name, *_ in spec["action_parts"]])
    arrays = tuple(Part((x.name,) if is_named else (), x.shape, x.dtype) for x in obs_parts)
    view = View(arrays, tuple(action_parts) or (_whole_action(kinds[0], sizes),), masked)
    spaces = Spaces(
        obs_parts=obs_parts,
        action_kinds=kinds,
        action_sizes=tuple(sizes),
        masked=masked,
        picks=picks,
        views=(view,) if is_named or has_names else (),
        action_bounds=((), ()) if set(kinds) == {CHOICE} else (low, high),
        obs_info=info,
    )
    for part, elements, _ in spaces.placed:
        slots = info[elements, 2:].reshape(part.shape[0] if part.is_set else 1, -1)
        if np.isnan(slots).any():
            raise BadInput(f"{env}: describe_obs gives {part.name} an offset or a scale of NaN")
        if (slots != slots[0]).any():
            raise BadInput(f"{env}: describe_obs must scale every slot of {part.name} alike")
    return spaces


def declared_roles(env: str, core: bindings.Variant, row: Spaces) -> tuple[Role, ...]:
    """Each agent's; or none, if the env describes no team."""
    spec = core.spec
    described = {team: each for team, each in enumerate(spec["team_specs"]) if any(each)}
    if not described:
        return ()
    teams = spec["teams"] or range(spec["agents"])
    if missing := set(teams) - described.keys():
        raise BadInput(f"{env}: team_specs must describe every team, and lacks {min(missing)}")
    _check_names(env, [name for name, *_ in described.values()], "team")
    known = [part.name for part in row.obs_parts], [name for name, *_ in spec["action_parts"]]
    for name, *lists in described.values():
        for field, listed, names in zip(("obs_parts", "action_parts"), lists, known, strict=True):
            if unknown := set(listed.split()) - set(names):
                raise BadInput(
                    f"{env}: team {name} lists {min(unknown)[:200]!r}, which is not in {field}"
                )
    roles = {
        team: role_in(row, name, a.split(), b.split()) for team, (name, a, b) in described.items()
    }
    for name, own, *_ in roles.values():
        if unseen := {x.part for x in own.picks} - {x.name for x in own.obs_parts}:
            raise BadInput(f"{env}: team {name} picks among {min(unseen)}, which it does not see")
    return tuple(roles[team] for team in teams)


def _action_parts(
    spec: Mapping[str, Any], sizes: Sequence[int]
) -> tuple[list[Part], tuple[DeclaredPick, ...]]:
    parts, picks, dim = [], [], 0
    for name, kind, size in spec["action_parts"]:
        if name in spec["picks"]:  # its size counts only the other entries
            among, each = spec["picks"][name]
            picks.append(DeclaredPick(dim, among, (sizes[dim] - size) // each, each))
        path = (name,) if name else ()  # a whole action may be a pick, or an angle
        if ACTION_KINDS[kind] == CHOICE:
            parts.append(Part(path, (), "int64", (sizes[dim],), (0,)))
        else:
            parts.append(Part(path, (size,), "float32"))
        dim += parts[-1].size
    return parts, tuple(picks)


def _whole_action(kind: str, sizes: Sequence[int]) -> Part:
    dims = len(sizes)
    if kind == CHOICE:
        return Part((), (dims,) if dims > 1 else (), "int64", tuple(sizes), (0,) * dims)
    return Part((), (dims,), "float32")


def _check_names(env: str, names: Sequence[str], kind: str = "part") -> None:
    for name in names:
        if not re.fullmatch(r"\w{1,100}", name, re.ASCII):
            raise BadInput(
                f"{env}: a {kind}'s name must be letters, digits and underscores, "
                f"not {name[:200]!r}"
            )
        if names.count(name) > 1:
            raise BadInput(f"{env} has two {kind}s named {name}")
