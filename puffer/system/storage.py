"""Writing files so that a crash, or a full disk, leaves the old content or the new."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from puffer.errors import RunFailed


def user_path(path: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ of --flag=~/name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path raises where there is no home


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailed(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Only the holder of the run's lock may call this, since the temporary name is fixed."""
    partial = path.with_name(".partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes the names in it durable. Some network file systems cannot, and say so."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Appender:
    """A file that only grows. Opening it drops whatever follows the first `keep` bytes."""

    def __init__(self, path: Path, keep: int) -> None:
        self._path = path
        with writing(path):
            self._file = path.open("ab", buffering=0)
            self.size = min(keep, path.stat().st_size)
            self._file.truncate(self.size)

    def append(self, text: str) -> None:
        content = left = text.encode()
        with writing(self._path):
            try:
                while left:
                    left = left[self._file.write(left) :]
            except OSError:
                self._file.truncate(self.size)  # leave no half line
                raise
        self.size += len(content)

    def sync(self) -> None:
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
