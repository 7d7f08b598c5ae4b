"""Acting on one observation in its usual form, in a few microseconds."""

from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.policy.architecture import Architecture

Ready = tuple[np.ndarray, np.ndarray, np.ndarray]  # as stored: obs, the mask, a copy of the state


class QuickActor:
    """It gives what a Bot's general way does, and leaves to that whatever it has a doubt about."""

    @staticmethod
    def suits(net: Architecture) -> bool:
        parts = [part for view in net.views for part in view.observation]
        is_plain = all(not (x.choices or x.fields) and len(x.path) < 2 for x in parts)
        is_shallow = all(
            len(x.path) < 2 and not any(x.starts) for view in net.views for x in view.action
        )
        has_ids = any(encoder.ids for _, encoder in net.encoded())
        is_whole = len(parts) < 2 or net.has_parts
        is_named = all(
            isinstance(key, str)
            for view in net.views
            for x in (*view.observation, *view.action)
            for key in x.path
        )
        return (
            is_plain
            and is_shallow
            and is_whole
            and is_named
            and len(net.views) < 2
            and not (has_ids or net.hold_size)
        )

    def __init__(self, net: Architecture, core: bindings.Network, weights: np.ndarray) -> None:
        self._core, self._weights, view = core, weights, net.views[0] if net.views else None
        self._dtype, self._bytes = np.dtype(net.obs_dtype), net.obs_bytes
        self._shape = view.observation[0].shape if view else net.obs_shape
        self._parts = [
            (own.path[0], own.shape, np.dtype(x.part.dtype), x.bytes.start)
            for own, x in zip(view.observation if view else (), net.placed, strict=False)
            if own.path
        ]
        self._everything = np.ones(sum(net.choice_sizes), bool)
        self._needs_mask = bool(net.choice_sizes) and (view.masked if view else net.masked)
        self._memory_shape = 1, core.memory_size
        self._action = (1, len(net.action_sizes)), net.action_dtype
        self._units = (*net.action_units.T.copy(),) if net.has_numbers else None
        bounds = np.array([net.action_low, net.action_high])
        self._bounds = (*bounds.astype(np.float32),) if net.has_numbers and net.action_low else None
        self._forms: list[tuple[Any, Any, Any, Any]] = []  # a key, its dimensions, shape and type
        first = 0
        for x in view.action if view else ():
            dims = slice(first, first := first + x.size) if x.shape else (first := first + 1) - 1
            self._forms.append((x.path[0] if x.path else None, dims, x.shape, np.dtype(x.dtype)))
        self._is_one_choice = not net.has_numbers and len(net.action_sizes) == 1

    def _stored(self, obs: Any) -> np.ndarray | None:
        if not self._parts:
            return (
                np.ascontiguousarray(obs, self._dtype)
                if _fits(obs, self._shape, self._dtype)
                else None
            )
        if type(obs) is not dict:
            return None
        row = np.zeros(self._bytes, np.uint8)
        for key, shape, dtype, offset in self._parts:
            if not _fits(part := obs.get(key), shape, dtype):
                return None
            np.ndarray(shape, dtype, row, offset)[...] = part
        return row

    def read(self, obs: Any, state: Any, mask: Any) -> Ready | None:
        if mask is None:
            if self._needs_mask:
                return None
            mask = self._everything
        elif not (
            type(mask) is np.ndarray
            and mask.shape == self._everything.shape
            and mask.dtype.char in "?bB"
        ):
            return None
        if state is None:
            state = np.zeros(self._memory_shape, np.float32)
        elif type(state) is np.ndarray and state.shape == self._memory_shape:
            state = state.astype(np.float32)
        else:
            return None
        stored = self._stored(obs)
        return None if stored is None else (stored, np.ascontiguousarray(mask, bool), state)

    def act(self, ready: Ready, seed: int, step: int, noise: int) -> tuple[Any, np.ndarray]:
        (obs, mask, state), actions = ready, np.empty(*self._action)
        self._core.decide(self._weights, obs, mask, state, seed, step, noise, actions, None, None)
        action = actions[0]
        if self._units:
            action = self._units[0] + self._units[1] * action
        if self._bounds:
            action = np.minimum(np.maximum(action, self._bounds[0]), self._bounds[1])
        if not self._forms:
            return action[0] if self._is_one_choice else action, state
        parts = {
            key: action[dims].astype(dtype).reshape(shape) if shape else dtype.type(action[dims])
            for key, dims, shape, dtype in self._forms
        }
        return parts.get(None, parts), state


def _fits(given: Any, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    if type(given) is not np.ndarray or given.shape != shape:
        return False
    return bool(given.dtype == dtype or (dtype.kind == "f" and given.dtype.kind in "biuf"))
