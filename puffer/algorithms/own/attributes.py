"""The attributes of a user's object, as plain data in a checkpoint, and back.

A pickle would run what a file says, and tie the file to today's classes. This restores into the
object as its class builds it, so that what refers to its tensors, such as an optimizer, still does.
"""

import io
import itertools
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from puffer.system.imports import loaded

_PLAIN = type(None), bool, int, float, str
_CONTAINERS = dict, list, tuple, set, deque
_OF_EVERY_MODULE = vars(nn.Module()).keys()
# How to read each one's state, and how to set it.
_STREAMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda rng: rng.bit_generator.state,
        lambda rng, state: setattr(rng.bit_generator, "state", state),
    ),
}


class Unfit(Exception):
    """Its message starts with the attribute's path."""


def _accessors(value: Any) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]] | None:
    """Of what keeps its own state."""
    kind = type(value)
    if hasattr(kind, "load_state_dict") and not isinstance(value, nn.Module):
        return kind.state_dict, kind.load_state_dict  # type: ignore[attr-defined]
    return _STREAMS.get(kind)


def _has_attributes(value: Any) -> bool:
    """Python's own kinds, such as functions, files and paths, count as constants."""
    is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_constant = (is_pythons or isinstance(value, Enum)) and type(value) is not SimpleNamespace
    return hasattr(value, "__dict__") and not is_constant


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(vars(value))
    if isinstance(value, nn.Module):  # a library's has nothing else that changes
        is_users = not type(value).__module__.startswith(("torch.", "puffer."))
        found = {key: x for key, x in found.items() if is_users and key not in _OF_EVERY_MODULE}
        found |= value._parameters | value._buffers | value._modules
    return {key: x for key, x in found.items() if key not in getattr(value, "unsaved", ())}


class Attributes:
    """Each value goes by its path, such as self.replay[3]. One that is met again is saved as the
    path at which it was first met, and so is all that is `shared` with the trainer."""

    def __init__(self, owner: nn.Module, shared: dict[str, Any], device: torch.device) -> None:
        self._owner, self._shared, self._device = owner, shared, device
        self._built: dict[str, Any] = {}  # what only __init__ can make again
        self._is_building = True
        self.state()
        self._is_building = False

    def state(self) -> Any:
        met = {id(value): (path, value) for path, value in self._shared.items()}
        return self._saved(self._owner, "self", met)

    def restore(self, state: Any) -> None:
        met = dict(self._shared)
        self._restored(state, self._owner, "self", met, {*map(id, met.values())})

    def _saved(self, value: Any, path: str, met: dict[int, tuple[str, Any]]) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in met:
            return {"same": met[id(value)][0]}
        met[id(value)] = path, value  # which keeps its id its own
        if isinstance(value, Tensor):
            kind = str(value.dtype).removeprefix("torch."), [*value.shape], value.is_cpu
            return {"tensor": _bytes_of(value), "of": kind}
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            np.save(file := io.BytesIO(), value)
            is_number = isinstance(value, np.generic)
            return {"array": np.frombuffer(file.getbuffer(), np.uint8), "is_number": is_number}
        if accessors := _accessors(value):
            self._check_built(value, path)
            return {"state": self._saved(accessors[0](value), f"{path}.state", met)}
        is_container = isinstance(value, _CONTAINERS)
        if not (is_container or _has_attributes(value)):
            self._check_built(value, path, is_constant=True)
            return {}
        name = _name(value)
        if loaded(name) is not type(value) or isinstance(value, nn.Module | defaultdict):
            self._check_built(value, path)
        if not is_container:
            own = _attributes(value).items()
            return {"class": name, "own": {k: self._saved(x, f"{path}.{k}", met) for k, x in own}}
        parts = enumerate(_items(value))
        items = [self._saved(each, f"{path}[{index}]", met) for index, each in parts]
        options = {"maxlen": value.maxlen} if isinstance(value, deque) else {}
        return {"class": name, "items": items, "options": options}

    def _check_built(self, value: Any, path: str, is_constant: bool = False) -> None:
        what = f"{path}, a {type(value).__name__},"
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise Unfit(f"{what} cannot be saved: use a number or a list, or name it in `unsaved`")
        built = self._built.setdefault(path, value) if self._is_building else self._built.get(path)
        if built is not value and (is_constant or type(built) is not type(value)):
            raise Unfit(f"{what} cannot be saved: make it in __init__, or name it in `unsaved`")

    def _restored(
        self, saved: Any, now: Any, path: str, met: dict[str, Any], used: set[int]
    ) -> Any:
        """`now` takes the saved content, if it fits and is not `used` for another path."""
        if not isinstance(saved, dict):
            return saved
        if "same" in saved:
            return met[saved["same"]]
        if not saved:
            return met.setdefault(path, now)
        now = None if id(now) in used else now
        used.add(id(now))
        if "tensor" in saved or "array" in saved:
            return met.setdefault(path, self._filled(saved, now, path))
        if "state" in saved:
            if not (accessors := _accessors(now)):
                raise Unfit(f"{path} is no longer made in __init__")
            accessors[1](now, self._restored(saved["state"], None, f"{path}.state", met, used))
            return met.setdefault(path, now)
        is_kept = _name(now) == saved["class"]
        kind = type(now) if is_kept else loaded(saved["class"])
        if not (is_kept or (isinstance(kind, type) and not issubclass(kind, nn.Module))):
            raise Unfit(f"{path} was a {saved['class']}, which is no longer made there")
        if "own" in saved:
            made = met[path] = now if is_kept else object.__new__(kind)
            assign = setattr if isinstance(made, nn.Module) else object.__setattr__
            for key, each in saved["own"].items():
                old = getattr(made, key, None)
                assign(made, key, self._restored(each, old, f"{path}.{key}", met, used))
            return made
        olds = itertools.chain(_items(now) if is_kept else (), itertools.repeat(None))
        pairs = enumerate(zip(saved["items"], olds, strict=False))
        items = (self._restored(*pair, f"{path}[{index}]", met, used) for index, pair in pairs)
        if issubclass(kind, tuple):
            return met.setdefault(path, getattr(kind, "_make", kind)(items))
        made = met[path] = now if is_kept else kind(**saved["options"])
        _refill(made, [*items])
        return made

    def _filled(self, saved: dict[str, Any], now: Any, path: str) -> Any:
        """In place where it can be, so that views stay views."""
        if "array" in saved:
            array = np.load(io.BytesIO(saved["array"]))
            is_alike = isinstance(now, np.ndarray) and now.flags.writeable and 0 not in now.strides
            if not (is_alike and (now.shape, now.dtype) == (array.shape, array.dtype)):
                return array[()] if saved["is_number"] else array
            now[...] = array
            return now
        dtype, shape, is_cpu = saved["of"]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        _bytes_of(tensor)[:] = saved["tensor"]
        is_alike = isinstance(now, Tensor) and 0 not in now.stride()
        if is_alike and (now.shape, now.dtype) == (tensor.shape, tensor.dtype):
            now.detach().copy_(tensor)
            return now
        if isinstance(now, nn.Parameter):
            raise Unfit(f"{path} had shape {tuple(shape)}, and now has {tuple(now.shape)}")
        return tensor if is_cpu else tensor.to(self._device)


def _name(value: Any) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _bytes_of(tensor: Tensor) -> np.ndarray:
    flat = tensor.detach().cpu().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()  # one element has any stride


def _items(container: Any) -> list[Any]:
    """A dict's keys and values take turns."""
    return [*itertools.chain(*container.items())] if isinstance(container, dict) else [*container]


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
