"""The hooks that write checkpoints, the policy beside them, and the copy of a user's env."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from puffer._core import bindings
from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.envs.source_copy import (
    BUILD_INI,
    NEWEST,
    add_copy,
    copied_source,
    files_of,
    files_unlike,
)
from puffer.envs.vector.library import EnvLibrary
from puffer.policy.files import Origin, describe_policy
from puffer.policy.weights import Weights
from puffer.store.checkpoints import save_checkpoint, weights_file
from puffer.store.files import Folder, writing
from puffer.store.run_folder import CONFIG, POLICY
from puffer.store.state import State
from puffer.system.imports import with_home
from puffer.training.loop import Hook
from puffer.training.trainer import Trainer

# Between checkpoints lies a share of the process's age, but at least some seconds, and long enough
# that saving takes only a share of the time.
AGE_SHARE, LEAST_SECONDS, COST_SHARE = 0.05, 2.0, 0.02

logger = logging.getLogger("puffer")


class Snapshot(NamedTuple):
    """A policy that the run has had."""

    weights: Weights
    steps: int
    learned: list[State]  # as Algorithm.described

    @classmethod
    def of(cls, trainer: Trainer) -> "Snapshot":
        learner, progress = trainer.learner, trainer.progress
        return cls(learner.version.weights, progress.steps, learner.described(progress.fraction))


def description(trainer: Trainer, source: int, policy: Snapshot) -> dict[str, Any]:
    """Its env is the run's copy of that number."""
    config, env = trainer.config, trainer.config.definition
    reference = "" if isinstance(env, EnvLibrary) and env.binary.own_files else env.reference
    attributes = {} if isinstance(env, EnvLibrary) else config.last_scheduled
    parameters = config.env if attributes else config.env | config.last_scheduled
    made = env.name, reference, parameters, attributes, source
    known: State = {"reports_scores": env.reports_scores, "defaults": config.env_defaults}
    known["gamma"] = config.train.gamma
    origins = [
        Origin(*made, algorithm=config.train.algorithm, **known | learned)
        for learned in policy.learned
    ]
    return describe_policy(trainer.architecture, origins)


def write_config(config: Config, folder: Folder | None) -> None:
    if folder:
        folder.write(CONFIG, with_home(format_ini(config)).encode())


class Saving(Hook):
    """It comes after the `others`, whose state it saves with the trainer's."""

    def __init__(
        self,
        trainer: Trainer,
        folder: Folder | None,
        others: Sequence[Hook],
        delivered: Callable[[], Snapshot],
    ) -> None:
        self._trainer, self._folder, self._others = trainer, folder, others
        self._delivered = delivered
        self._started = self._saved_at = time.monotonic()
        self._cost = math.inf  # seconds; it stays so on the ranks that write nothing

    def is_due(self) -> bool:
        base, now = self._trainer.config.base, time.monotonic()
        next_chance = now + self._trainer.timings.epoch_seconds  # if epochs keep their length
        gap = max(AGE_SHARE * (now - self._started), LEAST_SECONDS, self._cost / COST_SHARE)
        overdue = next_chance - self._saved_at >= min(gap, base.checkpoint_seconds)
        return overdue or self._trainer.progress.epoch % base.checkpoint_interval == 0

    def after_epoch(self) -> None:
        bindings.enter_phase("writing a checkpoint")
        trainer, self._saved_at = self._trainer, time.monotonic()
        with trainer.feed.at_rest() as queued:
            began = time.monotonic()
            state = trainer.state(queued)
            for hook in self._others:
                state |= hook.state()
            if self._folder:
                self._write(self._folder, state)
                self._cost = min(time.monotonic() - began, 2 * self._cost)  # a disk may stall once

    def _write(self, folder: Folder, state: State) -> None:
        trainer, config, policy = self._trainer, self._trainer.config, self._delivered()
        about = description(trainer, state["source"], Snapshot.of(trainer))
        state |= {"config": format_ini(config), "policy": about}
        trainer.learner.save_beside(folder)
        save_checkpoint(folder, trainer.progress.epoch, state, config.base.keep_checkpoints)
        about = description(trainer, state["source"], policy)
        folder.write(POLICY, *weights_file(about, policy.weights))


class KeepingSource(Hook):
    """A changed source is copied with the first checkpoint that it has had a part in."""

    def __init__(self, trainer: Trainer, folder: Folder | None) -> None:
        self._progress, self._env = trainer.progress, trainer.config.definition
        self._folder = folder
        self.number, self._due_at = 0, 0
        self._unsaved: dict[Path, bytes] = {}

    def is_due(self) -> bool:
        return False

    def restore(self, checkpoint: State) -> None:
        env, self.number = self._env, checkpoint["source"] if checkpoint else 0
        if not (self._folder and isinstance(env, EnvLibrary) and env.binary.own_files):
            return
        run = self._folder.path
        if env.source.path.is_relative_to(run.resolve() / NEWEST):
            return  # it is the copy
        files = files_of(env)
        if not (changed := files_unlike(files, run, self.number)):
            return
        self._unsaved = files
        if checkpoint and copied_source(run, self.number):
            self._due_at = self._progress.epoch + 1
            logger.warning(
                "%s has changed: any further training uses the new file, "
                "and the weights saved so far keep the old one",
                "[build]" if changed[0] == BUILD_INI else changed[0],
            )

    def state(self) -> State:
        if self._folder and self._unsaved and self._progress.epoch >= self._due_at:
            with writing(self._folder.path / NEWEST):
                self.number = add_copy(self._folder, self._unsaved)
            self._unsaved = {}
        return {"source": self.number}
