"""Gymnasium's vector envs and their like, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from puffer.config.schema import PolicySettings
from puffer.envs.python.masks import MASK, flat_mask, mask_in, note_late_masks
from puffer.envs.python.readers.base import (
    EXPERT,
    Make,
    Reader,
    Traits,
    store_observations,
    traits_of,
)
from puffer.errors import BadInput

FINAL_KEYS = ("final_obs", "final_observation")


class VectorReader(Reader):
    """In next-step mode, a row is inactive for the step that its reset takes."""

    @staticmethod
    def traits_of(env: Any, policy: PolicySettings) -> Traits:
        obs, info = env.reset(seed=0)
        masks = mask_in(obs, info, env)
        if isinstance(masks, dict):
            mask = _row_of(masks, 0)
        else:
            mask = None if masks is None else _masks_as_rows(masks)[0]
        return traits_of(env.single_observation_space, env.single_action_space, mask, policy)

    def _open(self, make: Make) -> None:
        self.enter(-1)
        self.envs.append(make(self.count))
        if self.envs[0].num_envs != self.count:
            raise BadInput("a vector env of a fixed size cannot be split: set vec.num_buffers to 1")
        mode = getattr(self.envs[0], "metadata", {}).get("autoreset_mode")
        self._mode = mode and AutoresetMode(mode)

    def _reset(self, seeds: list[int]) -> None:
        self.enter(-1)
        self._observe(*self.envs[0].reset(seed=seeds[0]))

    def _observe(self, obs: Any, info: dict[str, Any], rows: Any = slice(None)) -> None:
        is_tuple = isinstance(obs, list) and self.view.is_nested
        seen = self.view.stored_rows(tuple(obs) if is_tuple else obs)
        if isinstance(rows, slice):
            store_observations(self.obs, seen)
        else:
            self.obs[rows] = seen[rows]
        for row in np.arange(self.count)[rows] if self.traits.asks_expert else ():
            is_given = EXPERT in info and (f"_{EXPERT}" not in info or info[f"_{EXPERT}"][row])
            self.note_expert(row, _row_of(info[EXPERT], row) if is_given else None, self.view)
        if self.traits.spaces.masked:
            given, masks = mask_in(obs, info, self.envs[0]), self.exchange.rows.masks
            masks[rows] = (
                True if given is None else _masks_as_rows(self.view.mask_parts(given))[rows]
            )
            if f"_{MASK}" in info:
                masks[rows] |= ~info[f"_{MASK}"][rows, None]
        elif MASK in info and not self.traits.ignores_masks:
            note_late_masks()

    def _step(self) -> None:
        self.enter(-1)
        rows, (env,) = self.exchange.rows, self.envs
        result = env.step(self.view.action_batch(self.actions()))
        obs, rewards, rows.terminated[:], rows.truncated[:], info = result
        rows.rewards[:] = np.asarray(rewards).reshape(self.count)
        rows.active[:], ended = True, rows.terminated | rows.truncated
        if not np.count_nonzero(ended):  # quicker than `any`, and this runs every step
            self._observe(obs, info)
            return
        rows.truncated[rows.terminated] = False
        self._note_scores(info, ended)
        self._note_last_infos(info, ended)
        finals = next((info[key] for key in FINAL_KEYS if key in info), None)
        if finals is not None or self._mode is AutoresetMode.SAME_STEP:
            self.final_obs[ended] = self._final_rows(finals, ended)
            self._observe(obs, info)
            return
        self._observe(obs, info)
        self.final_obs[ended] = self.obs[ended]
        if self._mode is AutoresetMode.DISABLED:
            obs, info = env.reset(options={"reset_mask": ended})
            self._observe(obs, info, ended)
        else:
            rows.active[ended] = False

    def _final_rows(self, finals: Any, ended: np.ndarray) -> Any:
        if finals is None:  # the one before is the nearest there is
            return self.obs[ended]
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            return self.view.stored_rows([finals[i] for i in ended.nonzero()[0]])
        return self.view.stored_rows(finals)[ended]

    def _note_scores(self, info: dict[str, Any], ended: np.ndarray) -> None:
        for source in (info.get("final_info"), info):
            episode = source.get("episode") if isinstance(source, dict) else None
            if isinstance(episode, dict) and "r" in episode:
                reported = ended & source.get("_episode", True)  # type: ignore[union-attr]
                self.exchange.scores[reported] = episode["r"][reported]
                return

    def _note_last_infos(self, info: dict[str, Any], ended: np.ndarray) -> None:
        """In same-step mode, `info` itself is the next episode's."""
        last = info.get("final_info", {} if self._mode is AutoresetMode.SAME_STEP else info)
        if not isinstance(last, dict):  # one for each env
            for row in np.flatnonzero(ended).tolist():
                self.note_last_info(row, last[row] or {})
            return
        columns = {
            key: (column, last.get(f"_{key}", ended))
            for key, column in last.items()
            if getattr(column, "shape", ()) == ended.shape and not str(key).startswith("_")
        }
        for row in np.flatnonzero(ended).tolist() if columns else ():
            self.note_last_info(row, {k: x[row] for k, (x, has) in columns.items() if has[row]})

    def render(self, env: int) -> Any:
        frames = self.envs[0].render()
        return None if frames is None else frames[env]


def _row_of(batched: Any, row: int) -> Any:
    """A vector env gives a dict in `info` as a dict of arrays."""
    if isinstance(batched, dict):
        return {key: _row_of(each, row) for key, each in batched.items()}
    return batched[row]


def _masks_as_rows(masks: Any) -> np.ndarray:
    if isinstance(masks, tuple):
        return np.hstack([_masks_as_rows(part) for part in masks])
    if (masks := np.asarray(masks)).dtype == object:
        return np.array(np.broadcast_arrays(*map(flat_mask, masks)))
    rows: np.ndarray = masks.reshape(len(masks), -1)
    return rows
