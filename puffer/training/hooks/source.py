"""The hook that keeps the run's copy of a user's env up to date."""

import logging
from pathlib import Path

from puffer.envs.source_copy import (
    BUILD_INI,
    NEWEST,
    add_copy,
    copied_source,
    files_of,
    files_unlike,
)
from puffer.envs.vector.library import EnvLibrary
from puffer.store.files import Folder, writing
from puffer.store.state import State
from puffer.training.hooks.base import Hook
from puffer.training.trainer import Trainer

logger = logging.getLogger("puffer")


class KeepingSource(Hook):
    """A changed source is copied with the first checkpoint that it has had a part in."""

    def __init__(self, trainer: Trainer, folder: Folder | None) -> None:
        self._progress, self._env = trainer.progress, trainer.config.definition
        self._folder = folder
        self._number, self._due_at = 0, 0
        self._unsaved: dict[Path, bytes] = {}

    def is_due(self) -> bool:
        return False

    def restore(self, checkpoint: State) -> None:
        env, self._number = self._env, checkpoint["source"] if checkpoint else 0
        if not (self._folder and isinstance(env, EnvLibrary) and env.binary.own_files):
            return
        run = self._folder.path
        if env.source.path.is_relative_to(run.resolve() / NEWEST):
            return  # it is the copy
        files = files_of(env)
        if not (changed := files_unlike(files, run, self._number)):
            return
        self._unsaved = files
        if checkpoint and copied_source(run, self._number):
            self._due_at = self._progress.epoch + 1
            logger.warning(
                "%s has changed: any further training uses the new file, "
                "and the weights saved so far keep the old one",
                "[build]" if changed[0] == BUILD_INI else changed[0],
            )

    def state(self) -> State:
        if self._folder and self._unsaved and self._progress.epoch >= self._due_at:
            with writing(self._folder.path / NEWEST):
                self._number = add_copy(self._folder, self._unsaved)
            self._unsaved = {}
        return {"source": self._number}
