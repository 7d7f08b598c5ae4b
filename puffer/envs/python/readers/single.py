"""Gymnasium's envs, one by one."""

import inspect
import math
from typing import Any

import numpy as np
from gymnasium.spaces import Tuple
from gymnasium.wrappers import RecordEpisodeStatistics

from puffer.config.schema import PolicySettings
from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.python.masks import MASK, mask_in, note_late_masks, store_mask
from puffer.envs.python.readers.base import (
    EXPERT,
    Reader,
    Traits,
    as_reward,
    store_observations,
    traits_of,
)
from puffer.envs.vector.parts import Misfit
from puffer.errors import BadInput


def _old_interface(env: Any) -> BadInput:
    *_, inner = wrapper_chain(env)
    if hasattr(inner, "step_wait"):
        return BadInput(
            f"{type(inner).__name__} is a Stable-Baselines3 VecEnv: give a function that makes one "
            "Gymnasium env, and puffer makes as many as it needs"
        )
    return BadInput(
        f"env {type(inner).__name__} has the old Gym interface: reset must take a seed and return "
        "(obs, info), and step must return (obs, reward, terminated, truncated, info). "
        "Shimmy's wrappers convert such an env"
    )


def _recorded_so_far(env: Any) -> float:
    """Where a time limit outside the env's recorder cuts a game; in the recorder's own units."""
    recorders = (each for each in wrapper_chain(env) if isinstance(each, RecordEpisodeStatistics))
    return next((float(each.episode_returns) for each in recorders), math.nan)


class SingleReader(Reader):
    @staticmethod
    def traits_of(env: Any, policy: PolicySettings) -> Traits:
        try:
            inspect.signature(env.reset).bind(seed=0)
        except TypeError:
            raise _old_interface(env) from None
        first = env.reset(seed=0)
        if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], dict)):
            raise _old_interface(env)
        return traits_of(
            env.observation_space, env.action_space, mask_in(first[0], first[1], env), policy
        )

    def _reset(self, seeds: list[int]) -> None:
        observations = []
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self.enter(index)
            obs, info = env.reset(seed=seed)
            self._note_info(index, obs, info)
            observations.append(obs)
        self._store(observations)

    def _store(self, observations: list[Any]) -> None:
        self._observations, as_rows = observations, self.view.stored_rows
        try:
            store_observations(self.obs, as_rows(observations))
        except Misfit:
            for index, obs in enumerate(observations):  # again one by one, to blame the right env
                self.enter(index)
                store_observations(self.obs[index : index + 1], as_rows([obs]))

    def _note_info(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        if self.traits.asks_expert:
            self.note_expert(index, info.get(EXPERT), self.view)
        if self.traits.spaces.masked:
            mask = self.view.mask_parts(mask_in(obs, info, self.envs[index]))
            store_mask(self.exchange.rows.masks[index], mask)

    def _step(self) -> None:
        traits, (rows, _, scores, _, resting) = self.traits, self.exchange
        observations, rewards, enter, masked = [], rows.rewards, self.enter, traits.spaces.masked
        rows.terminated[:] = rows.truncated[:] = False
        rests = resting.tolist()
        players = len(traits.action) if isinstance(traits.action, Tuple) else 0
        for index, action in enumerate(self.view.each_action(self.actions())):
            if rests[index]:
                observations.append(self._observations[index])
                continue
            enter(index)
            if len(result := self.envs[index].step(action)) == 4:
                raise _old_interface(self.envs[index])
            obs, reward, terminated, truncated, info = result
            if players and np.size(reward) == players:  # one policy plays them all, as a team
                reward = np.sum(reward)
                terminated = np.all(terminated)
                truncated = np.all(truncated)
            rewards[index] = as_reward(reward)
            if terminated or truncated:
                (rows.terminated if terminated else rows.truncated)[index] = True
                self.final_obs[index] = self.view.stored_rows([obs])[0]
                self.note_last_info(index, info)
                if isinstance(episode := info.get("episode"), dict) and "r" in episode:
                    scores[index : index + 1] = episode["r"]
                elif not terminated:
                    scores[index] = _recorded_so_far(self.envs[index])
                env, seed = self.next_episode(index)
                obs, info = env.reset(seed=seed)
            if masked or traits.asks_expert:
                self._note_info(index, obs, info)
            if not masked and MASK in info and not traits.ignores_masks:
                note_late_masks()
            observations.append(obs)
        self._store(observations)
