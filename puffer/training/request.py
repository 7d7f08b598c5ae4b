"""From what the user asked for to a Config, a folder and any state to resume from."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from puffer._core.bindings import enter_phase
from puffer.config.entries import Entry
from puffer.config.ini import read_ini
from puffer.config.resuming import saved_entries
from puffer.config.schema import Config
from puffer.envs.opening import env_name
from puffer.errors import BadInput
from puffer.policy.files import described
from puffer.report.log import announce
from puffer.settings import following_moves, has_its_sources, resolve, using_copy
from puffer.store.checkpoints import SavedRun, read_run
from puffer.store.files import Folder
from puffer.store.run_folder import CONFIG, RUNS, RunFolder
from puffer.training.warm_start import WarmStart, with_first_start


@dataclass(frozen=True)
class Request:
    env: str | None = None
    config_file: Path | None = None
    overrides: Sequence[Entry] = ()
    run_dir: Path | None = None
    resume: str | None = None  # a folder, latest or auto
    startup: float = 0.0  # seconds that the command has taken already

    def _folder_to_resume(self) -> RunFolder | None:
        given = RunFolder(self.run_dir) if self.run_dir else None
        if self.resume == "auto" and not given:
            raise BadInput("--resume=auto continues what is in --run-dir: give that too")
        # A start that failed leaves its settings behind, and they may be what was wrong.
        if self.resume is None or (self.resume == "auto" and given and not given.has_begun):
            if given:
                given.check_free()
            return None
        if given and self.resume in ("auto", "latest"):
            return RunFolder.find(given.path)
        folder = RunFolder.find(self.resume, env_name(self.env) if self.env else None)
        if given and os.path.realpath(given.path) != os.path.realpath(folder.path):
            raise BadInput(f"a run resumes in its own folder: drop --run-dir={given.path}")
        return folder

    def claim_earlier_run(self, stack: ExitStack) -> tuple[Folder | None, SavedRun | None]:
        if not (run := self._folder_to_resume()):
            return None, None
        if not run.has_begun and not run.config.exists():
            raise BadInput(f"there is no run in {run.path}: it has no config.ini and no checkpoint")
        if run.has_begun and not run.has_checkpoints:
            raise BadInput(
                f"{run.path} has weights but no checkpoint: "
                "start a new run from them with --load-model-path"
            )
        folder = run.claim(stack) if run.has_begun else run.claim_for_start(stack, (CONFIG,))
        announce(f"restoring {run.path}")
        return folder, read_run(run)

    def claim_new_folder(self, config: Config, stack: ExitStack) -> Folder:
        run = RunFolder(self.run_dir) if self.run_dir else RunFolder.new(config.definition.name)
        return run.claim_for_start(stack)

    def config(self, earlier: SavedRun | None = None) -> Config:
        enter_phase("reading the settings and loading the env")
        home = RunFolder(Path(earlier.path) if earlier else self.run_dir or RUNS)
        saved, state = (saved_entries(earlier), earlier.state) if earlier else ([], None)
        if state:
            saved = (
                saved if has_its_sources(saved) else using_copy(saved, home.path, state["source"])
            )
            saved = following_moves(saved, home, state)
        given = [*saved, *(read_ini(self.config_file) if self.config_file else ()), *self.overrides]
        warm = WarmStart(given)
        config = resolve(
            self.env,
            self.config_file,
            self.overrides,
            saved=saved,
            spare_cache=home.cache,
            inherit=None if state else warm.env_settings,
        )
        if state and "policy" in state:
            config = replace(config, env_defaults=described(state["policy"])[1][0].defaults)
        return with_first_start(config, saved) if state else warm.applied_to(config)
