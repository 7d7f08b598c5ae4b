"""The functions that a class's methods reach, and the values that they read from outside.

It is all taken at one moment, so that a later edit in a notebook cannot reach half of it.
"""

import contextlib
import dis
import enum
import hashlib
import inspect
import itertools
import linecache
import random
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from puffer.envs.compiled.env import METHODS, Env
from puffer.errors import BadInput

GLOBAL_CHANCE = (
    "draw from self.rng, which is a numpy Generator: a global stream is shared between threads, "
    "so no run would repeat or resume"
)
# The arguments that each method writes into.
FILLED_IN = dict.fromkeys(("observe", "mask", "report"), slice(1, 2)) | {"step": slice(2, 4)}


class Link(NamedTuple):
    """Stands for one of the program's functions."""

    number: int
    kind: type = types.FunctionType  # or property, or staticmethod


class Function(NamedTuple):
    code: types.CodeType
    outside: dict[str, Any]  # its globals and enclosed variables
    defaults: tuple[Any, ...]


def steps_of(code: types.CodeType, is_deep: bool = True) -> Iterator[tuple[int, dis.Instruction]]:
    """Each with its line. Those of the functions inside it follow."""
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        yield from [(line, step)] * (step.opname != "EXTENDED_ARG")
    for each in code.co_consts if is_deep else ():
        yield from steps_of(each) if isinstance(each, types.CodeType) else ()


def attributes_in(code: types.CodeType) -> list[str]:
    return [x.argval for _, x in steps_of(code) if x.opname.endswith(("_ATTR", "_METHOD"))]


def read_by(function: types.FunctionType) -> dict[str, Any]:
    """The globals and the enclosed variables that it names."""
    code, scope = function.__code__, function.__globals__
    names = (x.argval for _, x in steps_of(code) if x.opname == "LOAD_GLOBAL")
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    return {name: scope[name] for name in names if name in scope} | enclosed


def is_installed(module: types.ModuleType | None) -> bool:
    """Or else it is the user's own."""
    name, file = getattr(module, "__name__", ""), getattr(module, "__file__", None)
    if name.partition(".")[0] in ("puffer", *sys.builtin_module_names):
        return True
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return name != "__main__" and any(map(Path(file or "").is_relative_to, homes))


def as_table(value: Any) -> Any:
    """Compiled code cannot read a list from outside, so it gets an array or a tuple."""
    if type(value) is not list:
        return value
    with contextlib.suppress(ValueError):
        if (array := np.array(value)).dtype.kind in "biuf":
            return array
    return tuple(map(as_table, value))


def place(code: types.CodeType, line: int) -> str:
    """As in a traceback."""
    text = linecache.getline(code.co_filename, line).strip()
    return f'  File "{code.co_filename}", line {line}, in {code.co_name}' + (
        text and f"\n    {text}"
    )


