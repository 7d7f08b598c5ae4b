"""PettingZoo's parallel envs. Each possible agent has a row, which is active while it lives.

Where their spaces differ, a row has room for any of them, and each has a role in it. But for one
policy that plays them all, observations are padded with zeros and end in a flag for each kind of
agent, and the choices that an agent lacks are masked.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from puffer.config.schema import PolicySettings
from puffer.envs.python.gym_spaces import spaces_of
from puffer.envs.python.readers.base import (
    EXPERT,
    Reader,
    Traits,
    as_info,
    as_reward,
    store_observations,
    traits_of,
    with_masks,
)
from puffer.envs.vector.parts import MASK_KEYS, Misfit, View, mask_in
from puffer.envs.vector.roles import Role, are_alike, row_for
from puffer.envs.vector.rows import DRAWN, WON_BY
from puffer.errors import BadInput
from puffer.report.log import insist

LINGERING_STEPS = 3
WINNER = "winner"

Kind = tuple[spaces.Space, spaces.Space]  # an agent's observation and action
Seen = tuple[Mapping[Any, Any], Mapping[Any, Any]]  # observations and infos, by agent


class Place(NamedTuple):
    """Where one agent lies in its env's rows."""

    seat: int
    kind: int
    view: View
    dtype: str  # of its observation as it is stored, like the size
    size: int
    dims: slice
    choices: slice  # in the mask


