"""Gymnasium's envs, one by one."""

import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Tuple
from gymnasium.wrappers import RecordEpisodeStatistics

from puffer.config.schema import PolicySettings
from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.python.masks import mask_of
from puffer.envs.python.readers.base import (
    EXPERT,
    Reader,
    Traits,
    as_info,
    as_reward,
    store_observations,
    traits_of,
)
from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.parts import Misfit
from puffer.errors import BadInput

STEP = "(obs, reward, terminated, truncated, info)"


def _old_interface(env: Any) -> BadInput:
    *_, inner = wrapper_chain(env)
    if hasattr(inner, "step_wait"):
        return BadInput(
            f"{type(inner).__name__} is a Stable-Baselines3 VecEnv: give a function that makes one "
            "Gymnasium env, and puffer makes as many as it needs"
        )
    return BadInput(
        f"env {type(inner).__name__} has the old Gym interface: reset must take a seed and return "
        f"(obs, info), and step must return {STEP}. "
        "Shimmy's wrappers convert such an env"
    )


def _recorded_so_far(env: Any) -> float:
    """Where a time limit outside the env's recorder cuts a game; in the recorder's own units."""
    recorders = (each for each in wrapper_chain(env) if isinstance(each, RecordEpisodeStatistics))
    return next((float(each.episode_returns) for each in recorders), math.nan)


class SingleReader(Reader):
    @staticmethod
    def traits_of(env: Any, policy: PolicySettings) -> Traits:
        if callable(getattr(env, "observation_space", None)):
            raise BadInput(
                "the env has a space for each agent, and no possible_agents: set that in its "
                "constructor, to a list of every agent that may ever play"
            )
        try:
            inspect.signature(env.reset).bind(seed=0)
        except TypeError:
            raise _old_interface(env) from None
        first = env.reset(seed=0)
        is_pair = isinstance(first, tuple | list) and len(first) == 2
        if not (is_pair and isinstance(first[1], Mapping | None)):
            raise _old_interface(env)
        for name in "observation_space", "action_space":
            if getattr(env, name, None) is None:
                raise BadInput(f"the env has no {name}: set it in its constructor")
        is_masked = mask_of(first[0], as_info(first[1]), env) is not None
        traits = traits_of(env.observation_space, env.action_space, is_masked, policy)
        return traits._replace(has_expert=EXPERT in as_info(first[1]))

    def _reset(self, seeds: list[int]) -> None:
        observations = []
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self.enter(index)
            obs, info = env.reset(seed=seed)
            self.growth.count_one()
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

    def _note_info(self, index: int, obs: Any, info: Any) -> None:
        as_info(info)
        if self.traits.spaces.masked:
            mask = mask_of(obs, info, self.envs[index])
            self.exchange.rows.masks[index] = self.view.mask_flags(mask)
            info = {"action_mask": mask, **info} if self.traits.teacher else info
        else:
            self.note_late_mask(index, obs, info, self.view)
        if self.traits.asks_expert:
            self.note_expert(index, obs, info, self.view)

    @functools.cached_property
    def _players(self) -> int:
        """That it may have, if it pays each of them."""
        return len(self.traits.action) if isinstance(self.traits.action, Tuple) else 0

    def repeat_actions(self, repeat: int, first: int) -> None:
        self._repeat = repeat

    def _step_repeatedly(self, index: int, chosen: np.ndarray) -> Any:
        """Gives what one step would. The caller refuses whatever is malformed."""
        earned: Any = 0.0
        for left in reversed(range(self._repeat)):
            self.enter(index)
            result = self.envs[index].step(self.view.each_action(chosen[None])[0])
            if not (isinstance(result, tuple | list) and len(result) == 5):
                return result
            obs, reward, *ends, info = result
            pays_each = self._players and np.size(reward) == self._players
            earned = earned + (np.asarray(reward) if pays_each else as_reward(reward))
            has_ended = any(x is not False and (np.all if pays_each else np.any)(x) for x in ends)
            if not left or has_ended or self._forbids(index, chosen, obs, info):
                break
            self.note_step_info(index, info)
            self.exchange.taken[index] += 1
        return obs, earned, *ends, info

    def _forbids(self, index: int, chosen: np.ndarray, obs: Any, info: Any) -> bool:
        spaces = self.traits.spaces
        if self.traits.ignores_masks or not spaces.choice_sizes:
            return False
        mask = mask_of(obs, as_info(info), self.envs[index] if spaces.masked else None)
        if mask is None:
            return False
        flags = np.cumsum([0, *spaces.choice_sizes[:-1]]) + chosen[spaces.dims_of(CHOICE)]
        return not self.view.mask_flags(mask)[flags.astype(int)].all()

    def _step(self) -> None:
        traits, (rows, _, scores, _, resting, *_) = self.traits, self.exchange
        observations, rewards, enter = [], rows.rewards, self.enter
        reads_all = traits.spaces.masked or traits.asks_expert
        sums_infos = self._sums is not None
        rows.terminated.fill(False)
        rows.truncated.fill(False)
        rests, players, repeats = resting.tolist(), self._players, self._repeat > 1
        for index, action in enumerate(self.view.each_action(chosen := self.actions())):
            if rests[index]:
                observations.append(self._observations[index])
                continue
            enter(index)
            if repeats:
                result = self._step_repeatedly(index, chosen[index])
            else:
                result = self.envs[index].step(action)
            try:
                obs, reward, terminated, truncated, info = result
            except (TypeError, ValueError):
                if isinstance(result, tuple | list) and len(result) == 4:
                    raise _old_interface(self.envs[index]) from None
                raise BadInput(f"step must return {STEP}, not {result!r:.200}") from None
            if players and np.size(reward) == players:  # one policy plays them all, as a team
                reward = np.sum(reward)
                terminated = np.all(terminated)
                truncated = np.all(truncated)
            rewards[index] = as_reward(reward)
            if sums_infos:
                self.note_step_info(index, info)
            try:
                has_ended = bool(terminated or truncated)
            except ValueError:
                given = f"{terminated!r:.100} and {truncated!r:.100}"
                raise Misfit(
                    f"terminated and truncated must be one flag each, not {given}"
                ) from None
            if has_ended:
                (rows.terminated if terminated else rows.truncated)[index] = True
                self.final_obs[index] = self.view.stored_rows([obs], bool(terminated))[0]
                self.note_last_info(index, as_info(info))
                if traits.spaces.masked and not terminated:
                    mask = mask_of(obs, as_info(info), self.envs[index])
                    rows.final_masks[index] = self.view.mask_flags(mask)
                if not terminated and math.isnan(scores[index]):
                    scores[index] = _recorded_so_far(self.envs[index])
                env, seed = self.next_episode(index)
                obs, info = env.reset(seed=seed)
            if reads_all or info != {}:
                self._note_info(index, obs, info)
            observations.append(obs)
        self._store(observations)