class Program:
    def __init__(self, cls: type[Env]) -> None:
        self.functions: list[Function] = []
        self.members: dict[str, Any] = {}  # of the class
        self.attributes: set[str] = set()  # that are read or set, of anything
        self._cls, self._numbers = cls, dict[Callable[..., Any], int]()
        self._take_members(METHODS)
        for name, filled in FILLED_IN.items():
            if isinstance(link := self.members.get(name), Link):
                _refuse_rebinding(self.functions[link.number].code, filled)

    def _take_members(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.attributes:
                self.attributes.add(name)
                if (member := inspect.getattr_static(self._cls, name, self)) is not self:
                    self.members[name] = self.frozen(member)

    def frozen(self, value: Any, attributes: Iterable[str] = ()) -> Any:
        """Of one of the user's modules, only those `attributes` are kept."""
        if isinstance(value, property | staticmethod):
            inner = self.frozen(value.fget if isinstance(value, property) else value.__func__)
            return inner._replace(kind=type(value)) if isinstance(inner, Link) else value
        if type(value).__name__ == "CPUDispatcher":
            value = value.py_func
        if inspect.isfunction(value) and not is_installed(sys.modules.get(value.__module__)):
            return Link(self._number_of(value))
        if inspect.ismodule(value) and not is_installed(value):
            copy, names = types.ModuleType(value.__name__), sorted(vars(value).keys() & attributes)
            for name in names:
                rest = (each for each in attributes if each != name)
                setattr(copy, name, self.frozen(getattr(value, name), [*rest]))
            return copy
        value = as_table(value)
        return value.copy() if isinstance(value, np.ndarray) else value

    def _number_of(self, function: types.FunctionType) -> int:
        if function not in self._numbers:
            code, outside = function.__code__, read_by(function)
            _refuse_global_chance(code, outside)
            self._numbers[function] = number = len(self.functions)
            self.functions.append(Function(code, {}, ()))  # it may call itself
            attributes = attributes_in(code)
            self.functions[number] = Function(
                code,
                {name: self.frozen(value, attributes) for name, value in outside.items()},
                tuple(map(self.frozen, function.__defaults__ or ())),
            )
            self._take_members(attributes)
        return self._numbers[function]

    def digest(self, *more: object) -> str:
        """The same wherever in whichever file the code lies."""
        parts = _described((self.functions, self.members, more))
        return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def _refuse_global_chance(code: types.CodeType, outside: dict[str, Any]) -> None:
    value = None
    for line, step in steps_of(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            value = getattr(value, step.argval, None)
        else:
            is_outside = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
            value = outside.get(step.argval) if is_outside else None
        owner = getattr(value, "__self__", None)
        is_bound = isinstance(owner, random.Random | np.random.RandomState)
        if is_bound or value is random or value is np.random:
            raise BadInput(f"{GLOBAL_CHANCE}\n{place(code, line)}")


def _refuse_rebinding(code: types.CodeType, filled: slice) -> None:
    """What was then written would be lost. `obs += 1` keeps the array."""
    names = code.co_varnames[: code.co_argcount][filled]
    for (_, before), (line, step) in itertools.pairwise(steps_of(code, is_deep=False)):
        is_in_place = before.opname.startswith("INPLACE_") or (
            before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        )
        name = step.argrepr.partition(",")[0]
        if (
            step.opname.startswith(("STORE_FAST", "STORE_DEREF"))
            and name in names
            and not is_in_place
        ):
            key = '"score"' if code.co_name == "report" else ":"
            raise BadInput(
                f"this only renames {name}, which must be filled in: write {name}[{key}] = ..., or "
                f"take another name\n{place(code, line)}"
            )


def _described(value: Any) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    parts: Any = ()
    if isinstance(value, types.CodeType):
        first = value.co_firstlineno
        lines = [(start, line and line - first) for start, _, line in value.co_lines()]
        names = value.co_name, value.co_names, value.co_varnames, value.co_freevars
        counts = value.co_argcount, value.co_kwonlyargcount
        parts = value.co_code, value.co_consts, getattr(value, "co_exceptiontable", 0)
        parts += (repr((names, counts, lines)),)
    elif isinstance(value, np.ndarray):
        parts = value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif inspect.ismodule(value):
        own = {} if is_installed(value) else {k: v for k, v in vars(value).items() if k[:2] != "__"}
        parts = value.__name__, own
    elif isinstance(value, enum.Enum):
        parts = type(value), value.name
    elif isinstance(value, type):
        members = {k: x.value for k, x in getattr(value, "__members__", {}).items()}
        fields = [getattr(value, name, ()) for name in ("_fields", "_field_defaults")]
        parts = value.__qualname__, members, *fields
    elif isinstance(value, dict):
        parts = sorted(value.items(), key=lambda item: repr(item[0]))
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, list | tuple):
        parts = [getattr(value, "_fields", None), *value]
    elif callable(value) and is_installed(sys.modules.get(getattr(value, "__module__", ""))):
        parts = value.__module__, getattr(value, "__qualname__", repr(value))
    else:
        yield ascii(value).encode()  # an unknown object's has its address, and matches no other
    yield str(len(parts)).encode()
    for part in parts:
        yield from _described(part)
