"""Importing what a user names as module:attribute, and naming what a user gives as itself.

What no import finds, such as a lambda, has a name that ends in a digest and a stamp. So has what
a program defines at its top, since another program's `__main__` is another module.
"""

import ast
import contextlib
import functools
import importlib
import inspect
import json
import os
import re
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from puffer.errors import BadInput
from puffer.system.digests import LENGTH, digest_of, stamp_of

_DIGEST = rf"__[0-9a-f]{{{LENGTH}}}([0-9a-f]{{{LENGTH}}})\b"  # its group is the stamp
CHANGED = "{} or a value that it uses has changed"
_HOME = "# Its modules were in "

_named = weakref.WeakValueDictionary[str, Any]()  # for as long as the user keeps each
_left: dict[str, str] = {}  # each one's stamp as the last call that used it ended
_calls: dict[object, set[str]] = {}  # the names that each call under way has used
_homes: list[
    str
] = []  # of the runs that were opened. They give advice, and are never imported from


@contextlib.contextmanager
def own_changes_allowed() -> Iterator[None]:
    """What changes during a call, such as a log that an env appends to, makes no other env."""
    used = _calls[call := object()] = set()
    try:
        yield
    finally:
        del _calls[call]
        _left.update({x: stamp_of(_named[x], _imported_as) for x in used if x in _named})


def _use(name: str, value: Any) -> bool:
    """Gives whether the name still stands for it."""
    calls = list(_calls.values())
    is_in_use = any(name in used for used in calls)
    if not (is_in_use or stamp_of(value, _imported_as) in (name[-LENGTH:], _left.get(name))):
        return False
    for used in calls:
        used.add(name)
    return True


def name_of(value: Any) -> str:
    """For a function, a class or any other callable. The caller keeps it while it needs it."""
    if name := _imported_as(value):
        return name
    for name, each in list(_named.items()):
        if each is value and _use(name, value):
            return name
    home = _home_of(value)
    inner = getattr(value, "func", value)
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    local = f"{inner.__module__}:locals_.{inner.__name__.strip('<>')}"
    digest = digest_of(value, _imported_as if home else _home_of)
    name = f"{home or local}__{digest}{stamp_of(value, _imported_as)}"
    try:
        _named[name] = value
    except TypeError:
        raise BadInput(f"{inner.__name__} has __slots__: give a function that calls it") from None
    _use(name, value)
    return name


def lend(name: str, value: Any) -> None:
    """Until the caller drops it, `import_call` gives it in place of what the name spells out."""
    _named[name] = value


def _home_of(value: Any) -> str | None:
    """The name by which its module has this very thing."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return None
    name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    return name if loaded(name) == value else None


def _imported_as(value: Any) -> str | None:
    name = _home_of(value)
    return None if name and name.startswith("__main__:") else name


def loaded(name: str) -> Any:
    """Imports nothing, and gives None for what is not there."""
    module, _, path = name.partition(":")
    return functools.reduce(
        lambda owner, key: getattr(owner, key, None), path.split("."), sys.modules.get(module)
    )


def without_digests(text: str) -> str:
    return re.sub(_DIGEST, "", text)


def apart_from_edits(text: str) -> str:
    """What a program defines at its top goes by its name and its stamp."""
    return re.sub(rf"(__main__:(?!locals_\.)[\w.]+){_DIGEST}", r"\1\2", text)


def look_in_working_directory() -> None:
    """A console script does not do that by itself."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def with_home(settings: str) -> str:
    """A run's config.ini, with a comment if it names a module in the working directory."""
    words = {word for each in re.findall(r"[\w.:]*:[\w.:]*", settings) for word in each.split(":")}
    if not any(_holds(os.curdir, word) for word in words):
        return settings
    return f"{settings}\n{_HOME}{json.dumps(str(Path.cwd()))}\n"


def note_home(settings: str) -> None:
    for quoted in re.findall(rf'^{_HOME}(".*")$', settings, re.MULTILINE):
        with contextlib.suppress(ValueError):
            _homes.append(json.loads(quoted))


def _holds(folder: str, name: str) -> bool:
    """The module that a name starts with."""
    first = re.split("[.:]", name)[0]
    return bool(first) and any(os.path.exists(f"{folder}/{first}{end}") for end in ("", ".py"))


def check_found(name: str, advice: str) -> None:
    """What was made inside a program is found only if this one has it as it was."""
    bare, is_changed = without_digests(name), False
    if (known := _named.get(name)) is not None:
        is_changed = not _use(name, known)
    elif name.startswith("__main__:") and (found := loaded(bare)) is not None:
        is_changed = bare != name and name_of(found) != name
    elif re.search(r"^__main__:|[:.](locals|lambda)_", name):
        lost = "was made inside the program that trained, and cannot be imported"
        raise BadInput(f"{name} {lost}: {advice}")
    if is_changed:
        raise BadInput(f"{CHANGED.format(bare)} since training: put it back, or {advice}")


def import_object(name: str, setting: str) -> Any:
    check_found(name, f"give it again as {setting}")
    if (known := _named.get(name)) is not None:
        return known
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


def split_calls(text: str) -> list[str]:
    """Each module:name in a list, with any literal arguments. Empty unless it is all such."""
    with contextlib.suppress(SyntaxError, ValueError, AttributeError, RecursionError, MemoryError):
        # Between braces, such a list reads as a dict from modules to names or calls.
        pairs: Any = ast.parse("{" + text.replace("\xa0", " ") + "}", mode="eval").body
        each = zip(pairs.keys, pairs.values, strict=True)
        calls = [f"{ast.unparse(module)}:{ast.unparse(rest)}" for module, rest in each]
        if all((x := read_call(call)) and re.fullmatch(r"[\w.]+:[\w.]+", x[0]) for call in calls):
            return calls
    return []


def import_module(name: str, setting: str) -> ModuleType:
    with _importing(name, setting):
        return importlib.import_module(name)


@contextlib.contextmanager
def _importing(name: str, setting: str) -> Iterator[None]:
    look_in_working_directory()
    try:
        yield
    except Exception as error:
        advice = ""
        if isinstance(error, ModuleNotFoundError) and error.name == re.split("[.:]", name)[0]:
            home = next((x for x in reversed(_homes) if _holds(x, name)), None)
            folder = f"{home}, where the run was trained" if home else "the folder that has it"
            advice = f". It is neither in {Path.cwd()} nor on Python's path: work in {folder}, "
            advice += "or add that to PYTHONPATH"
        raise BadInput(f"{setting}: cannot import {name}: {error!r}{advice}") from error
