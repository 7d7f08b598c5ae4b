"""The hook of [eval]: it plays the newest weights on envs of its own, and keeps the best."""

import contextlib
import dataclasses
import json
import logging
import math
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from puffer._core import bindings
from puffer.errors import BadInput
from puffer.policy.files import policy_file, read_description
from puffer.report.announce import quietly
from puffer.report.log import Log, dict_get_default
from puffer.runs.hooks.base import Hook, Interval
from puffer.runs.hooks.saving import description
from puffer.runs.hooks.source import KeepingSource
from puffer.runs.playing.episodes import play_episodes
from puffer.runs.playing.player import Player, with_env
from puffer.store.files import Folder
from puffer.store.run_folder import BEST
from puffer.store.state import State
from puffer.training.trainer import Trainer

LONGEST_EPISODE = 100_000  # steps; then it reports those that have ended

logger = logging.getLogger("puffer")


def _player(trainer: Trainer) -> Player:
    config, weights = with_env(trainer.config, trainer.config.eval.env), trainer.learner.version
    return Player(
        "[eval]", config, trainer.architecture, weights, config.eval.greedy, trainer.batch.pool
    )


def check_evaluable(trainer: Trainer) -> None:
    if trainer.config.eval.interval and trainer.config.eval.env:
        with _leaving_no_trace():
            _player(trainer).open_envs(1).close()


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Python envs in this process may draw from the global streams."""
    torch = sys.modules.get("torch")
    streams = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    with quietly():
        yield
    random.setstate(streams[0])
    np.random.set_state(streams[1])
    if torch:
        torch.set_rng_state(streams[2])


class Evaluating(Hook):
    """Every evaluation plays the same seeds, so scores differ by the policy alone. Every rank
    plays them, so none waits for another."""

    def __init__(self, trainer: Trainer, folder: Folder | None, source: KeepingSource) -> None:
        self._trainer, self._folder, self._source = trainer, folder, source
        self._settings = settings = trainer.config.eval
        self._interval = Interval(settings.interval, trainer.progress)
        rules = dataclasses.replace(settings, interval=None)
        self._rules = json.loads(json.dumps(dataclasses.asdict(rules)))
        self._best, self._log = -math.inf, Log()
        self._played_at, self._gave_up = trainer.progress.epoch, False
        self.stop_signal: Callable[[], int] = lambda: 0

    def restore(self, checkpoint: State) -> None:
        """The best file may be newer than the checkpoint, and so keeps its own score."""
        self._interval.passed = checkpoint.get("evaluated", self._interval.passed)
        with contextlib.suppress(BadInput, KeyError):
            judged = read_description(self._folder.path / BEST)["eval"] if self._folder else {}
            self._best = judged["score"] if judged["rules"] == self._rules else -math.inf

    def state(self) -> State:
        return {"evaluated": self._interval.passed}

    def is_due(self) -> bool:
        return self._interval.is_due()

    def after_epoch(self) -> None:
        trainer = self._trainer
        is_last = trainer.stop_reason and trainer.progress.epoch > self._played_at
        if self.stop_signal() or not (self.is_due() or is_last):
            return
        with trainer.feed.at_rest(), _leaving_no_trace():
            result = play_episodes(_player(trainer), self._settings.episodes, self._gives_up)
        bindings.enter_phase("logging")
        if self.stop_signal():
            return
        self._interval.mark()
        self._played_at = trainer.progress.epoch
        self._log = {f"eval/{key}": value for key, value in result.items()}
        if result["episodes"] < self._settings.episodes and not self._gave_up:
            self._gave_up = True
            logger.warning("[eval] left out episodes that did not end: set --eval.env.max-steps")
        if (score := dict_get_default(result, "score", -math.inf)) > self._best:
            self._keep(score)

    def _gives_up(self, steps: int) -> bool:
        return bool(steps >= LONGEST_EPISODE or self.stop_signal())

    def _keep(self, score: float) -> None:
        self._best, trainer = score, self._trainer
        if self._folder:
            about = description(trainer, self._source.state()["source"])
            about["eval"] = {"score": score, "steps": trainer.progress.steps, "rules": self._rules}
            self._folder.write(BEST, *policy_file(about, trainer.learner.version.weights))

    def take_log(self) -> Log:
        log, self._log = self._log, {}
        return log
