"""A run's own copies of a user's env, so that all its weights can be played as they were trained.

env/ holds the newest source. The earlier ones, numbered from 0, are in env.0/, env.1/ and so on.
"""

import itertools
import logging
import os
from pathlib import Path

from puffer.runs.hooks import Hook
from puffer.system.state import State
from puffer.system.storage import Folder, writing
from puffer.training.trainer import Trainer
from puffer.vector.library import EnvLibrary

NEWEST = Path("env")
POINTER = Path("main.txt")  # names the env's own file among its headers; it is written last

logger = logging.getLogger("puffer")


def _copy_in(run: Path, number: int) -> Path:
    return run / f"env.{number}" if (run / f"env.{number}").is_dir() else run / NEWEST


def copied_source(run: Path, number: int) -> Path | None:
    pointer = _copy_in(run, number) / POINTER
    return (
        pointer.parent.resolve() / os.fsdecode(pointer.read_bytes()) if pointer.is_file() else None
    )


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
        if not (self._folder and isinstance(env, EnvLibrary) and env.own_files):
            return
        if env.source.path.is_relative_to(self._folder.path.resolve() / NEWEST):
            return  # it is the copy
        root = Path(os.path.commonpath([path.parent for path in env.own_files]))
        files = {path.relative_to(root): content for path, content in env.own_files.items()}
        files[POINTER] = os.fsencode(env.source.path.relative_to(root))
        copy = _copy_in(self._folder.path, self._number)
        if all(os.path.isfile(copy / n) and (copy / n).read_bytes() == files[n] for n in files):
            return
        self._unsaved = files
        if checkpoint and (copy / POINTER).is_file():
            self._due_at = self._progress.epoch + 1
            logger.warning(
                "%s has changed: any further training uses the new source, "
                "and the weights saved so far keep the old one",
                env.source.path,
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
