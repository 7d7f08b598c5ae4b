"""train.minutes: a trial finds the steps that set a run's sizes, and the clock corrects its end.

The clock reaches training only through train.revisions, so a run's config.ini repeats it.
"""

import gc
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from puffer.algorithms.base import algorithm_of
from puffer.config.entries import Entry
from puffer.config.schema import Config
from puffer.envs.vector.actions import random_actions
from puffer.errors import BadInput
from puffer.ranks import ALONE, Ranks
from puffer.report.formats import duration
from puffer.report.log import announce
from puffer.store.files import Folder
from puffer.store.state import State
from puffer.training.evaluation import Playing, leaving_no_trace
from puffer.training.loop import Hook
from puffer.training.request import Request
from puffer.training.saving import write_config
from puffer.training.trainer import Trainer

TRIALS = 4  # at most. One lasts a hundredth of the time, and no more than a second
LOOKS = 20  # at the clock, over a run's time and over its steps
# Shares of the time: by which the end may be expected to miss, and by which a last score may pass.
TOLERANCE, OVERTIME = 0.02, 0.1

logger = logging.getLogger("puffer")


class Clock:
    """A run's time, over all its resumes. It has no end while `minutes` is None."""

    def __init__(self, spent: float = 0.0) -> None:
        self.began = time.monotonic() - spent
        self.minutes: float | None = None

    @property
    def seconds(self) -> float:
        return 60 * (self.minutes or 0)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    def is_overdue(self) -> bool:
        return bool(self.minutes) and self.spent > (1 + OVERTIME) * self.seconds


def planned_steps(request: Request, config: Config, clock: Clock, ranks: Ranks = ALONE) -> int:
    """Those that fit in the minutes of `config`, whose own are only a guess.

    The sizes follow the steps, and the speed follows the sizes: so each trial corrects the last.
    """
    announce("measuring the speed, for train.minutes")
    clock.minutes, steps, began = config.train.minutes, config.train.total_timesteps, clock.spent
    threads = {"vec.num_threads": config.vec.num_threads}
    for trial in range(TRIALS):
        # Bad input is for the run to refuse: its sizes are not the trial's.
        with leaving_no_trace(), suppress(BadInput):
            if trial:
                config = with_steps(request, config, steps).config().with_settings(threads)
            fitting = _speed(config, clock, ranks) * (clock.seconds - clock.spent)
            steps = ranks.broadcast(int(float(f"{max(fitting, 1):.2g}")))
        gc.collect()  # its threads and its memory
        is_close = 3 / 4 < steps / config.train.total_timesteps < 4 / 3
        if ranks.any(is_close or clock.spent - began > TOLERANCE * clock.seconds):
            break
    return steps


def with_steps(request: Request, config: Config, steps: int | str) -> Request:
    both = {"train.minutes": config.train.minutes, "train.total_timesteps": steps}
    entries = [Entry(key, value, "train.minutes") for key, value in both.items()]
    return replace(request, overrides=[*request.overrides, *entries])


def _speed(config: Config, clock: Clock, ranks: Ranks) -> float:
    """Steps a second, of a trainer that is thrown away. It claims no live task."""
    sets = {
        name: replace(each, source="procedural") if each.source.startswith("python:") else each
        for name, each in config.task_sets.items()
    }
    config = algorithm_of(config).for_timing(replace(config, task_sets=sets))
    with closing(Trainer(ranks.configure(config), ranks)) as trainer:
        steps, seconds = _one_step(trainer, clock)
        if ranks.any(seconds * trainer.config.train.horizon > min(TOLERANCE * clock.seconds, 10)):
            return steps * ranks.size / seconds  # a rollout is too dear, and envs are most of it
        trainer.start()
        began = clock.spent
        trainer.run_epoch()
        first, warm = trainer.progress.steps, clock.spent
        # The first epoch is the slowest. In torch it may be so by far.
        is_misleading = trainer.learner.backend.name == "torch"
        enough = min(clock.seconds / 100, 1)
        if ranks.any(warm - began > (OVERTIME * clock.seconds if is_misleading else enough)):
            return first / (warm - began)
        while not trainer.stop_reason:
            trainer.run_epoch()
            if ranks.any(clock.spent - began > enough):
                break
        later = trainer.progress.steps - first
        return later / (clock.spent - warm) if later else first / (warm - began)


