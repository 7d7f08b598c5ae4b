"""The loop of a run: epochs, the hooks that are due between them, and signals to stop."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from puffer._core import bindings
from puffer.report.log import Log
from puffer.store.state import State
from puffer.training.progress import Progress
from puffer.training.trainer import Trainer

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# Puts off a stop until the run is saved. Its function gives the signal that has arrived, or 0.
Deferral = Callable[[], contextlib.AbstractContextManager[Callable[[], int]]]


class Hook:
    """Every rank has the same hooks, and makes the same calls on them."""

    may_extend = False  # the budget: so it is also called when that is spent, before the run ends

    def is_due(self) -> bool:
        """Asked once an epoch. If one rank says so, all call `after_epoch`."""
        return True

    def is_behind(self) -> bool:
        """Asked once, on a resume: it owes work to the last epoch. All ranks must agree."""
        return False

    def after_epoch(self) -> None:
        """The last epoch is always followed by this, with collecting at rest; perhaps again."""

    def take_log(self) -> Log:
        """What it has to add to the next row of metrics."""
        return {}

    def state(self) -> State:
        """Its own keys of a checkpoint."""
        return {}

    def restore(self, checkpoint: State) -> None:
        """Called once, before the first epoch. A new run's checkpoint is empty."""


class Interval:
    """Falls due at the first epoch that reaches each multiple of some steps, or never."""

    def __init__(self, steps: int | None, progress: Progress) -> None:
        self._steps, self._progress = steps, progress
        self.passed = progress.steps

    def is_due(self) -> bool:
        steps = self._steps
        return bool(steps and self._progress.steps // steps > self.passed // steps)

    def mark(self) -> None:
        self.passed = self._progress.steps


def run_epochs(trainer: Trainer, hooks: Sequence[Hook], stop_signal: Callable[[], int]) -> None:
    is_behind = any(hook.is_behind() for hook in hooks)  # a resume first does what was still due
    while is_behind or not trainer.stop_reason:
        if not is_behind:
            trainer.run_epoch()
        is_behind = False
        # Clocks and signals differ between ranks, which must all take the same steps.
        arrived = stop_signal()
        signalled = [arrived == number for number in STOP_SIGNALS]
        votes = trainer.ranks.add([hook.is_due() for hook in hooks] + signalled)
        if stop := next(itertools.compress(STOP_SIGNALS, votes[len(hooks) :]), None):
            trainer.stop(stop.name)
        for hook in itertools.compress(hooks, votes):
            if hook.may_extend or not trainer.stop_reason:
                hook.after_epoch()
        if trainer.stop_reason:  # a hook may have given one
            for symptoms in trainer.symptoms if trainer.stop_reason != "stop_score" else ():
                symptoms.conclude(trainer.league.rating if trainer.league else 0)
            with trainer.feed.at_rest():
                for hook in hooks:
                    hook.after_epoch()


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
