"""What an agent's own policy has of its row, where an env's teams have unlike spaces."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from puffer.envs.vector.interface import CHOICE, ObsPart
from puffer.envs.vector.spaces import Spaces
from puffer.system.machine import round_up


class Piece(NamedTuple):
    """Some bytes of an observation."""

    in_row: int
    in_own: int
    size: int


class Role(NamedTuple):
    name: str  # of its team; empty if the env gives none
    spaces: Spaces
    pieces: tuple[Piece, ...]
    dims: tuple[int, ...]  # of the row's action

    @classmethod
    def whole(cls, name: str, spaces: Spaces) -> "Role":
        dims = tuple(range(len(spaces.action_sizes)))
        return cls(name, spaces, (Piece(0, 0, spaces.obs_bytes),), dims)

    def mask_columns(self, row: Spaces) -> np.ndarray:
        dims = np.repeat(row.dims_of(CHOICE), row.choice_sizes)
        return np.flatnonzero(np.isin(dims, self.dims) & self.spaces.masked)


class Team(NamedTuple):
    name: str
    agents: tuple[int, ...]  # within an env
    role: Role


def are_alike(roles: Sequence[Role]) -> bool:
    return len({(role.pieces, role.dims) for role in roles}) < 2


def role_in(row: Spaces, name: str, obs_parts: Sequence[str], action_parts: Sequence[str]) -> Role:
    """Of some parts of a C env's row. An empty list stands for all."""
    if not (obs_parts or action_parts):
        return Role.whole(name, row)
    (view,) = row.views
    placed = [each for each in row.placed if not obs_parts or each.part.name in obs_parts]
    arrays = tuple(x for x in view.observation if not obs_parts or x.path[0] in obs_parts)
    actions = tuple(x for x in view.action if not action_parts or x.path[0] in action_parts)
    owners = [part for part in view.action for _ in range(part.size)]
    dims = tuple(dim for dim, part in enumerate(owners) if part in actions)
    kinds = tuple(row.action_kinds[dim] for dim in dims)
    has_numbers, masked = set(kinds) != {CHOICE}, row.masked and CHOICE in kinds
    low, high = (tuple(side[dim] for dim in dims if has_numbers) for side in row.action_bounds)
    own = Spaces(
        obs_parts=tuple(each.part for each in placed),
        obs_info=np.concatenate([row.obs_info[each.elements] for each in placed]),
        action_kinds=kinds,
        action_sizes=tuple(row.action_sizes[dim] for dim in dims),
        action_bounds=(low, high),
        masked=masked,
        picks=tuple(
            dataclasses.replace(x, dim=dims.index(x.dim)) for x in row.picks if x.dim in dims
        ),
        views=(dataclasses.replace(view, observation=arrays, action=actions, masked=masked),),
    )
    pairs = ((a.bytes, b.bytes) for a, b in zip(placed, own.placed, strict=True))
    return Role(name, own, tuple(Piece(a.start, b.start, a.stop - a.start) for a, b in pairs), dims)


def row_for(kinds: Sequence[Spaces]) -> tuple[Spaces, list[Role]]:
    """A row that any of these fits in, and how each does. It has bytes enough for the largest
    observation, and the actions of all side by side."""
    size = round_up(max(each.obs_bytes for each in kinds), 4)
    bounds = [
        each.action_bounds
        if each.has_numbers
        else ([0] * len(each.action_sizes), each.action_sizes)
        for each in kinds
    ]
    low, high = map(tuple, np.hstack(bounds).astype(float).tolist())
    row = Spaces(
        obs_parts=(ObsPart("", (size,), "uint8"),),
        obs_info=np.tile(np.array([0, 255, 0, 1], np.float32), (size, 1)),
        action_kinds=tuple(kind for each in kinds for kind in each.action_kinds),
        action_sizes=tuple(count for each in kinds for count in each.action_sizes),
        action_bounds=(low, high) if any(each.has_numbers for each in kinds) else ((), ()),
        masked=any(each.masked for each in kinds),
        views=tuple(each.views[0] for each in kinds),
    )
    firsts = itertools.accumulate((len(each.action_sizes) for each in kinds), initial=0)
    roles = [Role.whole("", each) for each in kinds]
    pairs = zip(roles, firsts, strict=False)
    return row, [role._replace(dims=tuple(first + x for x in role.dims)) for role, first in pairs]
