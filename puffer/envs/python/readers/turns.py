"""PettingZoo's envs that take turns (AEC). Only the agent whose turn it is has an active row."""

from typing import Any

import numpy as np

from puffer.envs.python.readers.base import as_reward
from puffer.envs.python.readers.parallel import ParallelReader, Seen, check_listed


def _seen(env: Any) -> Seen:
    return {env.agent_selection: env.observe(env.agent_selection)}, env.infos


class TurnReader(ParallelReader):
    """As in a C env, an agent's episode opens with its first action, or with its first reward
    in a new game. From then on it is paid and can end, whether it acts or waits."""

    @staticmethod
    def begin(env: Any, seed: int | None) -> Seen:
        env.reset(seed=seed)
        return _seen(env)

    @staticmethod
    def movers(env: Any) -> list[Any]:
        return [env.agent_selection]

    def _reset(self, seeds: list[int]) -> None:
        self._is_open, self._has_ended = np.zeros((2, len(self.obs)), bool)
        self._pays_by_step = np.zeros(len(self.envs), bool)
        super()._reset(seeds)

    def _step(self) -> None:
        rows, by_kind = self.exchange.rows, self._begin_step()
        self._is_open |= rows.active
        for index, env in self._awake():
            self.enter(index)
            first, mover = index * self.traits.agents, env.agent_selection
            owed = {**getattr(env, "_cumulative_rewards", {}), mover: 0}
            env.step(by_kind[self._places[mover].kind][first + self._seats[mover]])
            check_listed(env.agents, self._seats)
            self.note_step_info(first + self._seats[mover], env.infos.get(mover))
            rewards = self._rewards(index, owed)
            for agent in env.agents:
                self._settle(env, agent, first + self._seats[agent], rewards.get(agent, 0))
            # An agent that has ended gets one more turn, in which it must pass.
            while env.agents and (env.terminations[a := env.agent_selection] or env.truncations[a]):
                env.step(None)
            if not env.agents:
                own = slice(first, first + self.traits.agents)
                rows.terminated[own] |= self._is_open[own]
                rows.over[own], self._is_open[own], self._has_ended[own] = True, False, False
            seen = _seen(env) if env.agents else self.begin(*self.next_episode(index))
            self._observe(index, *seen)

    def _rewards(self, index: int, owed: dict[Any, Any]) -> dict[Any, float]:
        """Some envs clear `rewards` within the step, and pay only through the sums that `last`
        gives. `owed` has those from before the step."""
        env = self.envs[index]
        rewards = {agent: as_reward(each) for agent, each in env.rewards.items()}
        self._pays_by_step[index] |= any(rewards.values())
        if self._pays_by_step[index]:
            return rewards
        sums = getattr(env, "_cumulative_rewards", {})
        return {agent: as_reward(each - owed.get(agent, 0)) for agent, each in sums.items()}

    def _settle(self, env: Any, agent: Any, row: int, reward: float) -> None:
        rows = self.exchange.rows
        if not self._is_open[row] and (self._has_ended[row] or not reward):
            return
        rows.rewards[row] = reward
        if env.terminations[agent]:
            rows.terminated[row] = True
        elif env.truncations[agent]:
            self._truncate(row, agent, env.observe(agent), env.infos.get(agent, {}))
        self._has_ended[row] = rows.terminated[row] or rows.truncated[row]
        self._is_open[row] = not self._has_ended[row]
        if self._has_ended[row]:
            self.note_last_info(row, env.infos.get(agent, {}))
