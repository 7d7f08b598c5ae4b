"""Reading and writing [build]."""

import json
import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from puffer.config.entries import Entry
from puffer.config.parameters import Parameter
from puffer.config.recipe import KEYS, Recipe
from puffer.errors import BadInput, suggestion
from puffer.store.files import user_path

_HELP = {
    "sources": "more C and C++ files",
    "include": "folders of headers",
    "libraries": "files, or names as after -l",
    "flags": "for the compiler",
    "data": "files and folders that the env reads",
}
PARAMETERS = {f"build.{key}": Parameter(list, None, _HELP[key], unset="none") for key in KEYS}


def is_recipe(entry: Entry) -> bool:
    return entry.key.startswith("build.")


def read_recipe(entries: Iterable[Entry]) -> Recipe:
    """A later entry replaces an earlier one of its key."""
    given = {entry.key: entry for entry in entries if is_recipe(entry)}
    if key := next((key for key in given if key not in PARAMETERS), None):
        raise given[key].error(f"unknown key {key[:200]}{suggestion(key, PARAMETERS)}")
    flags, by_letter = _split_flags(given.get("build.flags"))

    def paths(key: str, exists: Callable[[Path], bool], kind: str) -> list[Path]:
        entry = given.get(f"build.{key}")
        found = [_path(entry, item) for item in _items(entry)] if entry else []
        if entry and (missing := [each for each in found if not exists(each)]):
            raise entry.error(f"build.{key}: there is no {kind} {missing[0]}")
        return [each.resolve() for each in found]

    libraries: list[Path | str] = []
    if entry := given.get("build.libraries"):
        libraries += [_library(entry, item, by_letter["L"]) for item in _items(entry)]
    libraries += [_library(given["build.flags"], name, by_letter["L"]) for name in by_letter["l"]]
    return Recipe(
        sources=tuple(paths("sources", os.path.isfile, "file")),
        include=(*paths("include", os.path.isdir, "folder"), *map(Path, by_letter["I"])),
        libraries=tuple(libraries),
        flags=tuple(flags),
        data=tuple(paths("data", os.path.exists, "file")),
    )


def _is_already_split(entry: Entry) -> bool:
    return not isinstance(entry.value, str) or entry.value.startswith('["')


def _path(entry: Entry, item: str) -> Path:
    return ((entry.file.parent if entry.file else Path()) / user_path(item)).absolute()


def _items(entry: Entry) -> list[str]:
    """Commas part them, and so do spaces that are no part of a file's name."""
    texts: list[str] = entry.parse(PARAMETERS[entry.key]) or []
    if _is_already_split(entry):
        return texts
    parts = [part.strip().strip("'\"") for text in texts for part in text.strip("[]").split(",")]
    split = ([p] if p and os.path.exists(_path(entry, p)) else p.split() for p in parts)
    return [item for items in split for item in items]


def _split_flags(entry: Entry | None) -> tuple[list[str], dict[str, list[str]]]:
    """Sets -I, -L and -l apart, so that what they name is hashed and copied like the rest."""
    flags: list[str] = []
    by_letter: dict[str, list[str]] = {letter: [] for letter in "ILl"}
    if not entry:
        return flags, by_letter
    words = entry.parse(PARAMETERS[entry.key]) or []
    try:
        if not _is_already_split(entry):
            words = [word.rstrip(",") for word in shlex.split(" ".join(words).replace("\xa0", " "))]
        list(map(os.fsencode, words))  # this locale must be able to spell them
    except ValueError as error:
        raise entry.error(f"build.flags: {str(error).lower()}") from None
    remaining = filter(None, words)
    for word in remaining:
        if word[:2] not in ("-I", "-L", "-l"):
            flags.append(word)
            continue
        value = word[2:] or next(remaining, "")
        by_letter[word[1]].append(value if word[1] == "l" else str(_path(entry, value).resolve()))
    return flags, by_letter


def _library(entry: Entry, item: str, folders: list[str]) -> Path | str:
    name = item.removeprefix("-l")
    homes = [*map(Path, folders), _path(entry, "."), _path(entry, "lib")]
    places = [home / f"lib{name}.{kind}" for home in homes for kind in ("so", "dylib", "a")]
    if found := next(filter(os.path.isfile, [_path(entry, item), *places]), None):
        return found.parent.resolve() / found.name
    if "/" in name or name.endswith((".a", ".so", ".dylib")):
        raise BadInput(f"{entry.origin}: {entry.key}: there is no file {_path(entry, item)}")
    return name


def format_recipe(recipe: Recipe, spell: Callable[[Path], str] = str) -> list[str]:
    """No lines for an empty one."""
    lists = {
        key: [spell(item) if isinstance(item, Path) else item for item in getattr(recipe, key)]
        for key in KEYS
    }
    lines = [f"{key} = {json.dumps(json.dumps(items))}" for key, items in lists.items() if items]
    return ["[build]", *lines, ""] if lines else []
