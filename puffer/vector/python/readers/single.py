"""Gymnasium's envs, one by one."""

from typing import Any

from puffer.vector.python.gym_spaces import flatten_batch, to_gym_actions
from puffer.vector.python.readers.base import (
    MASK,
    Form,
    Reader,
    flat_mask,
    form_of,
    mask_in,
    note_late_masks,
)


class SingleReader(Reader):
    @staticmethod
    def form_of(env: Any, ids: bool) -> Form:
        return form_of(env.observation_space, env.action_space, mask_in(*env.reset(seed=0)), ids)

    def _reset(self, seeds: list[int]) -> None:
        seen = []
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self.enter(index)
            obs, info = env.reset(seed=seed)
            self._note_mask(index, obs, info)
            seen.append(obs)
        self.obs[:] = flatten_batch(self.form.observation, seen)

    def _note_mask(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        if self.form.spaces.masked:
            self.sheet.rows.masks[index] = flat_mask(mask_in(obs, info))

    def step(self) -> None:
        form, (rows, actions, scores, _) = self.form, self.sheet
        seen, rewards, enter, masked = [], rows.rewards, self.enter, form.spaces.masked
        rows.terminated[:] = rows.truncated[:] = False
        for index, action in enumerate(to_gym_actions(form.action, actions)):
            enter(index)
            obs, rewards[index], terminated, truncated, info = self.envs[index].step(action)
            if terminated or truncated:
                (rows.terminated if terminated else rows.truncated)[index] = True
                self.final_obs[index] = flatten_batch(form.observation, [obs])[0]
                if isinstance(episode := info.get("episode"), dict) and "r" in episode:
                    scores[index : index + 1] = episode["r"]
                obs, info = self.envs[index].reset()
            if masked:
                self._note_mask(index, obs, info)
            elif MASK in info:
                note_late_masks()
            seen.append(obs)
        self.obs[:] = flatten_batch(form.observation, seen)
