"""A host in a forked process, which outlives no run and hangs none."""

import atexit
import contextlib
import faulthandler
import gc
import mmap
import multiprocessing
import os
import select
import signal
import sys
import time
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from puffer._core import bindings
from puffer.envs.python.hosts import NewReader, Share, account_of, carry_out
from puffer.errors import BadInput, RunFailed
from puffer.system.processes import TICK_SECONDS, Fields, SharedArrays, StallClock, die_with

CLOSING_SECONDS = 2.0
SPIN_SECONDS = 0.001
TRACE_BYTES = 1 << 16
FAULTS = [
    signal.Signals[f"SIG{name}"] for name in ("SEGV", "BUS", "FPE", "ILL", "ABRT", "TRAP", "SYS")
]
# A step and its answer are one byte each. Anything else follows a byte of its own.
STEP, NOTHING, PICKLED = b"s", b"n", b"p"


class Lent(NamedTuple):
    """Stands in a call for shared arrays. The first time, their descriptor follows the call."""

    number: int
    fields: Fields | None  # only the first time


def _borrow(pipe: Connection, borrowed: dict[int, SharedArrays], argument: Any) -> Any:
    if not isinstance(argument, Lent):
        return argument
    if argument.fields:
        borrowed[argument.number] = SharedArrays(argument.fields, reduction.recv_handle(pipe))
    return borrowed[argument.number]


def _send(pipe: Connection, message: Any) -> None:
    if message is None:
        os.write(pipe.fileno(), NOTHING)
    elif isinstance(message, tuple) and message == ("step",):
        os.write(pipe.fileno(), STEP)
    else:
        os.write(pipe.fileno(), PICKLED)
        pipe.send(message)


def _receive(pipe: Connection) -> Any:
    code = os.read(pipe.fileno(), 1)
    if code == STEP:
        return ("step",)
    return None if code == NOTHING else pipe.recv()


def _next_call(pipe: Connection, calls: "select.poll", spins: bool) -> Any:
    """Waking a core that has gone idle takes longer than the trainer does to decide."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while spins and not calls.poll(0) and time.perf_counter() < deadline:
        os.sched_yield()
    return _receive(pipe)


def _outlast_stop_signals() -> None:
    """A signal to the group must let the epoch end. What an env starts still obeys them."""

    def handle(handler: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, handler)
            signal.siginterrupt(number, False)

    handle(lambda *_: None)  # unlike SIG_IGN, a handler does not pass to another program
    os.register_at_fork(after_in_child=lambda: handle(signal.SIG_DFL))


class ForkedHost:
    """A forked process, so that any env can be made there, and the exchange is shared memory."""

    def __init__(
        self,
        share: Share,
        new_reader: NewReader,
        make: Callable[[int], Any],
        timeout: float,
        has_a_core: bool,
    ) -> None:
        self.share, self._busy, self._has_a_core = share, False, has_a_core
        self._patience = 0.9 * timeout  # it speaks before the watchdog
        # The env that it is inside, and how many it has entered.
        self._index = memoryview(mmap.mmap(-1, 16)).cast("q")
        self._lent: list[weakref.ref[SharedArrays]] = []  # by number
        self._parent = os.getpid()
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._traces, trace = context.Pipe(duplex=False)
        self._process = context.Process(target=self._serve, args=(theirs, trace, new_reader, make))
        # A daemon, such as a Pool's worker, may have no children lest they outlive it. Ours cannot.
        own = multiprocessing.current_process()
        is_daemon, own.daemon = own.daemon, False
        try:
            self._process.start()
        finally:
            own.daemon = is_daemon
        theirs.close()
        trace.close()
        self._answers = select.poll()
        self._answers.register(self._pipe, select.POLLIN)
        atexit.register(self.close)  # before multiprocessing waits for it

    def _serve(
        self, pipe: Connection, trace: Connection, new_reader: NewReader, make: Callable[[int], Any]
    ) -> None:
        self._pipe.close()
        gc.freeze()  # what the trainer left is not ours to finalize, or to copy
        _outlast_stop_signals()
        if torch := sys.modules.get("torch"):  # a fork has none of its OpenMP threads
            torch.set_num_threads(1)
        die_with(self._parent)
        faulthandler.disable()
        for number in FAULTS:  # the watchdog's handlers would speak for the trainer
            signal.signal(number, signal.SIG_DFL)
        faulthandler.enable(trace.fileno(), all_threads=False)
        faulthandler.register(signal.SIGURG, trace.fileno(), all_threads=False)
        reader = new_reader(self._enter)
        borrowed: dict[int, SharedArrays] = {}
        calls = select.poll()
        calls.register(pipe, select.POLLIN)
        with contextlib.suppress(EOFError, OSError):
            while call := _next_call(pipe, calls, self._has_a_core):
                try:
                    call = tuple(_borrow(pipe, borrowed, each) for each in call)
                    answer = carry_out(call, reader, make)
                except BadInput as error:
                    answer = BadInput(str(error))
                except BaseException as error:
                    answer = self.share.failure(self._index[0], *account_of(error, reader))
                _send(pipe, answer)
        with contextlib.suppress(Exception):
            reader.close()

    def _enter(self, index: int) -> None:
        self._index[0] = index
        self._index[1] += 1

    def lend(self, memory: SharedArrays) -> Lent:
        """For the next call. It takes the number of any that are gone, which the worker drops."""
        held = [each() for each in self._lent]
        if memory in held:
            return Lent(held.index(memory), None)
        number = [*held, None].index(None)
        self._lent[number : number + 1] = [weakref.ref(memory)]
        return Lent(number, memory.fields)

    def send(self, *call: Any) -> None:
        self._busy = True
        with contextlib.suppress(OSError):  # `recv` says how it died
            _send(self._pipe, call)
            for each in call:
                if isinstance(each, Lent) and each.fields and (memory := self._lent[each.number]()):
                    reduction.send_handle(self._pipe, memory.descriptor, self._process.pid)

    def recv(self) -> Any:
        clock = StallClock(self._patience)
        while not self._answers.poll(1000 * TICK_SECONDS):
            if not self._process.is_alive():  # something that it started has its end of the pipe
                raise self._died()
            bindings.mark_progress()
            if clock.has_stalled(self._index[1]):
                os.kill(self._process.pid or 0, signal.SIGURG)
                raise self._failure("stalled: it did not return within base.stall_timeout")
        try:
            answer = _receive(self._pipe)
        except (EOFError, OSError):
            answer = self._died()
        self._busy = False
        if isinstance(answer, BadInput | RunFailed):
            raise answer
        return answer

    def _died(self) -> RunFailed:
        self._process.join(CLOSING_SECONDS)
        status = self._process.exitcode or 0
        how = signal.Signals(-status).name if status < 0 else f"status {status}"
        return self._failure(f"ended its worker with {how}")

    def _failure(self, what: str) -> RunFailed:
        trace = b""
        while self._traces.poll(2 * TICK_SECONDS) and len(trace) < TRACE_BYTES:
            if not (more := os.read(self._traces.fileno(), TRACE_BYTES)):
                break
            trace += more
        return self.share.failure(self._index[0], what, trace.decode(errors="replace"))

    def close(self) -> None:
        if os.getpid() != self._parent:  # a later fork has only a copy
            return
        atexit.unregister(self.close)
        if not self._busy:  # or it may never answer
            self.send()
            self._process.join(CLOSING_SECONDS)
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._traces.close()
