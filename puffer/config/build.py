"""[build]: all that an env needs besides its own source."""

import json
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from puffer.config.entries import Entry
from puffer.config.parameters import Parameter
from puffer.errors import BadInput, explained, suggestion
from puffer.store.files import user_path

MAX_BYTES = 1 << 30  # of the data, which a run holds in memory until it has copied it
MAX_FILES = 100_000
_HELP = {
    "sources": "more C and C++ files",
    "include": "folders of headers",
    "libraries": "files, or names as after -l",
    "flags": "for the compiler",
    "data": "files and folders that the env reads",
}
PARAMETERS = {f"build.{key}": Parameter(list, None, x, unset="none") for key, x in _HELP.items()}


@dataclass(frozen=True)
class Build:
    """Every path is absolute."""

    sources: tuple[Path, ...] = ()
    include: tuple[Path, ...] = ()
    libraries: tuple[Path | str, ...] = ()  # a file, or the name of one of the system's
    flags: tuple[str, ...] = ()
    data: tuple[Path, ...] = ()  # files and folders

    def __add__(self, other: "Build") -> "Build":
        return Build(*(getattr(self, key) + getattr(other, key) for key in _HELP))

    def library_files(self) -> list[Path]:
        """A shared library is loaded by its versioned name, which lies beside it."""
        named = [each for each in self.libraries if isinstance(each, Path)]
        shared = [each for each in named if ".so" in each.suffixes]
        kin = (
            other
            for each in shared
            for other in sorted(each.parent.iterdir())
            if other.name.startswith(each.name) and other.resolve() == each.resolve()
        )
        return list(dict.fromkeys([*named, *kin]))

    def read_data(self) -> dict[Path, bytes]:
        files, size = [], 0
        try:
            for named in self.data:
                for path in filter(Path.is_file, named.rglob("*") if named.is_dir() else [named]):
                    files.append(path)
                    size += path.stat().st_size
                    if size > MAX_BYTES or len(files) > MAX_FILES:
                        limits = f"{MAX_BYTES >> 30} GiB and {MAX_FILES:,} files"
                        raise BadInput(f"build.data may hold {limits}, and {named} goes past that")
            return {path: path.read_bytes() for path in sorted(files)}
        except OSError as error:
            raise explained(error, f"cannot read {error.filename}") from None

    def data_named(self, text: str, folder: Path) -> Path | None:
        """Text names data by its path from `folder`, or by its bare name."""
        path = Path(os.path.normpath(folder / text))
        if text and any(map(path.is_relative_to, self.data)):
            return path
        return next((each for each in self.data if each.name == text), None)


def is_of_build(entry: Entry) -> bool:
    return entry.key.startswith("build.")


def read_build(entries: Iterable[Entry]) -> Build:
    """A later entry replaces an earlier one of its key."""
    given = {entry.key: entry for entry in entries if is_of_build(entry)}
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
    return Build(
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


def format_build(build: Build, spell: Callable[[Path], str] = str) -> list[str]:
    """No lines for an empty one."""
    lists = {
        key: [spell(item) if isinstance(item, Path) else item for item in getattr(build, key)]
        for key in _HELP
    }
    lines = [f"{key} = {json.dumps(json.dumps(items))}" for key, items in lists.items() if items]
    return ["[build]", *lines, ""] if lines else []
