"""What the page offers a person in each seat: a name, buttons and sliders."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.library import Variant
from puffer.envs.vector.roles import Team

MAX_SEATS = 64  # that are offered
WIDEST_SLIDER = 1e6  # a wider box gets one from -1 to 1


def _dim_names(variant: Variant) -> list[str]:
    spaces, given = variant.spaces, variant.core.spec["action_names"]
    names = [f"action {dim + 1}" for dim in range(len(spaces.action_kinds))]
    if spaces.views and (parts := spaces.views[0].action)[0].path:
        names = [f"{x.path[0]} {i + 1 if x.size > 1 else ''}" for x in parts for i in range(x.size)]
    return [given[dim] or name.strip() for dim, name in enumerate(names)]


def _choices(
    variant: Variant, controls: list[Any], dims: Sequence[int]
) -> list[list[dict[str, Any]]]:
    """For each discrete dimension. Where the env names none, the digits work the first."""
    spaces, flags, found = variant.spaces, itertools.count(), []
    names = _dim_names(variant)
    for dim in spaces.dims_of(CHOICE):
        own = []
        for index, flag in zip(range(spaces.action_sizes[dim]), flags, strict=False):
            digit = str(index) if flag == index and index < 10 else ""
            label, keys, area = controls[flag] or (str(index), digit, [0, 0, 0, 0])
            own.append(
                {
                    "dim": dim,
                    "name": names[dim],
                    "index": index,
                    "flag": flag,
                    "label": label,
                    "keys": [key.lower() if len(key) == 1 else key for key in keys.split()],
                    "area": area,
                }
            )
        found += [own] if dim in dims else []
    return found


def _sliders(variant: Variant, dims: Sequence[int]) -> list[dict[str, Any]]:
    """For each dimension that is no choice."""
    spaces, names, sliders = variant.spaces, _dim_names(variant), []
    for dim, (low, high) in enumerate(np.transpose(spaces.action_bounds).tolist()):
        low, high = (low, high) if high - low < WIDEST_SLIDER else (-1, 1)
        if (kind := spaces.action_kinds[dim]) != CHOICE and dim in dims:
            sliders.append({"dim": dim, "kind": kind, "name": names[dim], "min": low, "max": high})
    return sliders


def seats_of(variant: Variant, teams: Sequence[Team]) -> list[dict[str, Any]]:
    """A name may go on after a comma, with how to tell it."""
    seats, every = [], range(len(variant.spaces.action_kinds))
    several = variant.agents > 1
    for agent in range(min(variant.agents, MAX_SEATS)):
        name, controls = variant.core.seat(agent, sum(variant.spaces.choice_sizes))
        dims = variant.roles[agent].dims if variant.roles else every
        team = next((each.name for each in teams if agent in each.agents), "")
        known_as = name.partition(",")[0] or ("" if team.isdecimal() else team)
        option = (
            f"Play seat {agent + 1}{known_as and ': '}{known_as}" if several else "Play yourself"
        )
        name = name or (f"in seat {agent + 1}" if several else "")
        seats.append(
            {
                "name": name,
                "option": option,
                "dims": _choices(variant, controls, dims),
                "sliders": _sliders(variant, dims),
            }
        )
    return seats
