"""Gymnasium's envs, one by one."""

import math
from typing import Any

from gymnasium.wrappers import RecordEpisodeStatistics

from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.python.gym_spaces import flatten_batch, to_gym_actions
from puffer.envs.python.readers.base import (
    EXPERT,
    MASK,
    Reader,
    Traits,
    flat_mask,
    mask_in,
    note_late_masks,
    traits_of,
)


def _recorded_so_far(env: Any) -> float:
    """Where a time limit outside the env's recorder cuts a game; in the recorder's own units."""
    recorders = (each for each in wrapper_chain(env) if isinstance(each, RecordEpisodeStatistics))
    return next((float(each.episode_returns) for each in recorders), math.nan)


class SingleReader(Reader):
    @staticmethod
    def traits_of(env: Any, ids: bool) -> Traits:
        return traits_of(env.observation_space, env.action_space, mask_in(*env.reset(seed=0)), ids)

    def _reset(self, seeds: list[int]) -> None:
        seen = []
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self.enter(index)
            obs, info = env.reset(seed=seed)
            self._note_info(index, obs, info)
            seen.append(obs)
        self.obs[:] = flatten_batch(self.traits.observation, seen)

    def _note_info(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        if self.traits.asks_expert:
            self.note_expert(index, info.get(EXPERT), self.traits.action)
        if self.traits.spaces.masked:
            self.exchange.rows.masks[index] = flat_mask(mask_in(obs, info))

    def step(self) -> None:
        traits, (rows, actions, scores, _) = self.traits, self.exchange
        seen, rewards, enter, masked = [], rows.rewards, self.enter, traits.spaces.masked
        rows.terminated[:] = rows.truncated[:] = False
        for index, action in enumerate(to_gym_actions(traits.action, actions)):
            enter(index)
            obs, rewards[index], terminated, truncated, info = self.envs[index].step(action)
            if terminated or truncated:
                (rows.terminated if terminated else rows.truncated)[index] = True
                self.final_obs[index] = flatten_batch(traits.observation, [obs])[0]
                if isinstance(episode := info.get("episode"), dict) and "r" in episode:
                    scores[index : index + 1] = episode["r"]
                elif not terminated:
                    scores[index] = _recorded_so_far(self.envs[index])
                obs, info = self.envs[index].reset()
            if masked or traits.asks_expert:
                self._note_info(index, obs, info)
            if not masked and MASK in info:
                note_late_masks()
            seen.append(obs)
        self.obs[:] = flatten_batch(traits.observation, seen)
