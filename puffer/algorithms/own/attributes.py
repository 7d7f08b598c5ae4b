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
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from puffer.errors import BadInput
from puffer.system.imports import loaded

_PLAIN = type(None), bool, int, float, str
_CONTAINERS = dict, list, tuple, set, deque
_KEPT_BY_TORCH = vars(nn.Module()).keys() - {"training"} | {"_flat_weights", "_flat_weight_refs"}
_HOOKS = {key for key in _KEPT_BY_TORCH if key.endswith("_hooks")}
# Whose objects describe a network or compile it, and never change.
_DESCRIBERS = "puffer.policy.", "puffer.config.", "puffer.envs.", "torch._", "torch.jit."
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
    if isinstance(value, nn.Module):
        found = {key: x for key, x in found.items() if key not in _KEPT_BY_TORCH}
        found |= value._parameters | value._buffers | value._modules
    return {key: x for key, x in found.items() if key not in getattr(value, "unsaved", ())}


class Attributes:
    """Each value goes by its path, such as self.replay[3]. One that is met again is saved as the
    path at which it was first met, and so is all that is `shared` with the trainer."""

    def __init__(
        self, owner: nn.Module, path: str, shared: dict[str, Any], device: torch.device
    ) -> None:
        self._owner, self._path, self._shared, self._device = owner, path, shared, device
        self._hooks: dict[str, int] = {}  # how many each module was built with
        self._names: dict[str, set[str]] = {}  # of the attributes that each object was built with
        self._built: dict[str, Any] = {}  # what only __init__ can make again
        self._is_building = True
        self.state()
        self._is_building = False

    def state(self) -> Any:
        met = {id(value): (path, value) for path, value in self._shared.items()}
        return self._saved(self._owner, self._path, met)

    def restore(self, state: Any) -> None:
        met = dict(self._shared)
        self._restored(state, self._owner, self._path, met, {*map(id, met.values())})

    def _saved(self, value: Any, path: str, met: dict[int, tuple[str, Any]]) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in met:
            return {"same": met[id(value)][0]}
        met[id(value)] = path, value  # which keeps its id its own
        if isinstance(value, Tensor):
            kind = str(value.dtype).removeprefix("torch."), [*value.shape], value.is_cpu
            grad = self._saved(value.grad, f"{path}.grad", met) if value.is_leaf else None
            role = value.requires_grad, value.is_leaf, isinstance(value, nn.Parameter)
            return {"tensor": _bytes_of(value), "of": kind, "role": role, "grad": grad}
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            np.save(file := io.BytesIO(), value)
            is_number = isinstance(value, np.generic)
            return {"array": np.frombuffer(file.getbuffer(), np.uint8), "is_number": is_number}
        if accessors := _accessors(value):
            self._check_built(value, path)
            return {"state": self._saved(accessors[0](value), f"{path}.state", met)}
        if isinstance(value, nn.Module):
            self._check_hooks(value, path)
        elif type(value).__module__.startswith(_DESCRIBERS) and not isinstance(value, dict):
            self._check_built(value, path)
            return {}
        is_container = isinstance(value, _CONTAINERS)
        if not (is_container or _has_attributes(value)):
            self._check_built(value, path, is_constant=True)
            return {}
        name = _name(value)
        if loaded(name) is not type(value) or isinstance(value, nn.Module | defaultdict):
            self._check_built(value, path)
        if not is_container:
            own = {k: self._saved(x, f"{path}.{k}", met) for k, x in _attributes(value).items()}
            if self._is_building:
                self._names[path] = {*own}
            return {
                "class": name,
                "own": own,
                "deleted": sorted(self._names.get(path, set()) - {*own}),
            }
        parts = enumerate(_items(value))
        items = [self._saved(each, f"{path}[{index}]", met) for index, each in parts]
        options = {"maxlen": value.maxlen} if isinstance(value, deque) else {}
        return {"class": name, "items": items, "options": options}

    def _check_built(self, value: Any, path: str, is_constant: bool = False) -> None:
        what = f"{path}, a {type(value).__name__},"
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise Unfit(f"{what} cannot be saved: use a number or a list, or name it in `unsaved`")
        built = self._built.setdefault(path, value) if self._is_building else self._built.get(path)
        is_same = built == value if type(value) in (slice, range, torch.device) else built is value
        if not is_same and (is_constant or type(built) is not type(value)):
            raise Unfit(f"{what} cannot be saved: make it in __init__, or name it in `unsaved`")

    def _check_hooks(self, module: nn.Module, path: str) -> None:
        count = sum(len(x) for key, x in vars(module).items() if key in _HOOKS)
        if self._hooks.setdefault(path, count) != count:
            raise Unfit(f"{path} has gained or lost a hook, which cannot be saved: use __init__")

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
        if "array" in saved:
            return met.setdefault(path, _filled_array(saved, now))
        if "tensor" in saved:
            tensor = met[path] = self._filled(saved, now, path)
            if tensor.is_leaf:
                tensor.grad = self._restored(saved["grad"], tensor.grad, f"{path}.grad", met, used)
            return tensor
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
            base: Any = type(made) if isinstance(made, nn.Module) else object  # it may be frozen
            for key, each in saved["own"].items():
                old = getattr(made, key, None)
                base.__setattr__(made, key, self._restored(each, old, f"{path}.{key}", met, used))
            for key in _attributes(made).keys() & saved["deleted"]:
                base.__delattr__(made, key)
            return made
        olds = itertools.chain(_items(now) if is_kept else (), itertools.repeat(None))
        pairs = enumerate(zip(saved["items"], olds, strict=False))
        items = (self._restored(*pair, f"{path}[{index}]", met, used) for index, pair in pairs)
        if issubclass(kind, tuple):
            return met.setdefault(path, getattr(kind, "_make", kind)(items))
        made = met[path] = now if is_kept else kind(**saved["options"])
        _refill(made, [*items])
        return made

    def _filled(self, saved: dict[str, Any], now: Any, path: str) -> Tensor:
        """In place where it can be, so that views stay views."""
        (dtype, shape, is_cpu), (learns, is_leaf, is_parameter) = saved["of"], saved["role"]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        _bytes_of(tensor)[:] = saved["tensor"]
        is_alike = isinstance(now, Tensor) and 0 not in now.stride() and now.is_leaf == is_leaf
        if is_alike and (now.shape, now.dtype) == (tensor.shape, tensor.dtype):
            now.detach().copy_(tensor)
            return cast(Tensor, now.requires_grad_(learns))
        if isinstance(now, nn.Parameter):
            raise Unfit(f"{path} had shape {tuple(shape)}, and now has {tuple(now.shape)}")
        tensor = (tensor if is_cpu else tensor.to(self._device)).requires_grad_(learns)
        if not is_leaf:
            return _without_graph(tensor, path)
        return nn.Parameter(tensor, learns) if is_parameter else tensor


def _filled_array(saved: dict[str, Any], now: Any) -> Any:
    array = np.load(io.BytesIO(saved["array"]))
    is_alike = isinstance(now, np.ndarray) and now.flags.writeable and 0 not in now.strides
    if not (is_alike and (now.shape, now.dtype) == (array.shape, array.dtype)):
        return array[()] if saved["is_number"] else array
    now[...] = array
    return now


def _without_graph(leaf: Tensor, path: str) -> Tensor:
    """Most such tensors are leftovers. Only a gradient that reaches one shows that it was not."""

    def refuse(gradient: Tensor) -> None:
        raise BadInput(
            f"the run cannot resume, since no checkpoint holds the graph behind {path}: call "
            "backward in the update that computes a loss, and start anew with --load-model-path"
        )

    leaf.register_hook(refuse)  # type: ignore[no-untyped-call]
    return leaf.clone()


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
