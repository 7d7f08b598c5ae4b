"""The usual ways in which a Python env says which choices are allowed."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.vector.parts import View, mask_in
from puffer.report.log import insist

METHOD = "action_masks"  # sb3-contrib's


def mask_of(obs: Any, info: Mapping[str, Any], env: Any = None) -> Any:
    """Gives None if there is none. A vector env's has a row for each of its envs."""
    if (mask := mask_in(info, obs)) is not None or env is None:
        return mask
    for each in wrapper_chain(env):
        if callable(method := getattr(each, METHOD, None)):
            return method()
        if hasattr(each, "env_fns") and all(each.call("has_wrapper_attr", METHOD)):
            return list(each.call(METHOD))
    return None


class LateMasks:
    """Those of an env whose first reset gave none, so that its policy takes none. A forbidden
    choice is replaced by an allowed one at random, which the policy learns to avoid."""

    def __init__(self, seeds: list[int], agents: int) -> None:
        self._seeds, self._agents = seeds, agents
        self._waiting: dict[int, tuple[View, slice, np.ndarray]] = {}  # by row
        self._streams: dict[int, np.random.Generator] = {}

    def add(self, row: int, mask: Any, view: View, dims: slice = slice(None)) -> None:
        if view.choices:
            _note_late_masks()
            self._waiting[row] = view, dims, np.array(view.mask_flags(mask), bool)

    def obey(self, actions: np.ndarray) -> np.ndarray:
        """Gives the actions [rows, dims] that the envs may take."""
        if not self._waiting:
            return actions
        actions, waiting, self._waiting = actions.copy(), self._waiting, {}
        for row, (view, dims, flags) in waiting.items():
            own, first = actions[row, dims], 0
            sizes = (size for part in view.action for size in part.choices or [0] * part.size)
            for dim, size in enumerate(sizes):
                allowed = flags[first : (first := first + size)]
                if allowed.any() and not allowed[int(own[dim])]:
                    own[dim] = self._stream(row).choice(np.flatnonzero(allowed))
        return actions

    def _stream(self, row: int) -> np.random.Generator:
        if row not in self._streams:
            env, seat = divmod(row, self._agents)
            self._streams[row] = np.random.default_rng([self._seeds[env], seat, 1])
        return self._streams[row]


@functools.cache
def _note_late_masks() -> None:
    insist(
        "the first reset gave no action_mask, so the policy takes none, and an allowed choice at "
        "random replaces each forbidden one: it learns more if that reset gives a mask too"
    )
