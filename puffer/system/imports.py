"""Importing what a user names as module:attribute."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from puffer.errors import BadInput

_registered: dict[str, object] = {}


def name_of(value: Any) -> str:
    """A name that `import_object` finds in this process, even for a class local to a function."""
    name = f"{value.__module__}:{value.__qualname__.replace('<locals>', 'locals')}"
    _registered[name] = value
    return name


def import_object(name: str, setting: str) -> Any:
    """Looks in the working directory too, which a console script does not do by itself."""
    if name in _registered:
        return _registered[name]
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise BadInput(f"{setting}: cannot import {name}: {error!r}") from error
