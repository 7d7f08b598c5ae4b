"""A run's folder: the names in it, finding one, and claiming one for this process."""

import contextlib
import itertools
import json
import logging
import os
import time
from pathlib import Path
from typing import Any

from puffer.errors import BadInput, explained
from puffer.store.files import Folder, user_path
from puffer.store.lock import LOCK
from puffer.system.text import MAX_INI_BYTES, read_utf8

RUNS = Path("runs")
CONFIG, SUMMARY, POLICY = "config.ini", "summary.json", "policy.safetensors"
METRICS, TRACE, BEST = "metrics.jsonl", "episodes.jsonl", "best.safetensors"
CHECKPOINTS, SOURCES, REPLAY = "checkpoints", "env", "replay"
STARTING = ".starting"  # until the first checkpoint, it alone shows that the files are a run's

_SIGNS_OF_A_RUN = (CONFIG, METRICS, SUMMARY, POLICY, CHECKPOINTS)
_WRITTEN = (
    *_SIGNS_OF_A_RUN,
    TRACE,
    BEST,
    SOURCES,
    "env.[0-9]*",
    "tasks/*.[0-9]*.jsonl",
    f"{REPLAY}/[0-9]*-[0-9]*.safetensors",
)

logger = logging.getLogger("puffer")


class RunFolder:
    """For reading. A run is written only through the Folder that a claim gives."""

    def __init__(self, path: Path, is_new: bool = False) -> None:
        self.path, self._is_new = path, is_new or not os.path.lexists(path)
        self.config, self.metrics, self.policy = path / CONFIG, path / METRICS, path / POLICY
        self.cache = path / ".cache"  # for compiled envs, where the user's is not writable

    @classmethod
    def new(cls, env: str) -> "RunFolder":
        """Makes runs/ENV/TIMESTAMP, which no other process has."""
        stem = RUNS / env / time.strftime("%Y%m%d-%H%M%S")
        for attempt in itertools.count(1):
            path = Path(f"{stem}-{attempt}") if attempt > 1 else stem
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not os.path.lexists(path):
                    advice = "give a writable folder with --run-dir"
                    raise explained(error, f"cannot make {path}", advice) from None
        return cls(path, is_new=True)

    @classmethod
    def find(cls, run: str | os.PathLike[str], env: str | None = None) -> "RunFolder":
        """Takes a folder, or `latest`: the newest under runs/, of `env` if that is given."""
        if run != "latest":
            folder = cls(user_path(run))
            if not folder.holds_run:
                folder.refuse_several()
                raise BadInput(f"there is no run in {run}: it has no config.ini")
            return folder
        patterns = [f"{env}/*", f"{env}/*/seed-*"] if env else ["*", "*/*", "*/*/seed-*"]
        found = [path for each in patterns for path in RUNS.glob(f"{each}/{POLICY}")]
        if not found:
            raise BadInput(
                f"there is no run in {RUNS / (env or '')}: train one, or give its folder"
            )
        return cls(max(found, key=lambda path: path.stat().st_mtime_ns).parent)

    @classmethod
    def around(cls, file: Path) -> "RunFolder":
        """Where the run of these weights, or of this checkpoint, would be."""
        return cls(file.parent.parent if file.parent.name == CHECKPOINTS else file.parent)

    @classmethod
    def standing_for(cls, path: Path) -> "RunFolder | None":
        """A run's own policy.safetensors is as good as its folder."""
        if os.path.isdir(path):
            return cls(path)
        run = cls(path.parent)
        return run if path.name == POLICY and run.has_checkpoints else None

    @property
    def holds_run(self) -> bool:
        return any(os.path.lexists(self.path / name) for name in _SIGNS_OF_A_RUN)

    def settings(self) -> str:
        """Empty if there is no config.ini."""
        is_there = os.path.lexists(self.config)
        return read_utf8(self.config, MAX_INI_BYTES).decode() if is_there else ""

    def summary(self) -> dict[str, Any]:
        """Empty if the run has not finished."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads((self.path / SUMMARY).read_bytes()))
        return {}

    def seeds(self) -> list["RunFolder"]:
        """The runs in a folder of them, as --seeds makes one."""
        inside = sorted(self.path.iterdir()) if os.path.isdir(self.path) else []
        return [] if self.holds_run else [run for run in map(RunFolder, inside) if run.holds_run]

    def refuse_several(self) -> None:
        if runs := self.seeds():
            raise BadInput(
                f"{self.path} is a folder of runs: give one, such as {runs[0].path}. To resume all "
                "those of --seeds, give that command again with --run-dir and --resume=auto"
            )

    def files_in_the_way(self) -> list[Path]:
        """Those that a run would write, and that no run which never got going has left."""
        if os.path.lexists(self.path / STARTING) and not self.has_begun:
            return []
        return [path for pattern in _WRITTEN for path in self.path.glob(pattern)]

    @property
    def has_checkpoints(self) -> bool:
        """Or a folder of them that cannot be read just now."""
        folder = self.path / CHECKPOINTS
        is_closed = os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK)
        return is_closed or any(folder.glob("[0-9]*.safetensors"))

    @property
    def has_begun(self) -> bool:
        return os.path.lexists(self.policy) or self.has_checkpoints

    def warn_if_unfinished(self) -> None:
        """It is still training, or it was killed."""
        names = (path.stem for path in (self.path / CHECKPOINTS).glob("[0-9]*.safetensors"))
        epochs = [int(name) for name in names if name.isdecimal()]
        if epochs and not os.path.lexists(self.path / SUMMARY):
            when = f"after {max(epochs):,} epochs" if max(epochs) else "before any training"
            logger.warning("%s has not finished: its weights were saved %s", self.path, when)

    def check_free(self, spared: tuple[str, ...] = ()) -> None:
        if self.has_begun:
            raise BadInput(
                f"{self.path} already holds a run: add --resume=auto to continue it, "
                "or give another --run-dir"
            )
        if taken := [path for path in self.files_in_the_way() if path.name not in spared]:
            raise BadInput(f"a run would replace {taken[0]}: move it, or give another --run-dir")

    def claim(self, stack: contextlib.ExitStack) -> Folder:
        """Locks the folder until the stack closes."""
        folder = stack.enter_context(contextlib.closing(Folder(self.path)))
        folder.lock()
        return folder

    def claim_for_start(self, stack: contextlib.ExitStack, spared: tuple[str, ...] = ()) -> Folder:
        """A start that fails before it writes leaves nothing behind. `spared` may be replaced."""
        self.check_free(spared)
        folder = self.claim(stack)
        self.check_free(spared)  # another process may have been quicker
        stack.callback(self._tidy_up, folder)
        folder.write(STARTING)
        return folder

    def _tidy_up(self, folder: Folder) -> None:
        if set(folder.names()) <= {LOCK, STARTING} and not folder.has_moved:
            folder.remove(STARTING)
            folder.remove(LOCK)
            if self._is_new:
                self.path.rmdir()


def find_weights(reference: str, env: str | None = None) -> Path:
    """Gives a run's folder, or a weights file or checkpoint."""
    path = RunFolder.find(reference, env).path if reference == "latest" else user_path(reference)
    if run := RunFolder.standing_for(path):
        run.warn_if_unfinished()
    return path.absolute()
