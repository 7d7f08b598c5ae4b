"""Finding out whether OpenMP works here, without hanging if it does not."""

import ctypes
import functools
import logging
import os
import signal
import time
import warnings

from puffer._core import bindings

PROBE_SECONDS = 2.0
_OUTCOMES = {0: "finishes", 3: "untested: there is no OpenMP library"}

logger = logging.getLogger("puffer")


def try_region() -> str:
    """Runs a region in a forked child, which inherits whatever would make one hang here."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the child needs no other thread
            child = os.fork()
    except OSError as error:
        return f"untested: cannot fork ({error.strerror})"
    if child == 0:
        try:
            os.close(2)
            os._exit(_run_region())
        finally:
            os._exit(1)
    deadline = time.monotonic() + PROBE_SECONDS
    while time.monotonic() < deadline:
        finished, status = os.waitpid(child, os.WNOHANG)
        if finished:
            return _OUTCOMES.get(os.waitstatus_to_exitcode(status), "fails")
        time.sleep(0.002)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return "hangs"


def _run_region() -> int:
    if bindings.HAS_OPENMP:
        bindings.count_openmp_team(2)
        return 0
    try:
        gomp = ctypes.CDLL("libgomp.so.1")
    except OSError:
        return 3
    gomp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
    return 0


def openmp_threads(threads: int) -> int:
    """How many threads the core's OpenMP regions may use; 1 means the serial loops."""
    return max(threads, 2) if bindings.HAS_OPENMP and _works_in(os.getpid()) else 1


@functools.cache
def _works_in(process: int) -> bool:
    outcome = try_region()
    if outcome != "finishes":
        logger.warning(
            "a trial OpenMP region did not finish (%s), so using the serial loops", outcome
        )
    return outcome == "finishes"
