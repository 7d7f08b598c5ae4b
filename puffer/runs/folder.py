"""A run's folder: finding one, and claiming one for this process."""

import errno
import fcntl
import itertools
import logging
import os
import time
from pathlib import Path

from puffer.errors import BadInput
from puffer.runs.checkpoints import Checkpoints
from puffer.system.storage import user_path

RUNS = Path("runs")

logger = logging.getLogger("puffer")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.ini"
        self.metrics = path / "metrics.jsonl"
        self.episodes = path / "episodes.jsonl"
        self.summary = path / "summary.json"
        self.policy = path / "policy.safetensors"
        self.env = path / "env"
        self.cache = path / ".cache"  # for compiled envs, where the user's is not writable
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._lock: int | None = None

    @classmethod
    def new(cls, env: str) -> "RunFolder":
        """Makes runs/ENV/TIMESTAMP, which no other process has."""
        stem = RUNS / env / time.strftime("%Y%m%d-%H%M%S")
        for attempt in itertools.count(1):
            path = Path(f"{stem}-{attempt}") if attempt > 1 else stem
            if _make_folder(path, exist_ok=False):
                break
        return cls(path)

    @classmethod
    def find(cls, run: str | os.PathLike[str], env: str | None = None) -> "RunFolder":
        """Takes a folder, or `latest`: the newest under runs/, of `env` if that is given."""
        if run != "latest":
            folder = cls(user_path(run))
            if not os.path.isfile(folder.config):
                raise BadInput(f"there is no run in {run}: it has no config.ini")
            return folder
        patterns = [f"{env}/*"] if env else ["*", "*/*"]
        found = [path for each in patterns for path in RUNS.glob(f"{each}/policy.safetensors")]
        if not found:
            raise BadInput(
                f"there is no run in {RUNS / (env or '')}: train one, or give its folder"
            )
        return cls(max(found, key=lambda path: path.stat().st_mtime_ns).parent)

    @property
    def holds_run(self) -> bool:
        files = (self.config, self.metrics, self.summary, self.policy, self.checkpoints.folder)
        return any(map(os.path.exists, files))

    def claim(self) -> None:
        """Makes the folder, and locks it until `release` or the end of this process."""
        if self._lock is not None:
            return
        _make_folder(self.path, exist_ok=True)
        try:
            self._lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.register_at_fork(after_in_child=self.release)  # a child may outlive this process
        except BlockingIOError:
            self.release()
            raise BadInput(f"another process is using the run in {self.path}") from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise BadInput(f"cannot write in {self.path}: {error.strerror}") from None
            logger.warning("%s cannot be locked: let no other process use it", self.path)

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _make_folder(path: Path, exist_ok: bool) -> bool:
    try:
        path.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if isinstance(error, FileExistsError) and not exist_ok and os.path.lexists(path):
            return False
        reason = f"{error.strerror}: give a writable folder with --run-dir"
        raise BadInput(f"cannot make {path}: {reason}") from None
    return True


def find_weights(reference: str, env: str | None = None) -> Path:
    """Takes a weights file, a run's folder or `latest`."""
    if reference == "latest":
        return RunFolder.find(reference, env).policy.resolve()
    path = user_path(reference)
    return (RunFolder(path).policy if os.path.isdir(path) else path).absolute()