def _kinds(env: Any) -> tuple[list[Kind], dict[Any, int]]:
    """Those that there are, and each agent's."""
    kinds: list[Kind] = []
    if not all(callable(getattr(env, x, None)) for x in ("observation_space", "action_space")):
        raise BadInput(
            "an env with possible_agents needs PettingZoo's methods observation_space(agent) and "
            "action_space(agent)"
        )
    each = {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
    for kind in each.values():
        if kind not in kinds:
            kinds.append(kind)
    return kinds, {agent: kinds.index(kind) for agent, kind in each.items()}


def check_listed(agents: Any, possible: Mapping[Any, int]) -> None:
    for agent in agents:
        if agent not in possible:
            raise Misfit(f"{agent!r} is among its agents, and not among its possible_agents")


def _declares_mask(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and not space.keys().isdisjoint(MASK_KEYS)


def _common_traits(kinds: list[Traits]) -> Traits:
    actions = [traits.action for traits in kinds]
    alike = all(action == actions[0] for action in actions)
    if not alike and not all(isinstance(action, spaces.Discrete) for action in actions):
        raise BadInput(
            "agents that share one policy (policy.sharing = all) need the same "
            f"actions or Discrete ones, and not {actions}"
        )
    size = max(traits.spaces.obs_size for traits in kinds) + len(kinds)
    widest = max(kinds, key=lambda traits: sum(traits.spaces.action_sizes))
    row = spaces.Box(-np.inf, np.inf, (size,))
    common = spaces_of(row, widest.action, PolicySettings(picks="none"))
    masked = not alike or any(traits.spaces.masked for traits in kinds)
    views = tuple(traits.spaces.views[0] for traits in kinds)
    common = dataclasses.replace(common, masked=masked, views=views)
    return widest._replace(spaces=common, needs_masks=not alike)


def _teams(kind_of: dict[Any, int], by_kind: bool) -> tuple[tuple[int, ...], list[str]]:
    """Each agent's number and name. Those whose names differ only by a number, as red_0 and red_1
    do, are a team; or `by_kind`, those of them whose spaces are alike."""
    agents = [str(agent)[:100] for agent in kind_of]
    stems = [re.sub(r"\d+", "", agent) for agent in agents]
    keys = [(stem, kind * by_kind) for stem, kind in zip(stems, kind_of.values(), strict=True)]
    teams = tuple(map(keys.index, keys))
    if len(set(teams)) == 1:
        return teams, agents
    short = {team: stems[team].strip("_- ") for team in teams}
    is_clear = {team: name and [*short.values()].count(name) == 1 for team, name in short.items()}
    return teams, [short[team] if is_clear[team] else agents[team] for team in teams]


def _with_agents(traits: Traits, names: tuple[str, ...]) -> Traits:
    view = dataclasses.replace(traits.spaces.views[0], agents=names)
    return traits._replace(spaces=dataclasses.replace(traits.spaces, views=(view,)))


def _places(traits: Traits, kind_of: dict[Any, int]) -> dict[Any, Place]:
    places, row, is_apart = {}, traits.spaces, not are_alike(traits.roles)
    for seat, ((agent, kind), role) in enumerate(zip(kind_of.items(), traits.roles, strict=True)):
        view, own = row.views[kind], role.spaces
        size = view.obs_size if len(own.views) > 1 else int(np.prod(own.stored_shape))
        first = sum(each.choices for each in row.views[:kind]) if is_apart else 0
        dims, choices = slice(role.dims[0], role.dims[-1] + 1), slice(first, first + view.choices)
        places[agent] = Place(seat, kind, view, own.obs_dtype, size, dims, choices)
    return places


@functools.cache
def _note_unknown_winner(names: str) -> None:
    insist('info["%s"] is ignored where it is neither None nor one of %s', WINNER, names)


class ParallelReader(Reader):
    @staticmethod
    def begin(env: Any, seed: int | None) -> Seen:
        if not (isinstance(seen := env.reset(seed=seed), tuple | list) and len(seen) == 2):
            raise BadInput("a parallel env's reset must return (observations, infos)")
        return seen[0], as_info(seen[1])

    @staticmethod
    def movers(env: Any) -> list[Any]:
        return list(env.agents)

    @classmethod
    def traits_of(cls, env: Any, policy: PolicySettings) -> Traits:
        (obs, infos), (kinds, kind_of) = cls.begin(env, 0), _kinds(env)
        if not env.agents:
            raise BadInput("the env's list of agents is empty after a reset")
        check_listed(env.agents, kind_of)
        masked = {kind for kind, (space, _) in enumerate(kinds) if _declares_mask(space)}
        masked |= {kind_of[a] for a in env.agents if mask_in(infos.get(a), obs.get(a)) is not None}
        is_apart = len(kinds) > 1 and policy.sharing != "all"
        if len(kinds) > 1 and not is_apart:
            policy = PolicySettings(encoder="linear", picks="none", set_slots=policy.set_slots)
        own = [
            _with_agents(
                traits_of(*kind, index in masked, policy),
                tuple(str(agent) for agent in kind_of if kind_of[agent] == index),
            )
            for index, kind in enumerate(kinds)
        ]
        if is_apart:
            # An agent that has yet to join is taken to have masks if the others do.
            late = set(kind_of.values()) - {kind_of[a] for a in env.agents if a in obs}
            row, roles = row_for(
                [
                    with_masks(x, True) if masked and kind in late and x.choice_sizes else x
                    for kind, (x, *_) in enumerate(own)
                ]
            )
            traits = own[0]._replace(spaces=row)
        else:
            traits = own[0] if len(own) == 1 else _common_traits(own)
            roles = [Role.whole("", traits.spaces)] * len(own)
        teams, names = _teams(kind_of, is_apart)
        named = zip(kind_of.values(), names, strict=True)
        return traits._replace(
            agents=len(kind_of),
            teams=teams,
            roles=tuple(roles[kind]._replace(name=name) for kind, name in named),
            has_expert=any(EXPERT in infos.get(agent, {}) for agent in env.agents),
        )

    def _reset(self, seeds: list[int]) -> None:
        self._places = _places(self.traits, _kinds(self.envs[0])[1])
        self._kinds = {place.kind: place for place in self._places.values()}
        self._is_padded = len(self._kinds) > 1 and are_alike(self.traits.roles)
        self._seats = {agent: place.seat for agent, place in self._places.items()}
        named = {role.name: seat for seat, role in enumerate(self.traits.roles)}
        self._winners = named | {str(agent): seat for agent, seat in self._seats.items()}
        self._endings = np.zeros(len(self.obs), int)  # in a row, of an agent that stays listed
        self._has_played = np.zeros(len(self.obs), bool)  # since its env's reset
        self._respawns = False
        for index, seed in enumerate(seeds):
            self.enter(index)
            self._observe(index, *self.begin(self.envs[index], seed))
            self.growth.count_one()

    def _write(self, into: np.ndarray, agent: Any, obs: Any) -> None:
        place = self._places[agent]
        store_observations(into.view(place.dtype)[: place.size], place.view.stored_rows([obs])[0])
        if self._is_padded:
            into[place.kind - len(self._kinds)] = 1

    def _observe(self, index: int, obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        rows, first = self.exchange.rows, index * self.traits.agents
        rows.active[first : first + self.traits.agents] = False
        check_listed(self.envs[index].agents, self._seats)
        for agent in self.movers(self.envs[index]):
            if agent not in obs:
                raise Misfit(f"{agent!r} is among its agents, and it gave no observation for it")
            place, info = self._places[agent], as_info(infos.get(agent, {}))
            row = first + place.seat
            rows.active[row] = True
            self._write(self.obs[row], agent, obs[agent])
            if self.traits.asks_expert:
                self.note_expert(row, obs[agent], {"agent": agent, **info}, place.view, place.dims)
            if self.traits.roles[place.seat].spaces.masked:
                self._write_mask(rows.masks[row], place, obs[agent], info)
            else:
                self.note_late_mask(row, obs[agent], info, place.view, place.dims)

    def _write_mask(self, into: np.ndarray, place: Place, obs: Any, info: Any) -> None:
        given = None if self.traits.ignores_masks else mask_in(info, obs)
        into[place.choices] = place.view.mask_flags(given)

    def _truncate(self, row: int, agent: Any, obs: Any, info: Any) -> None:
        rows, place = self.exchange.rows, self._places[agent]
        rows.truncated[row] = True
        self._write(self.final_obs[row], agent, obs)
        rows.final_masks[row] = rows.masks[row]  # for the choices that it lacks
        if self.traits.roles[place.seat].spaces.masked:
            self._write_mask(rows.final_masks[row], place, obs, as_info(info))

    def _begin_step(self) -> dict[int, Any]:
        """Gives every row's action, as each kind of agent would take it."""
        rows, actions = self.exchange.rows, self.actions()
        for array in rows.rewards, rows.terminated, rows.truncated, rows.over, rows.verdict:
            array[:] = 0
        return {k: x.view.each_action(actions[:, x.dims]) for k, x in self._kinds.items()}

    def note_last_info(self, row: int, info: Mapping[Any, Any]) -> None:
        super().note_last_info(row, info)
        if WINNER not in info:
            return
        first, winner = row - row % self.traits.agents, info[WINNER]
        if winner is None or str(winner) in self._winners:
            verdict = DRAWN if winner is None else WON_BY + self._winners[str(winner)]
            self.exchange.rows.verdict[first] = verdict
        else:
            _note_unknown_winner(", ".join(self._winners)[:500])

    def _awake(self) -> list[tuple[int, Any]]:
        rests: Any = self.exchange.resting.reshape(len(self.envs), -1).all(axis=1).tolist()
        return [(index, env) for index, env in enumerate(self.envs) if not rests[index]]

    def _step(self) -> None:
        rows, by_kind = self.exchange.rows, self._begin_step()
        for index, env in self._awake():
            self.enter(index)
            first = index * self.traits.agents
            playing = {agent: first + self._seats[agent] for agent in env.agents}
            chosen = {
                agent: by_kind[self._places[agent].kind][row] for agent, row in playing.items()
            }
            result = env.step(chosen)
            if len(result) != 5 or not all(isinstance(x, dict | Mapping) for x in result):
                raise BadInput(
                    "a parallel env's step must return five dicts by agent: observations, rewards, "
                    "terminations, truncations and infos"
                )
            obs, rewards, terminated, truncated, infos = result
            playing |= self._joining(env, first, playing, rewards, terminated, truncated)
            goes_on = False
            for agent, row in playing.items():
                self._has_played[row] = True
                rows.rewards[row] = as_reward(rewards.get(agent, 0))
                self.note_step_info(row, infos.get(agent))
                if truncated.get(agent) and not terminated.get(agent) and agent in obs:
                    self._truncate(row, agent, obs[agent], infos.get(agent, {}))
                elif terminated.get(agent) or truncated.get(agent) or agent not in env.agents:
                    rows.terminated[row] = True
                else:
                    goes_on = True
                    continue
                self.note_last_info(row, infos.get(agent, {}))
            self._check_leaving(env, playing, goes_on)
            if not goes_on:
                own = slice(first, first + self.traits.agents)
                rows.over[own], self._has_played[own] = True, False
                obs, infos = self.begin(*self.next_episode(index))
            self._observe(index, obs, infos)

    def _joining(
        self, env: Any, first: int, playing: dict[Any, int], rewards: Any, *endings: Any
    ) -> dict[Any, int]:
        """Gives the rows of the agents that a step brought in, even if only to be paid and end."""
        new = [agent for agent in env.agents if agent not in playing]
        check_listed(new, self._seats)
        for agent in (rewards.keys() & self._seats.keys()) - playing.keys():
            is_new = not self._has_played[first + self._seats[agent]]
            if is_new and as_reward(rewards[agent]) and any(each.get(agent) for each in endings):
                new.append(agent)
        return {agent: first + self._seats[agent] for agent in new}

    def _check_leaving(self, env: Any, playing: dict[Any, int], goes_on: bool) -> None:
        """An agent that ends and stays may be starting a new life, but not at every step."""
        rows, endings = self.exchange.rows, self._endings
        for agent, row in playing.items():
            has_ended = rows.terminated[row] or rows.truncated[row]
            self._respawns |= bool(endings[row] and not has_ended)
            endings[row] = endings[row] + 1 if has_ended and goes_on and agent in env.agents else 0
            if endings[row] == LINGERING_STEPS and not self._respawns:
                raise BadInput(f"{agent} has ended, and must leave the env's list of agents")
