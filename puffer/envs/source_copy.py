"""A run's own copies of a user's env, so that all its weights can be played as they were trained.

env/ holds the newest source. The earlier ones, numbered from 0, are in env.0/, env.1/ and so on.
"""

import dataclasses
import itertools
import os
from pathlib import Path

from puffer.compat.sources import BINDING
from puffer.config.build import format_build
from puffer.config.entries import Entry
from puffer.config.ini import read_ini
from puffer.envs.vector.library import EnvLibrary
from puffer.store.files import Folder
from puffer.store.run_folder import SOURCES

NEWEST = Path(SOURCES)
POINTER = Path("main.txt")  # names the env's own file among its headers; it is written last
BUILD_INI = Path("main.build.ini")  # its [build], with paths inside the copy


def _copy_in(run: Path, number: int) -> Path:
    return run / f"env.{number}" if (run / f"env.{number}").is_dir() else run / NEWEST


def copied_source(run: Path, number: int) -> Path | None:
    pointer = _copy_in(run, number) / POINTER
    if not pointer.is_file():
        return None
    return pointer.parent.resolve() / os.fsdecode(pointer.read_bytes())


def copied_build(run: Path, number: int) -> list[Entry]:
    path = _copy_in(run, number) / BUILD_INI
    return read_ini(path.resolve()) if path.is_file() else []


def files_of(env: EnvLibrary) -> dict[Path, bytes]:
    own, build, source = env.binary.own_files, env.binary.build, env.source.path
    used = [f for f in build.include if any(path.is_relative_to(f) for path in own)]
    data = [each for each in build.data if any(path.is_relative_to(each) for path in own)]
    # A binding.c is named after its folder, and a data folder may be named by a parameter.
    kept = [source.parent, *data] if source.name == BINDING else data
    root = Path(os.path.commonpath([*(path.parent for path in (*own, *kept)), *used]))
    files = {path.relative_to(root): content for path, content in own.items()}
    inside = dataclasses.replace(build, include=tuple(used), data=tuple(data))
    if lines := format_build(inside, lambda path: f"./{path.relative_to(root)}"):
        files[BUILD_INI] = "\n".join(lines).encode()
    return files | {POINTER: os.fsencode(source.relative_to(root))}


def files_unlike(files: dict[Path, bytes], run: Path, number: int) -> list[Path]:
    """Those that the copy lacks, or has otherwise."""
    copy = _copy_in(run, number)
    return [
        name
        for name, content in files.items()
        if not os.path.isfile(copy / name) or (copy / name).read_bytes() != content
    ]


def add_copy(run: Folder, files: dict[Path, bytes]) -> int:
    """Gives its number. Wherever this is cut short, earlier numbers still find their copies."""
    names = run.names()
    number = next(each for each in itertools.count() if f"env.{each}" not in names)
    if POINTER.name in run.names(NEWEST):
        run.rename(NEWEST, f"env.{number}")
        number += 1
    for name, content in files.items():
        run.write(NEWEST / name, content)
    return number
