"""PettingZoo's parallel envs. Each possible agent has a row, which is active while it lives.

One policy plays them all. Where their spaces differ, observations are padded with zeros and end in
a flag for each kind of agent, and the choices that an agent lacks are masked.
"""

import dataclasses
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from puffer.config.schema import PolicySettings
from puffer.envs.python.gym_spaces import spaces_of
from puffer.envs.python.masks import mask_in, store_mask
from puffer.envs.python.readers.base import (
    EXPERT,
    Reader,
    Traits,
    as_reward,
    store_observations,
    traits_of,
)
from puffer.errors import BadInput

LINGERING_STEPS = 3

Kind = tuple[spaces.Space, spaces.Space]  # an agent's observation and action
Seen = tuple[dict[Any, Any], dict[Any, Any]]  # observations and infos, by agent


def _kinds(env: Any) -> tuple[list[Kind], dict[Any, int]]:
    """Those that there are, and each agent's."""
    kinds: list[Kind] = []
    each = {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
    for kind in each.values():
        if kind not in kinds:
            kinds.append(kind)
    return kinds, {agent: kinds.index(kind) for agent, kind in each.items()}


def _common_traits(kinds: list[Traits]) -> Traits:
    actions = [traits.action for traits in kinds]
    alike = all(action == actions[0] for action in actions)
    if not alike and not all(isinstance(action, spaces.Discrete) for action in actions):
        raise BadInput(f"agents whose actions differ must all have Discrete ones, not {actions}")
    size = max(traits.spaces.obs_size for traits in kinds) + len(kinds)
    widest = max(kinds, key=lambda traits: sum(traits.spaces.action_sizes))
    common = spaces_of(spaces.Box(-np.inf, np.inf, (size,)), widest.action, PolicySettings())
    masked = not alike or any(traits.spaces.masked for traits in kinds)
    views = tuple(traits.spaces.views[0] for traits in kinds)
    common = dataclasses.replace(common, masked=masked, views=views)
    return widest._replace(spaces=common, needs_masks=not alike)


def _teams(agents: list[Any]) -> tuple[int, ...]:
    """Those whose names differ only by a number, as red_0 and red_1 do, are a team."""
    names = [re.sub(r"\d+", "", str(agent)) for agent in agents]
    return tuple(map(names.index, names))


class ParallelReader(Reader):
    @staticmethod
    def begin(env: Any, seed: int | None) -> Seen:
        seen: Seen = env.reset(seed=seed)
        return seen

    @staticmethod
    def movers(env: Any) -> list[Any]:
        return list(env.agents)

    @classmethod
    def traits_of(cls, env: Any, policy: PolicySettings) -> Traits:
        (obs, infos), (kinds, kind_of) = cls.begin(env, 0), _kinds(env)
        masks = {kind_of[a]: mask_in(obs[a], infos.get(a, {})) for a in env.agents if a in obs}
        some = next((mask for mask in masks.values() if mask is not None), None)
        if len(kinds) == 1:
            traits = traits_of(*kinds[0], some, policy)
        else:
            flat = PolicySettings(encoder="linear", set_slots=policy.set_slots)
            traits = _common_traits(
                [traits_of(*kind, masks.get(i), flat) for i, kind in enumerate(kinds)]
            )
        views = tuple(
            dataclasses.replace(view, agents=tuple(str(a) for a in kind_of if kind_of[a] == kind))
            for kind, view in enumerate(traits.spaces.views)
        )
        named = dataclasses.replace(traits.spaces, views=views)
        return traits._replace(spaces=named, agents=len(kind_of), teams=_teams(list(kind_of)))

    def _reset(self, seeds: list[int]) -> None:
        self._views, self._kind_of = self.traits.spaces.views, _kinds(self.envs[0])[1]
        self._seats = {agent: seat for seat, agent in enumerate(self._kind_of)}
        self._endings = np.zeros(len(self.obs), int)  # in a row, of an agent that stays listed
        self._respawns = False
        for index, seed in enumerate(seeds):
            self.enter(index)
            self._observe(index, *self.begin(self.envs[index], seed))

    def _write(self, into: np.ndarray, agent: Any, obs: Any) -> None:
        kind = self._kind_of[agent]
        view = self._views[kind]
        if len(self._views) == 1:
            store_observations(into, view.stored_rows([obs])[0])
        else:
            store_observations(into[: view.obs_size], view.stored_rows([obs])[0])
            into[kind - len(self._views)] = 1

    def _observe(self, index: int, obs: dict[Any, Any], infos: dict[Any, Any]) -> None:
        rows, first = self.exchange.rows, index * self.traits.agents
        rows.active[first : first + self.traits.agents] = False
        for agent in self.movers(self.envs[index]):
            row = first + self._seats[agent]
            rows.active[row] = True
            self._write(self.obs[row], agent, obs[agent])
            if self.traits.asks_expert:
                action = infos.get(agent, {}).get(EXPERT)
                self.note_expert(row, action, self._views[self._kind_of[agent]])
            if self.traits.spaces.masked:
                view = self._views[self._kind_of[agent]]
                given = view.mask_parts(mask_in(obs[agent], infos.get(agent, {})))
                store_mask(
                    rows.masks[row, : view.choices], None if self.traits.ignores_masks else given
                )

    def _awake(self) -> list[tuple[int, Any]]:
        rests: Any = self.exchange.resting.reshape(len(self.envs), -1).all(axis=1).tolist()
        return [(index, env) for index, env in enumerate(self.envs) if not rests[index]]

    def _step(self) -> None:
        rows, actions = self.exchange.rows, self.actions()
        rows.rewards[:] = rows.terminated[:] = rows.truncated[:] = rows.over[:] = 0
        by_kind = [view.each_action(actions) for view in self._views]
        for index, env in self._awake():
            self.enter(index)
            first = index * self.traits.agents
            playing = {agent: first + self._seats[agent] for agent in env.agents}
            chosen = {agent: by_kind[self._kind_of[agent]][row] for agent, row in playing.items()}
            obs, rewards, terminated, truncated, infos = env.step(chosen)
            goes_on = bool(set(env.agents) - playing.keys())
            for agent, row in playing.items():
                rows.rewards[row] = as_reward(rewards.get(agent, 0))
                if truncated.get(agent) and not terminated.get(agent) and agent in obs:
                    rows.truncated[row] = True
                    self._write(self.final_obs[row], agent, obs[agent])
                elif terminated.get(agent) or truncated.get(agent) or agent not in env.agents:
                    rows.terminated[row] = True
                else:
                    goes_on = True
                    continue
                self.note_last_info(row, infos.get(agent, {}))
            self._check_leaving(env, playing, goes_on)
            if not goes_on:
                rows.over[first : first + self.traits.agents] = True
                obs, infos = self.begin(*self.next_episode(index))
            self._observe(index, obs, infos)

    def _check_leaving(self, env: Any, playing: dict[Any, int], goes_on: bool) -> None:
        """An agent that ends and stays may be starting a new life, but not at every step."""
        rows, endings = self.exchange.rows, self._endings
        for agent, row in playing.items():
            has_ended = rows.terminated[row] or rows.truncated[row]
            self._respawns |= bool(endings[row] and not has_ended)
            endings[row] = endings[row] + 1 if has_ended and goes_on and agent in env.agents else 0
            if endings[row] == LINGERING_STEPS and not self._respawns:
                raise BadInput(f"{agent} has ended, and must leave the env's list of agents")
