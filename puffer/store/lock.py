"""Keeping a folder to one process."""

import contextlib
import errno
import fcntl
import os
import time
import weakref

LOCK = ".lock"
LEASE_SECONDS = 600  # a holder writes at least once a minute, unless it is frozen or in an epoch


class Taken(Exception):
    pass


class Lock:
    """Held until `release`, or the end of this process.

    Where the file system has no locks, the file holds its holder's name instead, as a lease. The
    holder checks it before each write, so one that has been taken for dead writes no more.
    """

    def __init__(self, folder: int) -> None:
        self._folder, self._lease = folder, b""
        self._file = self._open()
        _locks.add(self)
        try:
            self._acquire()
        except BaseException:
            self._close()
            raise

    def _open(self) -> int:
        return os.open(LOCK, os.O_RDWR | os.O_CREAT, 0o666, dir_fd=self._folder)

    def _acquire(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Taken from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            self._take_lease()

    def _take_lease(self) -> None:
        with os.fdopen(self._open(), "r+b") as file:
            is_recent = time.time() - os.fstat(file.fileno()).st_mtime < LEASE_SECONDS
            if is_recent and _may_be_alive(file.read()):
                raise Taken
            self._lease = f"{os.uname().nodename} {os.getpid()} {os.urandom(16).hex()}".encode()
            file.truncate(file.seek(0))
            file.write(self._lease)

    def renew(self, content: bytes | None = None) -> None:
        if not self._lease:
            return
        with os.fdopen(self._open(), "r+b") as file:  # NFS refreshes a file as it opens
            if file.read() != self._lease:
                raise Taken
            file.seek(0)
            file.truncate(file.write(self._lease if content is None else content))

    def release(self) -> None:
        with contextlib.suppress(Taken, OSError):
            self.renew(b"")
        self._close()

    def _close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file, self._lease = -1, b""


def _close_all() -> None:
    for lock in _locks:
        lock._close()


_locks = weakref.WeakSet[Lock]()
os.register_at_fork(after_in_child=_close_all)  # a child may outlive this process


def _may_be_alive(lease: bytes) -> bool:
    host, _, rest = lease.decode(errors="replace").partition(" ")
    process = rest.partition(" ")[0]
    if host != os.uname().nodename or not process.isdecimal():
        return bool(lease)
    with contextlib.suppress(PermissionError):  # it is another user's
        try:
            os.kill(int(process), 0)
        except ProcessLookupError:
            return False
    return int(process) != os.getpid()  # a container that restarts gives the same number again
