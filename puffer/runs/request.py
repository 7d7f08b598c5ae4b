"""From what the user asked for to a Config, a folder and any state to resume from."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from puffer._core.bindings import enter_phase
from puffer.config.entries import Entry
from puffer.config.envs import env_name
from puffer.config.ini import read_ini
from puffer.config.resolve import resolve
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.report.announce import announce
from puffer.runs.saved_settings import config_text, has_its_sources, saved_entries, using_copy
from puffer.runs.warm_start import starting_from
from puffer.store.checkpoints import newest_checkpoint
from puffer.store.files import Folder
from puffer.store.run_folder import RUNS, RunFolder
from puffer.store.state import State


class Earlier(NamedTuple):
    """A run to resume, in a form that rank 0 can send to the others."""

    path: str
    settings: str  # its config.ini
    state: State | None  # None if it was killed before its first checkpoint


@dataclass(frozen=True)
class Request:
    env: str | None = None
    config_file: Path | None = None
    overrides: Sequence[Entry] = ()
    run_dir: Path | None = None
    resume: str | None = None  # a folder, latest or auto

    def _folder_to_resume(self) -> RunFolder | None:
        given = RunFolder(self.run_dir) if self.run_dir else None
        if self.resume is None:
            _refuse_if_used(given)
            return None
        if self.resume == "auto":
            if not given:
                raise BadInput("--resume=auto continues what is in --run-dir: give that too")
            return RunFolder.find(given.path) if given.holds_run else None
        if given and self.resume == "latest":
            return RunFolder.find(given.path)
        env = env_name(self.env) if self.env else None
        folder = RunFolder.find(self.resume, env)
        if given and os.path.realpath(given.path) != os.path.realpath(folder.path):
            raise BadInput(f"a run resumes in its own folder: drop --run-dir={given.path}")
        return folder

    def claim_earlier_run(self, stack: ExitStack) -> tuple[Folder | None, Earlier | None]:
        if not (run := self._folder_to_resume()):
            return None, None
        folder = run.claim(stack)
        announce(f"restoring {run.path}")
        state = newest_checkpoint(run.path)
        if not state and run.policy.exists():
            raise BadInput(
                f"{run.path} has weights but no checkpoint: "
                "start a new run from them with --load-model-path"
            )
        # A start that failed leaves its settings behind, and they may be what was wrong.
        stale = not state and self.resume == "auto"
        if not state and not stale and not run.config.exists():
            raise BadInput(f"there is no run in {run.path}: it has no config.ini and no checkpoint")
        return folder, Earlier(str(run.path), "" if stale else config_text(run.path), state)

    def claim_new_folder(self, config: Config, stack: ExitStack) -> Folder:
        run = RunFolder(self.run_dir) if self.run_dir else RunFolder.new(config.definition.name)
        folder = run.claim(stack)
        _refuse_if_used(run)  # another process may have been quicker
        return folder

    def config(self, earlier: Earlier | None = None) -> Config:
        enter_phase("reading the settings and loading the env")
        home = RunFolder(Path(earlier.path) if earlier else self.run_dir or RUNS)
        saved = saved_entries(home.path, earlier.settings, earlier.state) if earlier else []
        if earlier and not has_its_sources(saved):
            saved = using_copy(saved, home.path, (earlier.state or {}).get("source", 0))
        config = resolve(
            self.env, self.config_file, self.overrides, saved=saved, spare_cache=home.cache
        )
        if not (reference := config.base.load_model_path) or (earlier and earlier.state):
            return config
        given = [*saved, *(read_ini(self.config_file) if self.config_file else ()), *self.overrides]
        return starting_from(reference, config, given)


def _refuse_if_used(folder: RunFolder | None) -> None:
    if folder and folder.holds_run:
        raise BadInput(
            f"{folder.path} already holds a run: add --resume=auto to continue it, "
            "or give another --run-dir"
        )
