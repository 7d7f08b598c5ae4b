"""A run's own copies of a user's env, so that all its weights can be played as they were trained.

env/ holds the newest source. The earlier ones, numbered from 0, are in env.0/, env.1/ and so on.
"""

import dataclasses
import itertools
import logging
import os
from pathlib import Path

from puffer.building.pufferlib import BINDING
from puffer.config.entries import Entry
from puffer.config.ini import read_ini
from puffer.config.recipes import format_recipe
from puffer.runs.hooks import Hook
from puffer.system.state import State
from puffer.system.storage import Folder, writing
from puffer.training.trainer import Trainer
from puffer.vector.library import EnvLibrary

NEWEST = Path("env")
POINTER = Path("main.txt")  # names the env's own file among its headers; it is written last
RECIPE = Path("main.build.ini")  # its [build], with paths inside the copy

logger = logging.getLogger("puffer")


def _copy_in(run: Path, number: int) -> Path:
    return run / f"env.{number}" if (run / f"env.{number}").is_dir() else run / NEWEST


def copied_source(run: Path, number: int) -> Path | None:
    pointer = _copy_in(run, number) / POINTER
    return (
        pointer.parent.resolve() / os.fsdecode(pointer.read_bytes()) if pointer.is_file() else None
    )


def copied_recipe(run: Path, number: int) -> list[Entry]:
    path = _copy_in(run, number) / RECIPE
    return read_ini(path.resolve()) if path.is_file() else []


def _files_of(env: EnvLibrary) -> dict[Path, bytes]:
    own, recipe, source = env.binary.own_files, env.binary.recipe, env.source.path
    used = [f for f in recipe.include if any(path.is_relative_to(f) for path in own)]
    data = [each for each in recipe.data if any(path.is_relative_to(each) for path in own)]
    # A binding.c is named after its folder, and a data folder may be named by a parameter.
    kept = [source.parent] * (source.name == BINDING) + data
    root = Path(os.path.commonpath([*(path.parent for path in (*own, *kept)), *used]))
    files = {path.relative_to(root): content for path, content in own.items()}
    inside = dataclasses.replace(recipe, include=tuple(used), data=tuple(data))
    if lines := format_recipe(inside, lambda path: f"./{path.relative_to(root)}"):
        files[RECIPE] = "\n".join(lines).encode()
    return files | {POINTER: os.fsencode(source.relative_to(root))}


class KeepingSource(Hook):
    """A changed source is copied with the first checkpoint that it has had a part in."""

    def __init__(self, trainer: Trainer, folder: Folder | None) -> None:
        self._progress, self._folder, self._env = (
            trainer.progress,
            folder,
            trainer.config.definition,
        )
        self._number, self._due_at = 0, 0
        self._unsaved: dict[Path, bytes] = {}

    def is_due(self) -> bool:
        return False

    def restore(self, checkpoint: State) -> None:
        env, self._number = self._env, checkpoint.get("source", 0)
        if not (self._folder and isinstance(env, EnvLibrary) and env.binary.own_files):
            return
        if env.source.path.is_relative_to(self._folder.path.resolve() / NEWEST):
            return  # it is the copy
        files, copy = _files_of(env), _copy_in(self._folder.path, self._number)
        changed = [
            name
            for name, content in files.items()
            if not os.path.isfile(copy / name) or (copy / name).read_bytes() != content
        ]
        if not changed:
            return
        self._unsaved = files
        if checkpoint and (copy / POINTER).is_file():
            self._due_at = self._progress.epoch + 1
            logger.warning(
                "%s has changed: any further training uses the new file, "
                "and the weights saved so far keep the old one",
                "[build]" if changed[0] == RECIPE else changed[0],
            )

    def state(self) -> State:
        if self._folder and self._unsaved and self._progress.epoch >= self._due_at:
            with writing(self._folder.path / NEWEST):
                self._number = _add_copy(self._folder, self._unsaved)
            self._unsaved = {}
        return {"source": self._number}


def _add_copy(run: Folder, files: dict[Path, bytes]) -> int:
    """Gives its number. Wherever this is cut short, earlier numbers still find their copies."""
    names = run.names()
    number = next(each for each in itertools.count() if f"env.{each}" not in names)
    if POINTER.name in run.names(NEWEST):
        run.rename(NEWEST, f"env.{number}")
        number += 1
    for name, content in files.items():
        run.write(NEWEST / name, content)
    return number
