"""Calling a class's methods as plain Python, on the state that the runtime holds."""

import copy
import ctypes
import threading
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.envs.compiled.env import METHODS, Env, as_python
from puffer.envs.compiled.layout import LEVEL, Access, Argument, Instance, Word
from puffer.errors import RunFailed


def failure(env: str, error: BaseException, places: Sequence[str]) -> BaseException:
    """What a method's exception becomes. `places` run from the outermost call inward."""
    if not isinstance(error, Exception):
        return error
    said = traceback.format_exception_only(error)[-1].strip()
    failed = RunFailed("\n".join([f"env {env} raised {said}", *places]))
    failed.__cause__ = error
    return failed


def own_places(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = Path(__file__).parent
    own = [x for x in frames if Path(x.filename).parent != ours and x.filename[-4:] != ".pxi"]
    return [each.rstrip() for each in traceback.format_list(own)]


def _at(address: int, dtype: np.dtype) -> np.ndarray:
    """An array of one."""
    return np.frombuffer(memoryview((ctypes.c_char * dtype.itemsize).from_address(address)), dtype)


def _argument(argument: Argument, word: int) -> Any:
    if argument.dtype is None:
        return word
    value = _at(word, argument.dtype)[0]
    if argument.name == "level":
        cells = _at(word + LEVEL.itemsize, np.dtype((np.uint8, (4 * int(value.prod()) + 1,))))
        return cells[0, :-1].view(np.float32).reshape(value).copy()
    return value.item() if isinstance(value, np.number) else value


def with_state(instance: Instance, state: np.ndarray) -> Env:
    """Its arrays are views of `state`, which is an array of one record."""
    env = copy.copy(instance.env)
    for name in (state.dtype.names or ())[1:]:
        value = state[name][0]
        is_array = value.ndim and name not in instance.layout.tuples
        setattr(env, name, value if is_array else as_python(value))
    return env


def _numbers_in(value: Any, parts: Sequence[str]) -> list[float]:
    if isinstance(value, Mapping):
        value = [value[name] for name in parts]
    if isinstance(value, tuple | list):
        return [number for each in value for number in _numbers_in(each, ())]
    return [] if value is None else np.ravel(value).astype(float).tolist()


class PlainCalls:
    """As ClassConfig takes it."""

    address = 0

    def __init__(self, name: str, instance: Instance) -> None:
        self._name, self._instance = name, instance

    def __call__(self, number: int, words: list[int]) -> None:
        name, layout = METHODS[number], self._instance.layout
        method, state = layout.methods[name], _at(words[Word.STATE], layout.state)
        state.flags.writeable = method.access == Access.WRITES
        env: Any = with_state(self._instance, state)
        stream: Any = bindings.Stream(words[Word.RNG], threading.Lock())
        env.rng = np.random.Generator(stream) if method.access else None
        before = dict(vars(env))
        result = getattr(env, name)(*(_argument(x, words[x.word]) for x in method.arguments))
        for key, value in vars(env).items():
            if key in before and value is before[key]:
                continue
            if key not in (state.dtype.names or ()) or not state.flags.writeable:
                raise AttributeError(
                    f"{name} sets self.{key}, which is no state that it may change"
                )
            if state.dtype[key].base.kind != "f" and np.asarray(value).dtype.kind == "f":
                raise TypeError(f"{name} gives a float to self.{key}, which cannot hold one")
            state[key][0] = value
        numbers = _numbers_in(result, layout.action_parts)
        if len(numbers) != method.numbers:
            raise TypeError(f"{name} must return {method.returns}, not {result!r:.200}")
        if numbers:
            _at(words[Word.RESULT], np.dtype((float, (len(numbers),))))[0] = numbers

    def explained(self, error: BaseException, places: object) -> BaseException:
        return failure(self._name, error, own_places(error))
