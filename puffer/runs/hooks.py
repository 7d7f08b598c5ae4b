"""What a run does between epochs, and the loop that calls it."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from puffer.report.log import Log
from puffer.runs.stop_signals import STOP_SIGNALS
from puffer.system.state import State
from puffer.training.progress import Progress
from puffer.training.trainer import Trainer


class Hook:
    """Every rank has the same hooks, and makes the same calls on them."""

    def is_due(self) -> bool:
        """Asked once an epoch. If one rank says so, all call `after_epoch`."""
        return True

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
    for _ in trainer.epochs():
        # Clocks and signals differ between ranks, which must all take the same steps.
        signalled = [stop_signal() == number for number in STOP_SIGNALS]
        votes = trainer.ranks.sum(np.array([*(hook.is_due() for hook in hooks), *signalled], float))
        if stop := next(itertools.compress(STOP_SIGNALS, votes[len(hooks) :]), None):
            trainer.stop(stop.name)
        if not trainer.stop_reason:
            for hook in itertools.compress(hooks, votes):
                hook.after_epoch()
        if trainer.stop_reason:  # a hook may have given one
            with trainer.feed.at_rest():
                for hook in hooks:
                    hook.after_epoch()
            return
