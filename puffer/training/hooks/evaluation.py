"""The hook for [eval], which scores the newest weights and keeps the best."""

import logging
import math

import numpy as np

from puffer.playing.episodes import LONGEST_EPISODE
from puffer.policy.weights import Weights
from puffer.report.log import Log
from puffer.store.state import State
from puffer.training.hooks.base import Interval
from puffer.training.hooks.best import Best
from puffer.training.hooks.playing import Playing
from puffer.training.trainer import Trainer

logger = logging.getLogger("puffer")


class Evaluating(Playing):
    """[eval]. In self-play a policy's score against itself says nothing, so there it meets random
    play, and then the best so far."""

    def __init__(self, trainer: Trainer, best: Best) -> None:
        super().__init__(trainer)
        self._best, self._settings = best, trainer.config.eval
        self._interval = Interval(self._settings.interval, trainer.progress)
        self._played_at, self._log = 0, Log()

    def restore(self, checkpoint: State) -> None:
        if last := checkpoint.get("evaluation"):
            self._interval.passed, self._played_at = last["steps"], last["epoch"]

    def state(self) -> State:
        return {"evaluation": {"steps": self._interval.passed, "epoch": self._played_at}}

    def is_due(self) -> bool:
        trainer = self._trainer
        is_last = trainer.stop_reason and trainer.progress.epoch > self._played_at
        return bool(self._interval.is_due() or is_last)

    def after_epoch(self) -> None:
        trainer, best, had_cut = self._trainer, self._best, self._has_cut
        if trainer.was_signalled or not self.is_due():
            return
        newest = trainer.learner.version.weights
        with self._between_epochs():
            result, merit = self._play(newest)
            # Its score is not stored, since the env or these settings may have changed.
            to_beat = (
                self._play(best.weights)[1] if best.weights and best.merit is None else best.merit
            )
            lead = self._lead_over_best(newest, len(merit)) if "win_rate" in result else 0.0
        if self._was_interrupted():
            return
        if self._has_cut and not had_cut:
            logger.warning(
                "[eval] cut episodes short: each is allowed %s steps", f"{LONGEST_EPISODE:,}"
            )
        self._interval.mark()
        self._played_at, best.merit = trainer.progress.epoch, to_beat
        self._log = {f"eval/{key}": value for key, value in result.items()}
        is_better = (merit > -math.inf) & (to_beat is None or merit + lead >= to_beat)
        if is_better.all():
            best.replace(newest, merit, result["score"])
        elif is_better.any():
            best.replace_teams(is_better, newest, merit)

    def _lead_over_best(self, newest: Weights, merits: int) -> float | np.ndarray:
        best = self._best
        if best.steps >= self._trainer.progress.steps:  # a resume goes over old ground
            return -math.inf
        if not best.weights:
            return 0.0
        level = 0.5 if merits == 1 else self._play(best.weights, best.weights)[1]
        return np.asarray(self._play(newest, best.weights)[1] - level)

    def take_log(self) -> Log:
        log, self._log = self._log, {}
        return log
