"""Child processes that end when this one does, however it ends."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None)  # loaded now, since another thread may hold the loader's lock at a fork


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
