"""Importing what a user names as module:attribute."""

import contextlib
import functools
import importlib
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from puffer.errors import BadInput

_registered: dict[str, object] = {}


def name_of(value: Any) -> str:
    """A name that `import_object` finds in this process, even for a class local to a function."""
    name = f"{value.__module__}:{value.__qualname__.replace('<locals>', 'locals')}"
    _registered[name] = value
    return name


def distinct_name_of(function: Any) -> str:
    """As `name_of`, for any callable, and never the name of another: lambdas share theirs."""
    named = getattr(function, "func", function)
    named = named if hasattr(named, "__qualname__") else type(named)
    inside = re.sub("<(.*?)>", r"\1_", named.__qualname__)
    first = name = f"{named.__module__}:{inside}"
    for number in itertools.count(2):
        if _registered.setdefault(name, function) is function:
            break
        name = f"{first}__{number}"
    return name


def look_in_working_directory() -> None:
    """A console script does not do that by itself."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def can_import(name: str) -> bool:
    """False for a lambda, a local function, or what another program defined at its top."""
    module, _, attribute = re.sub(r"__\d+$", "", name).partition(":")
    is_others = module == "__main__" and not hasattr(sys.modules[module], attribute.split(".")[0])
    return name in _registered or not (
        is_others or {"lambda_", "locals_"} & {*attribute.split(".")}
    )


def import_object(name: str, setting: str) -> Any:
    if name in _registered:
        return _registered[name]
    module, _, attribute = re.sub(r"__\d+$", "", name).partition(":")
    with _importing(name, setting):
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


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
