"""Telling apart functions and classes whose names do not: by their code and by what it uses."""

import contextlib
import dis
import hashlib
import inspect
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

LENGTH = 12
DEEPEST = 16

Named = Callable[[Any], str | None]  # gives the name of what needs no closer look


def digest_of(value: Any, named: Named) -> str:
    """The same in every process of one version of Python, wherever in its file the code lies."""
    digest, seen = hashlib.sha256(), {}

    def add(item: Any, words: Collection[Any], depth: int) -> None:
        if isinstance(item, bytes):
            digest.update(item)
        elif item is None or type(item) in (bool, int, float, complex, str):
            digest.update(f"{item!a},".encode())
        elif name := depth and named(item):
            digest.update(ascii(name).encode())
        elif depth < DEEPEST and id(item) not in seen:
            if not isinstance(item, tuple):  # whether equal ones are shared is up to the compiler
                seen[id(item)] = item  # which keeps its id from being reused
            if isinstance(item, types.FunctionType):
                words = set(_words(item.__code__))
            digest.update(f"{type(item).__name__}(".encode())
            for part in _parts(item, words):
                add(part, words if isinstance(item, types.FunctionType) else (), depth + 1)
            digest.update(b")")

    add(value, (), 0)
    return (digest.hexdigest() + stamp_of(value))[-LENGTH:]


def stamp_of(value: Any) -> str:
    """A digest's end, of the numbers and texts that a function reads from outside, such as a
    loop's variable. Only this must hold while it lives, since it may keep notes in a list."""
    read = {}
    with contextlib.suppress(TypeError, ValueError):  # it is no function, or a cell is empty
        outside, steps = inspect.getclosurevars(value), dis.get_instructions(value)
        own = {step.argval for step in steps if step.opname.startswith("STORE_")}
        each = (*outside.nonlocals.items(), *outside.globals.items())
        read = {k: v for k, v in each if k not in own and isinstance(v, int | float | str)}
    return hashlib.sha256(ascii(sorted(read.items())).encode()).hexdigest()[:4]


def _words(code: types.CodeType) -> Iterator[str]:
    """The globals, attributes and keys that it may look up."""
    yield from code.co_names
    for each in code.co_consts:
        yield from (
            _words(each) if isinstance(each, types.CodeType) else [each] * (type(each) is str)
        )


def _parts(item: Any, words: Collection[Any]) -> Iterator[Any]:
    """Of a program's options, say, only those among the `words` count, if any are."""
    if isinstance(item, types.FunctionType):
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__)
        for cell in item.__closure__ or ():
            yield None if cell == types.CellType() else cell.cell_contents
        yield from (item.__globals__[word] for word in sorted(words) if word in item.__globals__)
    elif isinstance(item, types.CodeType):
        yield from (item.co_code, item.co_names, item.co_consts)
    elif isinstance(item, types.ModuleType):
        yield item.__name__
    elif isinstance(item, type):
        yield from item.__bases__
        yield from (x for x in vars(item).items() if callable(x[1]) or not x[0].startswith("__"))
    elif isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(item, key=repr)
    else:
        fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
        used = [pair for pair in fields.items() if pair[0] in words]
        yield from used or (item.items() if isinstance(item, dict) else _as_pickled(item))


def _as_pickled(item: Any) -> list[Any]:
    try:
        recipe = item.__reduce_ex__(4)
        return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
    except Exception:  # it runs the user's code, and fails for a lock or a socket
        return list(getattr(item, "__dict__", {}).items())
