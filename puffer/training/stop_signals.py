"""Putting off a request to stop until the epoch is over, and the run is saved.

Each way is a context that gives a function, which gives the signal that has arrived, or 0.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from puffer._core import bindings

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

Deferral = Callable[[], contextlib.AbstractContextManager[Callable[[], int]]]


@contextlib.contextmanager
def deferred_by_watchdog() -> Iterator[Callable[[], int]]:
    """For the command line, where the watchdog has these signals."""
    bindings.defer_signals(True)
    yield bindings.deferred_signal
    bindings.defer_signals(False)


@contextlib.contextmanager
def deferred_in_python() -> Iterator[Callable[[], int]]:
    """The program's own handlers run at once, and what the first raises is raised at the end.

    So the first Ctrl-C waits for a checkpoint, and a second does not.
    """
    raised: dict[int, BaseException] = {}
    on_main_thread = threading.current_thread() is threading.main_thread()
    current = {number: signal.getsignal(number) for number in STOP_SIGNALS if on_main_thread}
    handlers = {int(number): handler for number, handler in current.items() if callable(handler)}

    def defer(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            if raised:
                raise
            raised[number] = error

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield lambda: next(iter(raised), 0)
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is defer:
                signal.signal(number, handler)
    for error in raised.values():
        raise error
