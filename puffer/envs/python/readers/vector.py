"""Gymnasium's vector envs and their like, in any autoreset mode."""

import copy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

from puffer.config.schema import PolicySettings
from puffer.envs.python.masks import mask_of
from puffer.envs.python.readers.base import (
    CUT,
    EXPERT,
    GOLDEN_RATIO,
    Infos,
    Make,
    Reader,
    Traits,
    store_observations,
    stream_seed,
    traits_of,
)
from puffer.envs.vector.parts import MASK_KEYS, Misfit, mask_in, row_of
from puffer.errors import BadInput

FINAL_KEYS = ("final_obs", "final_observation")

Columns = dict[Any, tuple[np.ndarray, np.ndarray]]  # each with the rows that it is wanted for


class _Options(dict):
    """Tells whether an env has read its one key. Its observations need not show a reset."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key in self
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.was_read |= key in self
        return super().pop(key, *default)


class VectorReader(Reader):
    """In next-step mode, a row is inactive for the step that its reset takes.

    No env of a vector can wait by itself. So where all end a long episode together, each has its
    next one cut short, through Gymnasium's `reset_mask`.
    """

    _horizon, _now, _began = 0, 0, 0
    _cut_at: np.ndarray | None = None  # [envs] the step

    @staticmethod
    def traits_of(env: Any, policy: PolicySettings) -> Traits:
        if not (isinstance(first := env.reset(seed=0), tuple | list) and len(first) == 2):
            raise BadInput("a vector env's reset must return (obs, info)")
        masks = mask_of(first[0], info := _as_columns(first[1], env.num_envs), env)
        is_masked = masks is not None and any(each is not None for each in masks)
        traits = traits_of(env.single_observation_space, env.single_action_space, is_masked, policy)
        return traits._replace(has_expert=EXPERT in info)

    def _open(self, make: Make) -> None:
        self.enter(-1)
        self.envs.append(make(self.count))
        if self.envs[0].num_envs != self.count:
            raise BadInput("a vector env of a fixed size cannot be split: set vec.num_buffers to 1")
        mode = getattr(self.envs[0], "metadata", {}).get("autoreset_mode")
        self._mode = mode and AutoresetMode(mode)
        is_plain = self.view.is_flat and not (self.traits.spaces.masked or self.traits.asks_expert)
        self._ready_form = is_plain and (self.obs.shape, self.obs.dtype)  # needs no closer look

    def _reset(self, seeds: list[int]) -> None:
        self.enter(-1)
        self._observe(*self.envs[0].reset(seed=seeds[0]))

    def _rows_of(self, obs: Any, unread: Any = False) -> np.ndarray:
        is_tuple = isinstance(obs, list) and self.view.is_nested
        return self.view.stored_rows(tuple(obs) if is_tuple else obs, unread)

    def _observe(self, obs: Any, info: Any, rows: Any = slice(None), unread: Any = False) -> None:
        seen = self._rows_of(obs, unread)
        if isinstance(rows, slice):
            store_observations(self.obs, seen)
        else:
            self.obs[rows] = seen[rows]
        info = _as_columns(info, self.count)
        is_late = not (self.traits.spaces.masked or info.keys().isdisjoint(MASK_KEYS))
        for row in np.arange(self.count)[rows] if is_late or self.traits.asks_expert else ():
            keys = (x for key in (EXPERT, *MASK_KEYS) for x in (key, f"_{key}"))
            own = row_of({key: info[key] for key in keys if key in info}, row)
            if self.traits.teacher:
                self.note_expert(row, self._own_obs(obs, row), row_of(info, row), self.view)
            elif self.traits.asks_expert:
                self.note_expert(row, None, own, self.view)
            if is_late:
                self.note_late_mask(row, None, own, self.view)
        if self.traits.spaces.masked:
            self.exchange.rows.masks[rows] = self._masks(obs, info)[rows]

    def _own_obs(self, obs: Any, row: int) -> Any:
        """A copy, since the env may write over its batch."""
        is_list = isinstance(obs, list) and not self.view.is_nested
        return copy.deepcopy(
            obs[row] if is_list else row_of(tuple(obs) if isinstance(obs, list) else obs, row)
        )

    def _masks(self, obs: Any, info: dict[str, Any]) -> np.ndarray:
        masks = mask_of(obs, info, self.envs[0])
        for key in MASK_KEYS:
            if not np.all(has := info.get(f"_{key}", True)):
                masks = [row_of(info[key], row) if each else None for row, each in enumerate(has)]
        return self.view.mask_rows(masks, self.count)

    def spread_phases(self, horizon: int, first: int) -> None:
        """A wrapper may take the reset of some envs for that of all."""
        is_bare = not isinstance(self.envs[0], VectorWrapper) and "env" not in vars(self.envs[0])
        self._horizon, self._first = horizon * is_bare, first

    def step(self) -> Infos | None:
        infos, ended = super().step(), self._ended
        self._now += 1
        if not self._horizon:
            return infos
        if self._cut_at is not None:
            self._cut_at[ended] = 0
            if (due := self._cut_at == self._now).any():
                self._cut(due, ended)
            self._horizon *= bool((self._cut_at > self._now).any())
        elif self._endings == self.count:
            length, self._began = self._now - self._began, self._now
            if length > self._horizon:
                parts = (self._first + np.arange(self.count)) * GOLDEN_RATIO % 1
                self._cut_at = self._now + (parts * length).astype(int)
        return infos

    def _cut(self, due: np.ndarray, ended: np.ndarray) -> None:
        """An env that does not heed the mask is left in step from then on."""
        rows, (env,), before = self.exchange.rows, self.envs, self.obs.copy()
        due &= rows.active  # or else it is about to be reset
        if not due.any():
            return
        masks = rows.masks.copy()
        try:
            obs, info = env.reset(options=(options := _Options(reset_mask=due.copy())))
            kept = np.array_equal(self._rows_of(obs)[~due], before[~due], equal_nan=True)
            is_heeded = kept and options.was_read
        except Exception:
            is_heeded = False
        if not is_heeded:
            obs, info = env.reset(seed=stream_seed(self._seeds[0]))
            due, self._horizon = ~ended, 0
        self._observe(obs, info, due if is_heeded else slice(None))
        self.final_obs[due], rows.truncated[due], self.exchange.scores[due] = before[due], True, CUT
        rows.final_masks[due] = masks[due]
        rows.active[:] |= not is_heeded

    def _step(self) -> None:
        self.enter(-1)
        rows, (env,) = self.exchange.rows, self.envs
        self.exchange.resting.fill(False)  # none can
        if len(result := env.step(self.view.action_batch(self.actions()))) != 5:
            raise BadInput("step must return (obs, rewards, terminations, truncations, infos)")
        obs, rewards, rows.terminated[...], rows.truncated[...], info = result
        info, rewards = _as_columns(info, self.count), np.asarray(rewards)
        if rewards.size != self.count:
            raise Misfit(f"it gave rewards of shape {rewards.shape} for {self.count} envs")
        rows.rewards[...] = rewards.ravel()
        rows.active.fill(True)
        self._ended = ended = rows.terminated | rows.truncated
        self._endings = ended.tobytes().count(1)  # quicker than numpy, and this runs every step
        if self._sums is not None and info:
            self._sum_infos(info, ended)
        if not self._endings:
            is_ready = type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._ready_form
            if is_ready and not info:
                self.obs[...] = obs
            else:
                self._observe(obs, info)
            return
        rows.truncated[rows.terminated] = False
        finals = None
        if info or self._sums:
            self._note_last_infos(info, ended)
        if info:
            self._note_scores(info, ended)
            finals = next((info[key] for key in FINAL_KEYS if key in info), None)
        if finals is not None or self._mode is AutoresetMode.SAME_STEP:
            self.final_obs[ended] = self._final_rows(finals, ended)
            self._note_final_masks(finals, info)
            self._observe(obs, info)
            return
        self._observe(obs, info, unread=rows.terminated)
        np.copyto(self.final_obs, self.obs, where=ended[:, None])
        np.copyto(rows.final_masks, rows.masks, where=ended[:, None])
        if self._mode is AutoresetMode.DISABLED:
            obs, info = env.reset(options={"reset_mask": ended})
            self._observe(obs, info, ended)
        else:
            np.logical_not(ended, out=rows.active)

    def _final_rows(self, finals: Any, ended: np.ndarray) -> Any:
        if finals is None:  # the one before is the nearest there is
            return self.obs[ended]
        unread = self.exchange.rows.terminated
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            return self.view.stored_rows([finals[i] for i in ended.nonzero()[0]], unread[ended])
        return self.view.stored_rows(finals, unread | ~ended)[ended]

    def _note_final_masks(self, finals: Any, info: dict[str, Any]) -> None:
        """Of envs that have been reset since. One that shows none there keeps its last."""
        rows = self.exchange.rows
        if not self.traits.spaces.masked:
            return
        last = _as_columns(info.get("final_info", {}), self.count)
        given = {x: last[x] for key in MASK_KEYS for x in (key, f"_{key}") if x in last}
        for row in np.flatnonzero(rows.truncated).tolist():
            mask = mask_in(row_of(given, row), row_of(finals, row))
            rows.final_masks[row] = rows.masks[row] if mask is None else self.view.mask_flags(mask)

    def _note_scores(self, info: dict[str, Any], ended: np.ndarray) -> None:
        for source in (_as_columns(info.get("final_info", {}), self.count), info):
            episode = source.get("episode")
            if isinstance(episode, dict) and "r" in episode:
                reported = ended & source.get("_episode", True)
                self.exchange.scores[reported] = episode["r"][reported]
                return

    def _last_columns(self, info: dict[str, Any], ended: np.ndarray) -> Columns:
        """In same-step mode, `info` itself is the next episode's."""
        last = info.get("final_info", {} if self._mode is AutoresetMode.SAME_STEP else info)
        return _single_columns(_as_columns(last, self.count), ended)

    def _sum_infos(self, info: dict[str, Any], ended: np.ndarray) -> None:
        for columns in _single_columns(info, ~ended), self._last_columns(info, ended):
            for key, (column, has) in columns.items():
                if column.dtype.kind in "biuf" and isinstance(key, str) and key != EXPERT:
                    self.add_to_sums(has, {key: column[has]})
                for row in np.flatnonzero(has).tolist() if column.dtype == object else ():
                    self.note_step_info(row, {key: column[row]})

    def _note_last_infos(self, info: dict[str, Any], ended: np.ndarray) -> None:
        columns = self._last_columns(info, ended)
        for row in np.flatnonzero(ended).tolist() if columns or self._sums else ():
            self.note_last_info(row, {k: x[row] for k, (x, has) in columns.items() if has[row]})

    def render(self, env: int) -> Any:
        frames = self.envs[0].render()
        return None if frames is None else frames[env]


def _single_columns(info: dict[Any, Any], rows: np.ndarray) -> Columns:
    """Those with one value for each env."""
    return {
        key: (column, rows & np.asarray(info.get(f"_{key}", True), bool))
        for key, column in info.items()
        if getattr(column, "shape", ()) == rows.shape and not str(key).startswith("_")
    }


def _as_columns(info: Any, count: int) -> dict[Any, Any]:
    """Infos may also come as a list, with one for each env."""
    if isinstance(info, dict):
        return info
    is_list = isinstance(info, list | tuple | np.ndarray) and len(info) in (0, count)
    if not (is_list and all(isinstance(each, dict | None) for each in info)):
        raise Misfit(f"its infos must be a dict, or a list of one for each env, not {info!r:.200}")
    columns: dict[Any, Any] = {}
    for key in dict.fromkeys(key for each in info for key in each or ()):
        own = np.fromiter(((each or {}).get(key) for each in info), object, count)
        columns[f"_{key}"] = has = np.array([each is not None for each in own])
        is_nested = key == "episode" and all(isinstance(each, dict) for each in own[has])
        columns[key] = _as_columns(own, count) if is_nested else own
    return columns
