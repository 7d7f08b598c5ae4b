"""Writing files so that a crash, or a full disk, leaves the old content or the new."""

import contextlib
import errno
import fcntl
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO

from puffer.errors import RunFailed, explained
from puffer.store.lock import Lock, Taken

Name = str | PurePath  # inside a Folder
TAIL_BYTES = 1 << 24  # no line of an appended file is longer


def user_path(path: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ of --flag=~/name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path raises where there is no home


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailed(f"cannot write {path}: {error.strerror or error}") from error
    except Taken:
        raise RunFailed(f"cannot write {path}: another process has taken the run over") from None


def _sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache. Not every file system has its cure."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


class Folder:
    """An open folder. What is written through it lands there, wherever it is moved to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: Lock | None = None
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise explained(error, f"cannot make {path}") from None

    def lock(self) -> None:
        """Until `close`, or the end of this process."""
        try:
            self._lock = Lock(self._descriptor)
        except Taken:
            raise RunFailed(f"another process is using the run in {self.path}") from None
        except OSError as error:
            raise explained(error, f"cannot write in {self.path}") from None

    def renew_lock(self) -> None:
        if self._lock:
            self._lock.renew()

    def close(self) -> None:
        if self._lock:
            self._lock.release()
        os.close(self._descriptor)

    def _is_at(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        return False

    @property
    def has_moved(self) -> bool:
        return not self._is_at(self.path)

    @property
    def lasting_path(self) -> Path:
        """For libraries that take only paths. Without /proc it cannot follow a move."""
        link = Path(os.path.realpath("/proc/self"), "fd", str(self._descriptor))
        return link if self._is_at(link) else self.path.absolute()

    def _open(self, name: Name, flags: int) -> int:
        return os.open(name, flags, 0o666, dir_fd=self._descriptor)

    @contextlib.contextmanager
    def _inner(self, name: Name) -> Iterator[int]:
        descriptor = self._open(name, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def names(self, inside: Name = ".") -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._inner(inside) as descriptor:
            return os.listdir(descriptor)  # noqa: PTH208 - it is a descriptor
        return []

    def open(self, name: Name, mode: str) -> IO[bytes]:
        """Unbuffered. For writing, it makes the folders above the file."""
        for parent in reversed(PurePath(name).parents[:-1]) if mode != "rb" else ():
            with contextlib.suppress(FileExistsError):
                os.mkdir(parent, dir_fd=self._descriptor)
                self.sync(parent.parent)
        return open(name, mode, buffering=0, opener=self._open)

    def write(self, name: Name, *parts: bytes | memoryview) -> None:
        """Replaces the file whole, or not at all. It keeps its permissions."""
        # Under the lock one name serves, so that what kills leave behind does not pile up.
        partial = PurePath(name).with_name(f".puffer-{0 if self._lock else os.getpid()}.partial")
        with writing(self.path / name):
            self.renew_lock()
            try:
                with self.open(partial, "wb") as file:
                    with contextlib.suppress(OSError):  # there may be no file, or no permissions
                        mode = os.stat(name, dir_fd=self._descriptor).st_mode
                        os.fchmod(file.fileno(), stat.S_IMODE(mode))
                    for part in parts:
                        _write_all(file, part)
                    _sync(file.fileno())
                self.rename(partial, name)
            finally:
                self.remove(partial)

    def rename(self, old: Name, new: Name) -> None:
        self.renew_lock()
        os.replace(old, new, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        self.sync(PurePath(new).parent)

    def set_aside(self, name: Name) -> PurePath:
        """For a damaged file, from which someone may yet save something. Gives its new name."""
        path = PurePath(name)
        names = (path.with_suffix(f".damaged{n or ''}") for n in itertools.count())
        free = next(each for each in names if each.name not in self.names(path.parent))
        with writing(self.path / name):
            self.rename(name, free)
        return free

    def remove(self, name: Name) -> None:
        with writing(self.path / name), contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)

    def sync(self, inside: Name) -> None:
        """Makes the names there durable. Some network file systems cannot, and say so."""
        with writing(self.path / inside), self._inner(inside) as descriptor:
            try:
                _sync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
                    raise


def _write_all(file: IO[bytes], content: bytes | memoryview) -> None:
    left = memoryview(content)
    while left:
        left = left[file.write(left) :]


class Appender:
    """A file of lines. Opening it keeps the whole lines in its first `keep` bytes."""

    def __init__(self, folder: Folder, name: Name, keep: int) -> None:
        self._folder, self._path = folder, folder.path / name
        with writing(self._path):
            self._file = folder.open(name, "a+b")
            end = min(keep, self._file.seek(0, os.SEEK_END))
            start = self._file.seek(max(end - TAIL_BYTES, 0))
            lines, newline, _ = self._file.read(end - start).rpartition(b"\n")
            self.size = start + len(lines + newline)
            self.last = lines.rpartition(b"\n")[2] + newline  # a line, or what was last appended
            self._file.truncate(self.size)
        folder.sync(PurePath(name).parent)

    def append(self, text: str) -> None:
        content = text.encode()
        with writing(self._path):
            self._folder.renew_lock()
            try:
                _write_all(self._file, content)
            except OSError:
                self._file.truncate(self.size)  # leave no half line
                raise
        self.size, self.last = self.size + len(content), content

    def replace_last(self, text: str) -> None:
        with writing(self._path):
            self._folder.renew_lock()
            self.size = self._file.truncate(self.size - len(self.last))
        self.append(text)

    def sync(self) -> None:
        with writing(self._path):
            _sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
