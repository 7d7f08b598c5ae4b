"""Working with other processes: children that end when this one does, arrays that they share,
and waits that have gone on too long.
"""

import ctypes
import math
import mmap
import os
import resource
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from puffer.system.machine import round_up

PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None)  # loaded now, since another thread may hold the loader's lock at a fork

Fields = Mapping[str, tuple[tuple[int, ...], str]]  # each array's shape and dtype

TICK_SECONDS = 0.1  # how long a waiter sleeps between looks
# A longer gap between two looks counts as this. The process may have been frozen, as in a paused
# container, and must not then wake to a stall.
LONGEST_GAP = 1.0


def die_with(parent: int) -> None:
    """Call it in the child. Linux kills it when the thread that forked it ends."""
    if sys.platform == "linux":
        _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def start_child(command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
    parent = os.getpid()
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, preexec_fn=lambda: die_with(parent), **options
    )


def can_share() -> bool:
    """The memory counts as a file, and so against any limit on the size of one."""
    is_unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
    return hasattr(os, "memfd_create") and is_unlimited


class SharedArrays:
    """They start as zeros, each on a page. Having no name, they do not count against /dev/shm."""

    def __init__(self, fields: Fields, descriptor: int | None = None) -> None:
        """It takes over the `descriptor`, of arrays with the same fields."""
        self.fields = fields
        self.descriptor = os.memfd_create("puffer") if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields.values()]
        starts = np.cumsum([0, *(round_up(size + 1, mmap.PAGESIZE) for size in sizes)]).tolist()
        os.ftruncate(self.descriptor, starts[-1])
        memory = mmap.mmap(self.descriptor, starts[-1])
        self.arrays = {
            name: np.ndarray(shape, dtype, memory, start)
            for (name, (shape, dtype)), start in zip(fields.items(), starts, strict=False)
        }


class StallClock:
    """Counts the time for which some sign of progress has kept its value."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._waited, self._looked_at = timeout, 0.0, time.monotonic()
        self._progress: object = None

    def has_stalled(self, progress: object) -> bool:
        earlier, self._looked_at = self._looked_at, time.monotonic()
        gap = min(self._looked_at - earlier, LONGEST_GAP)
        self._waited = self._waited + gap if progress == self._progress else 0
        self._progress = progress
        return self._waited > self._timeout
