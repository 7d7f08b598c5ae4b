"""A user's function of each epoch's log."""

from collections.abc import Callable

import numpy as np

from puffer.report.log import Log
from puffer.training.trainer import Trainer


class Callback:
    """Every rank calls its own, and any may end the run. So does an exception, which waits in
    `error` until the run is saved."""

    def __init__(self, function: Callable[[Log], object], trainer: Trainer) -> None:
        self._function, self._trainer = function, trainer
        self.error: Exception | None = None

    def __call__(self, log: Log) -> None:
        try:
            answer = self._function(dict(log))
        except Exception as error:
            answer, self.error = False, error
        refuses = isinstance(answer, bool | np.bool_) and not answer
        if self._trainer.ranks.any(refuses) and not self._trainer.stop_reason:
            self._trainer.stop("callback")
