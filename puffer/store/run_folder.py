"""A run's folder: the names in it, finding one, and claiming one for this process."""

import itertools
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

from puffer.errors import BadInput, explained
from puffer.store.checkpoints import CHECKPOINTS
from puffer.store.files import Folder, user_path

RUNS = Path("runs")
CONFIG, SUMMARY, POLICY = "config.ini", "summary.json", "policy.safetensors"
METRICS, TRACE, BEST = "metrics.jsonl", "episodes.jsonl", "best.safetensors"


class RunFolder:
    """For reading. A run is written only through the Folder that `claim` gives."""

    def __init__(self, path: Path) -> None:
        self.path = path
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
        return cls(path)

    @classmethod
    def find(cls, run: str | os.PathLike[str], env: str | None = None) -> "RunFolder":
        """Takes a folder, or `latest`: the newest under runs/, of `env` if that is given."""
        if run != "latest":
            folder = cls(user_path(run))
            if not folder.holds_run:
                raise BadInput(f"there is no run in {run}: it has no config.ini")
            return folder
        patterns = [f"{env}/*", f"{env}/*/seed-*"] if env else ["*", "*/*", "*/*/seed-*"]
        found = [path for each in patterns for path in RUNS.glob(f"{each}/policy.safetensors")]
        if not found:
            raise BadInput(
                f"there is no run in {RUNS / (env or '')}: train one, or give its folder"
            )
        return cls(max(found, key=lambda path: path.stat().st_mtime_ns).parent)

    @property
    def holds_run(self) -> bool:
        names = (CONFIG, METRICS, SUMMARY, POLICY, CHECKPOINTS)
        return any(os.path.lexists(self.path / name) for name in names)

    def seeds(self) -> list["RunFolder"]:
        """The runs in a folder of them, as --seeds makes one."""
        inside = sorted(self.path.iterdir()) if os.path.isdir(self.path) else []
        return [] if self.holds_run else [run for run in map(RunFolder, inside) if run.holds_run]

    def claim(self, stack: ExitStack) -> Folder:
        """Makes the folder, and locks it until the stack closes."""
        folder = stack.enter_context(closing(Folder(self.path)))
        folder.lock()
        return folder


def find_weights(reference: str, env: str | None = None) -> Path:
    """Takes a weights file, a checkpoint, a run's folder or `latest`."""
    if reference == "latest":
        return RunFolder.find(reference, env).policy.resolve()
    path = user_path(reference)
    return (RunFolder(path).policy if os.path.isdir(path) else path).absolute()
