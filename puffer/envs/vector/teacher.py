"""A user's function that acts as an env's expert would: to be scored, or to be learned from."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from puffer.envs.vector.parts import Misfit
from puffer.envs.vector.rows import Rows
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.system.imports import import_call


class Teacher:
    """The function takes one agent's observation, and its info if it has a second argument."""

    def __init__(self, function: Any) -> None:
        self.function: Callable[..., Any] = function
        inner = getattr(function, "func", function)
        self.name = f"the function {getattr(inner, '__name__', type(inner).__name__)}"
        if not callable(function) or inspect.isclass(function):
            raise BadInput(f"{function!r:.200} is no function from an observation to an action")
        self._takes_info = not _takes(function, 1)
        if self._takes_info and not _takes(function, 2):
            raise BadInput(f"{self.name} must take (obs), or (obs, info)")

    def __call__(self, obs: Any, info: Mapping[str, Any]) -> Any:
        return self.function(obs, info) if self._takes_info else self.function(obs)

    def advise(self, spaces: Spaces, rows: Rows, agents: int, actions: np.ndarray) -> None:
        """As Envs.ask_expert, for a C env's rows. They start with an env's first agent."""
        obs, masks, actions[:] = rows.obs.copy(), rows.masks.copy(), np.nan
        parts = spaces.by_name(obs) if spaces.has_parts else {}
        for row in np.flatnonzero(rows.active).tolist():
            info: dict[str, Any] = {"agent": row % agents} if agents > 1 else {}
            info |= {"action_mask": masks[row]} if spaces.masked else {}
            action = self({k: x[row] for k, x in parts.items()} if parts else obs[row], info)
            try:
                is_named = isinstance(action, Mapping) and spaces.views
                given = spaces.views[0].action_rows([action]) if is_named else np.asarray(action)
                actions[row] = given.reshape(actions.shape[1]).astype(
                    np.float32, casting="same_kind"
                )
            except (Misfit, TypeError, ValueError):
                space = spaces.action_space()
                raise BadInput(
                    f"{self.name} must give an action of {space}, not {action!r:.200}"
                ) from None


def teacher_named(name: str, setting: str) -> Teacher:
    """Takes module:function, with any literal keywords in brackets."""
    function, arguments, keywords = import_call(name, setting)
    is_bound = callable(function) and (arguments or keywords)
    return Teacher(functools.partial(function, *arguments, **keywords) if is_bound else function)


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in may not tell
        pass
    return True