def _one_step(trainer: Trainer, clock: Clock) -> tuple[int, float]:
    """Its agents and its seconds. The step before it may have compiled the env."""
    envs, rng = trainer.envs, np.random.default_rng(0)
    trainer.batch.start()
    for _ in range(2):
        actions = random_actions(envs.spaces, envs.layout.rows, rng, envs.rows.masks)
        agents, began = int(np.count_nonzero(envs.rows.active)), clock.spent
        envs.step(actions)
    return agents, clock.spent - began


def on_the_clock(config: Config, clock: Clock, saved: State) -> Config:
    """Moves the minutes to the clock. A resume goes on with its checkpoint's, unless it was given
    others, or steps."""
    earlier, train = saved.get("pacing"), config.train
    clock.minutes = train.minutes or (earlier["minutes"] if earlier and train.revisions else None)
    if not clock.minutes:
        return config
    if saved:
        clock.began -= earlier["spent"] if earlier else saved["progress"]["uptime"]
    revisions = (saved and train.revisions) or f"0:{train.total_timesteps}"
    return config.with_settings({"train.minutes": None, "train.revisions": revisions})


class Pacing(Hook):
    """Moves the budget to where the latest speed will have brought the run when its time is up."""

    may_extend = True

    def __init__(
        self, trainer: Trainer, clock: Clock, folder: Folder | None, last: Sequence[Playing]
    ) -> None:
        """The `last` play once more after the last epoch."""
        self._trainer, self._clock, self._folder, self._last = trainer, clock, folder, last
        self._looks = deque[tuple[float, int, int]](maxlen=4)  # seconds, steps and epoch
        self._speed, self._has_warned = 0.0, False

    def restore(self, checkpoint: State) -> None:
        progress = self._trainer.progress
        self._looks.append((self._clock.spent, progress.steps, progress.epoch))
        if progress.steps:
            known = checkpoint.get("pacing", {}).get("speed")
            self._speed = known or progress.steps / progress.uptime
            self._revise(progress.steps / progress.epoch)

    def state(self) -> State:
        clock = self._clock
        return {"pacing": {"minutes": clock.minutes, "spent": clock.spent, "speed": self._speed}}

    def is_due(self) -> bool:
        progress, (seconds, steps, _) = self._trainer.progress, self._looks[-1]
        return (
            progress.is_over
            or progress.steps - steps >= progress.budget / LOOKS
            or self._clock.spent - seconds >= self._clock.seconds / LOOKS
        )

    def after_epoch(self) -> None:
        trainer, progress, now = self._trainer, self._trainer.progress, self._clock.spent
        is_stopping = trainer.stop_reason not in (None, "total_timesteps")
        if is_stopping or progress.epoch == self._looks[-1][2]:
            return
        self._looks.append((now, progress.steps, progress.epoch))
        seconds, steps, epochs = np.subtract(self._looks[-1], self._looks[0]).tolist()
        is_first, self._speed = not self._speed, steps / seconds
        if (
            is_first
            and not progress.is_over
            and self._speed * self._clock.seconds > progress.budget
        ):
            self._looks.popleft()  # a learner may only gather steps at first
        else:
            self._revise(steps / epochs)
        if seconds / epochs > self._clock.seconds / 3 and not self._has_warned:
            self._has_warned = True
            notice = "an epoch takes %s, and a run cannot end within one: train.minutes is rough"
            logger.warning(notice, duration(seconds / epochs))

    def _revise(self, epoch_steps: float) -> None:
        """The run ends with the epoch that is nearest to its time."""
        trainer, clock, steps = self._trainer, self._clock, self._trainer.progress.steps
        left = clock.seconds - clock.spent - sum(each.seconds for each in self._last)
        budget = steps + max(round(self._speed * left - epoch_steps / 2), 0)
        change = abs(budget - max(trainer.progress.budget, steps))
        is_off = change > TOLERANCE * clock.seconds * self._speed
        if budget := trainer.ranks.broadcast(budget if is_off else 0):
            trainer.revise(budget)
            write_config(trainer.config, self._folder)
