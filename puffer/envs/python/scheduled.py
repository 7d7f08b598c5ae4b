"""[schedule] on a Python env. A key is an attribute, an argument of the constructor, or both."""

import contextlib
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from puffer.envs.python.definitions import Values, is_vector, wrapper_chain
from puffer.errors import BadInput

REMAKES = 50  # of each env in a run, for each key: a constructor may be slow
# What a wrapper holds, and records of the constructor's arguments.
_NOT_STATE = {"env", "aec_env", "spec", "_cached_spec", "_saved_kwargs"}
_NOT_STATE |= {"_ezpickle_args", "_ezpickle_kwargs"}
_SPACES = ("observation_space", "action_space", "possible_agents")

Ranges = Mapping[str, tuple[Any, Any]]


class Scheduled(NamedTuple):
    """The keys that the constructor takes."""

    arguments: dict[str, Any]  # at their first values
    remade: Ranges  # those from which it works something out, so that the env is made again

    def split(self, values: Values) -> tuple[dict[str, Any], dict[str, Any]]:
        """Into the arguments that have left their first values, and attributes."""
        stepped = {k: _stepped(x, *self.remade[k]) for k, x in values.items() if k in self.remade}
        moved = {key: value for key, value in stepped.items() if value != self.arguments[key]}
        return moved, {key: value for key, value in values.items() if key not in stepped}


def _stepped(value: float, first: float, last: float) -> float:
    if first == last:
        return first
    share = round((value - first) / (last - first) * REMAKES) / REMAKES
    nearest = last if share == 1 else first + share * (last - first)
    return round(nearest) if isinstance(value, int) else nearest


def sort_keys(make: Callable[[Values], Any], ranges: Ranges) -> Scheduled:
    """By making the env at each end of each range. `make` takes arguments beyond the run's own."""
    arguments, remade = {}, {}
    for key, (first, last) in ranges.items():
        with contextlib.ExitStack() as made:
            try:
                early = make({key: first})
            except BadInput as error:
                if _refuses_keyword(error.__cause__, key):
                    continue
                raise
            made.callback(getattr(early, "close", lambda: None))
            arguments[key] = first
            late = make({key: last})
            made.callback(getattr(late, "close", lambda: None))
            has_attribute = all(map(len, _owners(early, key)))
            if has_attribute:
                set_attributes(early, {key: last})
            if first == last and not has_attribute:
                remade[key] = first, last
            if first == last or _are_alike(early, late):
                continue
            if is_vector(early):
                raise BadInput(f"[schedule]: a vector env cannot be made again for each {key}")
            if any(_space(early, name) != _space(late, name) for name in _SPACES):
                raise BadInput(f"[schedule]: {key} changes the env's spaces, which must stay")
            remade[key] = first, last
    return Scheduled(arguments, remade)


def _refuses_keyword(error: BaseException | None, key: str) -> bool:
    """The last two are Python's words for a class with no `__init__`, and for `object`'s own."""
    signs = repr(key), "() takes no arguments", "object.__init__() takes"
    return isinstance(error, TypeError) and any(sign in str(error) for sign in signs)


def _space(env: Any, name: str) -> Any:
    found: Any = getattr(env, name, None)
    return [*map(found, env.possible_agents)] if callable(found) else found


def _are_alike(early: Any, late: Any) -> bool:
    """What cannot be compared is taken to differ."""
    try:
        return _state(early) == _state(late)
    except Exception:  # pickling runs the env's own code
        return False


def _state(env: Any) -> list[bytes]:
    inner = [each for outer in getattr(env, "envs", [env]) for each in wrapper_chain(outer)]
    return [pickle.dumps(x) for each in inner for k, x in vars(each).items() if k not in _NOT_STATE]


def _owners(env: Any, key: str) -> list[list[Any]]:
    """For each env of a vector: the innermost that has it, and wrappers that keep their own."""
    owners = []
    for outer in getattr(env, "envs", [env]):
        have = [each for each in wrapper_chain(outer) if key in dir(each)]
        owners.append([each for each in have[:-1] if key in vars(each)] + have[-1:])
    return owners


def set_attributes(env: Any, values: Values) -> None:
    for key, value in values.items():
        for owners in _owners(env, key):
            if not owners:
                raise BadInput(f"the env has no attribute {key}, nor an argument with any effect")
            for owner in owners:
                setattr(owner, key, value)
