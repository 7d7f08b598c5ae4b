"""What the core may use of this CPU: an instruction set, threads, and OpenMP."""

import ctypes
import functools
import logging
import os
import signal
import time
import warnings

from puffer._core import bindings
from puffer.envs.building.isa_table import ISAS
from puffer.errors import BadInput, suggestion
from puffer.report.log import insist
from puffer.system.machine import free_address_space, usable_cpus

THREAD_BYTES = 72 << 20  # of address space: a stack, and an arena of malloc's

PROBE_SECONDS = 2.0
_OUTCOMES = {0: "finishes", 3: "untested: there is no OpenMP library"}

logger = logging.getLogger("puffer")


@functools.cache  # a virtual machine is slow to answer
def supported_isas() -> tuple[str, ...]:
    """The fastest comes last."""
    return tuple(name for name in ISAS if bindings.runs_isa(name))


def current_isa() -> str:
    isas = supported_isas()
    isa = os.environ.get("PUFFER_ISA", "").lower() or isas[-1]
    if isa not in isas:
        raise BadInput(f"PUFFER_ISA={isa}: this CPU runs {', '.join(isas)}{suggestion(isa, isas)}")
    return isa


def isa_for(precision: str) -> str:
    """AMX multiplies only in bfloat16, so nothing else asks the system for it."""
    isa = current_isa()
    if isa == "amx" and not (precision == "bfloat16" and amx_works()):
        return ISAS[isa].extends
    return isa


@functools.cache
def amx_works() -> bool:
    if obstacle := bindings.start_tiles("amx"):
        insist("this CPU has AMX, but it is not used: %s", obstacle)
    return not obstacle


def start_pool(threads: int | None) -> bindings.Pool:
    wanted = threads or usable_cpus().usable
    # Under `ulimit -v`, threads could be started until nothing else had room.
    pool = bindings.Pool(int(max(min(wanted, free_address_space() / 2 / THREAD_BYTES), 1)))
    if pool.threads < wanted:
        logger.warning("the system refuses threads, so using %d of %d", pool.threads, wanted)
    return pool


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
        insist("a trial OpenMP region did not finish (%s), so using the serial loops", outcome)
    return outcome == "finishes"
