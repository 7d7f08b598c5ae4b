"""The hook that writes checkpoints, and the policy beside them."""

import time
from collections.abc import Sequence

from puffer._core import bindings
from puffer.policy.files import encode_policy
from puffer.runs.folder import RunFolder
from puffer.runs.hooks import Hook
from puffer.system.storage import write_atomically
from puffer.training.trainer import Trainer


class Saving(Hook):
    """It comes after the `others`, whose state it saves with the trainer's."""

    def __init__(self, trainer: Trainer, folder: RunFolder | None, others: Sequence[Hook]) -> None:
        self._trainer, self._folder, self._others = trainer, folder, others
        self._saved_at = self._asked_at = time.monotonic()

    def is_due(self) -> bool:
        base, now = self._trainer.config.base, time.monotonic()
        next_chance, self._asked_at = 2 * now - self._asked_at, now  # if epochs keep their length
        overdue = next_chance - self._saved_at >= base.checkpoint_seconds
        return overdue or self._trainer.progress.epoch % base.checkpoint_interval == 0

    def after_epoch(self) -> None:
        bindings.enter_phase("writing a checkpoint")
        trainer, self._saved_at = self._trainer, time.monotonic()
        with trainer.feed.at_rest() as queued:
            state = trainer.state(queued)
            for hook in self._others:
                state |= hook.state()
            if folder := self._folder:
                keep, weights = trainer.config.base.keep_checkpoints, state["learner"]["weights"]
                folder.checkpoints.save(trainer.progress.epoch, state, keep)
                write_atomically(folder.policy, encode_policy(trainer.architecture, weights))
