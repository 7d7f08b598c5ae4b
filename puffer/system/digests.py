"""Telling apart functions and classes whose names do not: by their code and by what it uses."""

import dataclasses
import dis
import enum
import hashlib
import inspect
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

LENGTH = 6  # of a digest, and of a stamp
DEEPEST = 16
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_OF_DATA = ("builtins", "collections", "functools", "numpy", "pathlib", "pathlib._local")

Named = Callable[[Any], str | None]  # gives the name of what needs no closer look


def digest_of(value: Any, named: Named) -> str:
    """The same in every process of one version of Python, wherever in its file the code lies."""
    digest, seen = hashlib.sha256(), {}

    def add(item: Any, depth: int) -> None:
        if type(item) in _SCALARS:
            digest.update(item if type(item) is bytes else f"{item!a},".encode())
        elif name := depth and named(item):
            digest.update(ascii(name).encode())
        elif depth < DEEPEST and id(item) not in seen:
            if not isinstance(item, tuple):  # whether equal ones are shared is up to the compiler
                seen[id(item)] = item  # which keeps its id from being reused
            digest.update(f"{type(item).__name__}(".encode())
            add(item.__code__ if isinstance(item, types.FunctionType) else None, depth + 1)
            for label, part in _parts(item):
                add(label, depth + 1)
                add(part, depth + 1)
            digest.update(b")")

    add(value, 0)
    return digest.hexdigest()[:LENGTH]


def stamp_of(value: Any, named: Named) -> str:
    """Of the plain values that it uses, so that an edit of its code alone leaves it as it is."""
    found, seen = set(), {}

    def add(item: Any, path: str, depth: int) -> None:
        is_code = inspect.isclass(item) or inspect.isfunction(item)
        if is_code and item.__name__ != path:  # a variable chooses it
            found.add(f"{path}={item.__name__}")
        if type(item) in _SCALARS:
            found.add(f"{path}={hashlib.sha256(item).digest() if type(item) is bytes else item!a}")
        elif not depth or (id(item) not in seen and not named(item) and _is_plain(item)):
            if not isinstance(item, tuple):
                seen[id(item)] = item
            for label, part in _parts(item) if depth < DEEPEST else ():
                add(part, label if is_code else f"{path}.{label}", depth + 1)

    add(value, "", 0)
    return hashlib.sha256(ascii(sorted(found)).encode()).hexdigest()[:LENGTH]


def _is_plain(item: Any) -> bool:
    """A logger or a generator of random numbers is not, and differs from one process to another."""
    if isinstance(item, type | tuple | enum.Enum) or dataclasses.is_dataclass(item):
        return True
    if type(item).__module__ in ("argparse", "types", *_OF_DATA):
        return not isinstance(item, types.ModuleType)
    fields = getattr(item, "__dict__", None)
    is_record = fields is not None and not isinstance(item, random.Random)
    return is_record and all(type(x).__module__ in _OF_DATA for x in vars(item).values())


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for each in code.co_consts:
        yield from _steps(each) if isinstance(each, types.CodeType) else ()


def _read_by(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """From outside. Of a program's options, say, only those count that it picks by name."""
    code, steps = function.__code__, list(_steps(function.__code__))
    names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    yield from zip(reversed(names), reversed(defaults), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    for step, second, third in zip(steps, steps[1:], steps[2:] + steps[:1], strict=False):
        outside = enclosed if step.opname.endswith("DEREF") else function.__globals__
        is_read = step.opname.endswith(("GLOBAL", "DEREF", "_NAME")) and "LOAD" in step.opname
        if not (is_read and step.argval in outside):
            continue
        value, key = outside[step.argval], second.argval
        fields = getattr(value, "__dict__", {}) if second.opname == "LOAD_ATTR" else {}
        is_indexed = third.opname == "BINARY_SUBSCR" or third.argrepr == "[]"
        if second.opname == "LOAD_CONST" and is_indexed and isinstance(value, dict):
            fields = value
        kinds = (int, float, str, dict) if isinstance(value, types.ModuleType) else object
        is_picked = type(key) is str and key in fields and isinstance(fields[key], kinds)
        is_picked = is_picked and not hasattr(type(fields[key]), "__get__")  # a method uses it all
        yield (f"{step.argval}.{key}", fields[key]) if is_picked else (step.argval, value)


def _parts(item: Any) -> Iterator[tuple[Any, Any]]:
    """Each with its name, or its place."""
    if isinstance(item, types.FunctionType):
        yield from _read_by(item)
    elif isinstance(item, type):
        yield from ((base.__name__, base) for base in item.__bases__)
        for name, each in vars(item).items():
            each = each.fget if isinstance(each, property) else each
            each = each.__func__ if isinstance(each, staticmethod | classmethod) else each
            yield from [(name, each)] * (callable(each) or not name.startswith("__"))
    elif isinstance(item, types.CodeType):
        yield from enumerate((item.co_code, item.co_names, item.co_consts))
    elif isinstance(item, types.ModuleType):
        yield 0, item.__name__
    elif isinstance(item, set | frozenset):
        yield from enumerate(sorted(item, key=repr))
    elif isinstance(item, dict):
        yield from enumerate(item.items())
    else:
        yield from enumerate(item if isinstance(item, list | tuple) else _as_pickled(item))


def _as_pickled(item: Any) -> list[Any]:
    try:
        reduced = item.__reduce_ex__(4)
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    except Exception:  # it runs the user's code, and fails for a lock or a socket
        return list(getattr(item, "__dict__", {}).items())
