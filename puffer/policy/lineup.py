"""A policy for each team. Their weights lie side by side, as 0/actor.weight and 1/actor.weight."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from puffer.config.schema import PolicySettings
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights


@dataclasses.dataclass(frozen=True)
class Lineup:
    settings: PolicySettings
    names: tuple[str, ...]
    teams: tuple[Architecture, ...]

    @property
    def is_built_in(self) -> bool:
        return self.settings.is_built_in

    def with_settings(self, **changes: Any) -> "Lineup":
        teams = tuple(each.with_settings(**changes) for each in self.teams)
        return Lineup(dataclasses.replace(self.settings, **changes), self.names, teams)


Networks = Architecture | Lineup


class TeamWeights(Weights):
    """Keeps each team's as they were given, so that packed ones stay packed."""

    def __init__(self, teams: Sequence[Weights]) -> None:
        self.teams = teams

    def __getitem__(self, name: str) -> np.ndarray:
        team, _, own = name.partition("/")
        if not (team.isdecimal() and int(team) < len(self.teams)):
            raise KeyError(name)
        return self.teams[int(team)][own]

    def __iter__(self) -> Iterator[str]:
        return (f"{team}/{name}" for team, own in enumerate(self.teams) for name in own)

    def __len__(self) -> int:
        return sum(map(len, self.teams))


def each_network(net: Networks) -> tuple[Architecture, ...]:
    return net.teams if isinstance(net, Lineup) else (net,)


def with_teams(net: Networks, teams: Sequence[Architecture]) -> Networks:
    return dataclasses.replace(net, teams=tuple(teams)) if isinstance(net, Lineup) else teams[0]


def each_weights(net: Networks, weights: Weights) -> Sequence[Weights]:
    if not isinstance(net, Lineup):
        return [weights]
    if isinstance(weights, TeamWeights):
        return weights.teams
    prefixes = (f"{team}/" for team in range(len(net.teams)))
    return [{k.removeprefix(x): weights[k] for k in weights if k.startswith(x)} for x in prefixes]


def joined(net: Networks, weights: Sequence[Weights]) -> Weights:
    return TeamWeights(weights) if isinstance(net, Lineup) else weights[0]


def for_each_team(
    net: Networks, weights: Weights, names: Sequence[str], origin: str
) -> tuple[Lineup, Weights]:
    """By name, or by place where either side has only numbers. A policy that all share plays every
    team."""
    if isinstance(net, Lineup):
        is_numbered = any(all(map(str.isdecimal, side)) for side in (net.names, names))
        if set(names) <= set(net.names) and not (is_numbered and len(names) < len(net.names)):
            order = [*map(net.names.index, names)]
        elif is_numbered and len(names) == len(net.names):
            order = [*range(len(names))]
        else:
            raise BadInput(
                f"{origin}: there are policies for {len(net.teams)} teams "
                f"({', '.join(net.names)[:500]}), and with these settings the env has "
                f"{len(names)} ({', '.join(names)[:500]})"
            )
        own = each_weights(net, weights)
        lineup = Lineup(net.settings, tuple(names), tuple(net.teams[each] for each in order))
        return lineup, TeamWeights([own[each] for each in order])
    lineup = Lineup(net.settings, tuple(names), (net,) * len(names))
    return lineup, TeamWeights([weights] * len(names))


def number_of(team: int | str, names: Sequence[str]) -> int:
    """Takes a team's name, or its number."""
    known = {str(number): number for number in range(len(names))}
    known |= {name: number for number, name in enumerate(names)}
    if str(team) not in known:
        raise BadInput(f"there is no team {str(team)[:200]}: {listed(names)}")
    return known[str(team)]


def listed(names: Sequence[str]) -> str:
    each = (name if name == str(n) else f"{n} ({name})" for n, name in enumerate(names))
    return f"the teams are {', '.join(each)[:500]}"
