"""A run's own copy of a user's env, so that it can be played after the original has changed."""

import os
from pathlib import Path

from puffer.config.entries import Entry
from puffer.config.envs import EnvDefinition
from puffer.system.storage import write_atomically, writing
from puffer.vector.library import EnvLibrary

POINTER = "main.txt"  # names the env's own file among its headers


def keep_copy(definition: EnvDefinition, folder: Path) -> None:
    if not isinstance(definition, EnvLibrary) or not (files := definition.own_files()):
        return
    main = definition.source.path
    if main.is_relative_to(folder.resolve()):
        return
    root = Path(os.path.commonpath([path.parent for path in files]))
    for path in files:
        copy = folder / path.relative_to(root)
        with writing(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, path.read_bytes())
    write_atomically(folder / POINTER, os.fsencode(main.relative_to(root)))


def using_copy(saved: list[Entry], folder: Path, unless_original: bool = False) -> list[Entry]:
    """A run's saved settings, with its copy as the env if it has one."""
    if not (folder / POINTER).is_file():
        return saved
    copy = str(folder.resolve() / os.fsdecode((folder / POINTER).read_bytes()))
    return [
        entry.renamed(entry.key, copy)
        if entry.key == "base.env" and not (unless_original and Path(entry.value).exists())
        else entry
        for entry in saved
    ]
