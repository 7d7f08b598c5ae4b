"""What every hook is asked, and when one that counts steps falls due."""

from puffer.report.log import Log
from puffer.store.state import State
from puffer.training.progress import Progress


class Hook:
    """Every rank has the same hooks, and makes the same calls on them."""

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
