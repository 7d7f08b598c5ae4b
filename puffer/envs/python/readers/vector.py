"""Gymnasium's vector envs and their like, in any autoreset mode."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from puffer.config.schema import PolicySettings
from puffer.envs.python.masks import mask_of
from puffer.envs.python.phases import GOLDEN_RATIO
from puffer.envs.python.readers.base import (
    EXPERT,
    Infos,
    Make,
    Reader,
    Traits,
    store_observations,
    traits_of,
)
from puffer.envs.vector.parts import MASK_KEYS, Misfit, row_of
from puffer.errors import BadInput

FINAL_KEYS = ("final_obs", "final_observation")
MOST_COHORTS, LEAST_COHORT = 8, 8  # each costs a call at every step; the envs in one


class Cohort(NamedTuple):
    reader: "VectorReader"
    first: int  # of its rows
    wakes_at: int


class VectorReader(Reader):
    """In next-step mode, a row is inactive for the step that its reset takes.

    No env of a vector can wait by itself. So where all end a long episode together, the vector
    gives way to a few smaller ones, the cohorts, which start one after another.
    """

    _horizon, _now, _began = 0, 0, 0
    _cohorts: Sequence[Cohort] = ()

    @staticmethod
    def traits_of(env: Any, policy: PolicySettings) -> Traits:
        if not (isinstance(first := env.reset(seed=0), tuple | list) and len(first) == 2):
            raise BadInput("a vector env's reset must return (obs, info)")
        masks = mask_of(first[0], _as_columns(first[1], env.num_envs), env)
        is_masked = masks is not None and any(each is not None for each in masks)
        return traits_of(env.single_observation_space, env.single_action_space, is_masked, policy)

    def _open(self, make: Make) -> None:
        self.enter(-1)
        self._take(make(self.count))

    def _take(self, env: Any) -> None:
        self.envs.append(env)
        if self.envs[0].num_envs != self.count:
            raise BadInput("a vector env of a fixed size cannot be split: set vec.num_buffers to 1")
        mode = getattr(self.envs[0], "metadata", {}).get("autoreset_mode")
        self._mode = mode and AutoresetMode(mode)

    def _reset(self, seeds: list[int]) -> None:
        self.enter(-1)
        self._observe(*self.envs[0].reset(seed=seeds[0]))

    def _observe(self, obs: Any, info: Any, rows: Any = slice(None), unread: Any = False) -> None:
        is_tuple = isinstance(obs, list) and self.view.is_nested
        seen = self.view.stored_rows(tuple(obs) if is_tuple else obs, unread)
        if isinstance(rows, slice):
            store_observations(self.obs, seen)
        else:
            self.obs[rows] = seen[rows]
        info = _as_columns(info, self.count)
        is_late = not (self.traits.spaces.masked or info.keys().isdisjoint(MASK_KEYS))
        for row in np.arange(self.count)[rows] if is_late or self.traits.asks_expert else ():
            keys = (x for key in (EXPERT, *MASK_KEYS) for x in (key, f"_{key}"))
            own = row_of({key: info[key] for key in keys if key in info}, row)
            if self.traits.asks_expert:
                self.note_expert(row, own.get(EXPERT), self.view)
            if is_late:
                self.note_late_mask(row, None, own, self.view)
        if self.traits.spaces.masked:
            self.exchange.rows.masks[rows] = self._masks(obs, info)[rows]

    def _masks(self, obs: Any, info: dict[str, Any]) -> np.ndarray:
        masks = mask_of(obs, info, self.envs[0])
        for key in MASK_KEYS:
            if not np.all(has := info.get(f"_{key}", True)):
                masks = [row_of(info[key], row) if each else None for row, each in enumerate(has)]
        return self.view.mask_rows(masks, self.count)

    def spread_phases(self, horizon: int, first: int) -> None:
        self._horizon = horizon

    def step(self) -> Infos | None:
        self._now += 1
        if self._cohorts:
            return self._step_cohorts()
        infos, rows = super().step(), self.exchange.rows
        if self._horizon and np.count_nonzero(rows.terminated | rows.truncated) == self.count:
            length, self._began = self._now - self._began, self._now
            if length > self._horizon:
                self._divide(length)
                self._horizon = 0
        return infos

    def _step_cohorts(self) -> Infos | None:
        infos: Infos = {}
        for reader, first, wakes_at in self._cohorts:
            if self._now > wakes_at:
                infos |= {first + row: each for row, each in (reader.step() or {}).items()}
                continue
            rows = reader.exchange.rows
            rows.rewards[:] = rows.terminated[:] = rows.truncated[:] = False
            rows.active[:] = self._now == wakes_at
        return infos or None

    def _divide(self, length: int) -> None:
        count = min(math.ceil(length / self._horizon), MOST_COHORTS, self.count // LEAST_COHORT)
        firsts = [self.count * each // count for each in range(count + 1)] if count > 1 else []
        cohorts = []
        for index, (first, end) in enumerate(itertools.pairwise(firsts)):
            if (env := self._smaller(end - first)) is None:
                break
            own = self.exchange.select(slice(first, end))
            reader = VectorReader(self.traits, own, self.enter, self.growth)
            reader._take(env)
            cohorts.append(
                Cohort(reader, first, self._now + int(index * GOLDEN_RATIO % 1 * length))
            )
        if not cohorts or len(cohorts) < count:
            for each in cohorts:
                each.reader.close()
            return
        self.close()
        self._cohorts, self.envs = cohorts, [each.reader.envs[0] for each in cohorts]
        self.follow_schedule(self._arguments, self._attributes)
        for reader, first, wakes_at in cohorts:
            reader.reset(self._seeds[first], 0)
            reader.exchange.rows.active[:] = wakes_at == self._now

    def _smaller(self, count: int) -> Any:
        """Gives None for an env that cannot be told its size."""
        try:
            env = self._make(count)
        except BadInput:
            return None
        if env.num_envs != count and env is not self.envs[0]:
            getattr(env, "close", lambda: None)()
        return env if env.num_envs == count else None

    def _step(self) -> None:
        self.enter(-1)
        rows, (env,) = self.exchange.rows, self.envs
        self.exchange.resting[:] = False  # none can
        if len(result := env.step(self.view.action_batch(self.actions()))) != 5:
            raise BadInput("step must return (obs, rewards, terminations, truncations, infos)")
        obs, rewards, rows.terminated[:], rows.truncated[:], info = result
        info = _as_columns(info, self.count)
        if np.size(rewards) != self.count:
            raise Misfit(f"it gave rewards of shape {np.shape(rewards)} for {self.count} envs")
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
        self._observe(obs, info, unread=rows.terminated)
        self.final_obs[ended] = self.obs[ended]
        if self._mode is AutoresetMode.DISABLED:
            obs, info = env.reset(options={"reset_mask": ended})
            self._observe(obs, info, ended)
        else:
            rows.active[ended] = False

    def _final_rows(self, finals: Any, ended: np.ndarray) -> Any:
        if finals is None:  # the one before is the nearest there is
            return self.obs[ended]
        unread = self.exchange.rows.terminated
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            return self.view.stored_rows([finals[i] for i in ended.nonzero()[0]], unread[ended])
        return self.view.stored_rows(finals, unread | ~ended)[ended]

    def _note_scores(self, info: dict[str, Any], ended: np.ndarray) -> None:
        for source in (_as_columns(info.get("final_info", {}), self.count), info):
            episode = source.get("episode")
            if isinstance(episode, dict) and "r" in episode:
                reported = ended & source.get("_episode", True)
                self.exchange.scores[reported] = episode["r"][reported]
                return

    def _note_last_infos(self, info: dict[str, Any], ended: np.ndarray) -> None:
        """In same-step mode, `info` itself is the next episode's."""
        last = info.get("final_info", {} if self._mode is AutoresetMode.SAME_STEP else info)
        last = _as_columns(last, self.count)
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
