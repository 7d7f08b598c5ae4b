"""A user's function of each epoch's log."""

import functools
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from puffer.config.parameters import WrongType
from puffer.policy.files import PolicyFile, described
from puffer.report.log import Log
from puffer.store.run_folder import RunFolder
from puffer.training.saving import KeepingSource, Snapshot, description
from puffer.training.trainer import Trainer

if TYPE_CHECKING:
    from puffer.playing.bot import Bot


class EpochLog(dict[str, Any]):
    """A copy or a pickle of it is a plain dict."""

    def __init__(self, log: Log, make_player: Callable[[], "Bot"]) -> None:
        super().__init__(log)
        self.make_player: Callable[[], Bot] | None = make_player

    @functools.cached_property
    def player(self) -> "Bot":
        """The policy as it is after this epoch, as `puffer.load_player` would give it."""
        if not self.make_player:
            raise RuntimeError("a log's player must be taken while the callback runs")
        return self.make_player()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Callback:
    """Every rank calls its own, and any may end the run. So does an exception, which waits in
    `error` until the run is saved."""

    def __init__(
        self, function: Callable[[Log], object], trainer: Trainer, source: KeepingSource, run: Path
    ) -> None:
        self._function, self._trainer, self._source, self._run = function, trainer, source, run
        self.error: Exception | None = None

    def __call__(self, log: Log) -> Log:
        """Gives the figures that it has added."""
        given, own = EpochLog(log, self._player), Log()
        try:
            answer = self._function(given)
            own = {key: _as_number(key, x) for key, x in given.items() if key not in log}
        except Exception as error:
            answer, self.error = False, error
        given.make_player = None
        refuses = isinstance(answer, bool | np.bool_) and not answer
        if self._trainer.ranks.any(refuses) and not self._trainer.stop_reason:
            self._trainer.stop("callback")
        return own

    def _player(self) -> "Bot":
        from puffer.experience.search import Search
        from puffer.playing.bot import Bot

        policy, run = Snapshot.of(self._trainer), RunFolder(self._run)
        net, origins = described(description(self._trainer, self._source.number, policy))
        weights = {name: np.array(each) for name, each in policy.weights.items()}
        file = PolicyFile(run.policy, net, weights, origins, run, True)
        return Bot(file, None, Search(0, 1.0, 0, 0), (), 0)


def _as_number(key: object, value: Any) -> float:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not (isinstance(key, str) and isinstance(number, numbers.Real)):
        raise WrongType(
            f"a callback may add numbers to its log, by name: not {key!r}: {value!r:.200}"
        )
    return float(number)
