"""Importing what a user names as module:attribute, and naming what a user gives as itself.

What no import finds, such as a lambda, has a name that ends in a digest. So has what a program
defines at its top, since another program's `__main__` is another module.
"""

import ast
import contextlib
import functools
import importlib
import inspect
import re
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from puffer.errors import BadInput
from puffer.system.digests import LENGTH, digest_of, stamp_of

_DIGEST = rf"__[0-9a-f]{{{LENGTH}}}\b"

_named = weakref.WeakValueDictionary[str, Any]()  # for as long as the user keeps each


def name_of(value: Any) -> str:
    """For a function, a class or any other callable. The caller keeps it while it needs it."""
    home = _home_of(value)
    if home and not home.startswith("__main__:"):
        return home
    for name, each in list(_named.items()):
        if each is value and name.endswith(stamp_of(value)):
            return name

    def by_name(other: Any) -> str | None:
        name = _home_of(other)
        return None if home and name and name.startswith("__main__:") else name

    inner = getattr(value, "func", value)
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    local = f"{inner.__module__}:locals_.{inner.__name__.strip('<>')}"
    name = f"{home or local}__{digest_of(value, by_name)}"
    try:
        _named[name] = value
    except TypeError:
        raise BadInput(f"{inner.__name__} has __slots__: give a function that calls it") from None
    return name


def lend(name: str, value: Any) -> None:
    """Until the caller drops it, `import_call` gives it in place of what the name spells out."""
    _named[name] = value


def _home_of(value: Any) -> str | None:
    """The name by which its module has this very thing."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return None
    name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    return name if _loaded(name) == value else None


def _loaded(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(
        lambda owner, key: getattr(owner, key, None), path.split("."), sys.modules.get(module)
    )


def apart_from_edits(text: str) -> str:
    """Drops the digests of what a program defines at its top, which its name is enough to tell."""
    return re.sub(rf"(__main__:(?!locals_\.)[\w.]+){_DIGEST}", r"\1", text)


def look_in_working_directory() -> None:
    """A console script does not do that by itself."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def is_lost(name: str) -> bool:
    """It was made inside a program, and this one does not have it as it was."""
    if (known := _named.get(name)) is not None:
        return not name.endswith(stamp_of(known))
    if not name.startswith("__main__:"):
        return bool(re.search(r"[:.](locals|lambda)_", name))
    found = _loaded(re.sub(_DIGEST, "", name))
    return found is None or bool(re.search(_DIGEST, name) and name_of(found) != name)


def import_object(name: str, setting: str) -> Any:
    if (known := _named.get(name)) is not None:
        return known
    if is_lost(name):
        raise BadInput(
            f"{name} was made inside the program that trained, and cannot be imported: "
            f"give it again as {setting}"
        )
    module, _, attribute = name.partition(":")
    with _importing(name, setting):
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


def import_call(text: str, setting: str) -> tuple[Any, list[Any], dict[str, Any]]:
    """Takes module:function, with any literal arguments in brackets. Gives it and them."""
    if (lent := _named.get(text)) is not None:
        return lent, [], {}
    if not (call := read_call(text)):
        raise BadInput(f"{setting} must read like module:make(4), not {text[:200]!r}")
    return import_object(call[0], setting), *call[1:]


def read_call(text: str) -> tuple[str, list[Any], dict[str, Any]] | None:
    """Nothing in it is run or imported."""
    name, bracket, rest = text.partition("(")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        return name, [ast.literal_eval(each) for each in call.args], keywords
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
        return None


def import_module(name: str, setting: str) -> ModuleType:
    with _importing(name, setting):
        return importlib.import_module(name)


@contextlib.contextmanager
def _importing(name: str, setting: str) -> Iterator[None]:
    look_in_working_directory()
    try:
        yield
    except Exception as error:
        raise BadInput(f"{setting}: cannot import {name}: {error!r}") from error
