"""A whole run: its folder, its trainer, and the logs and checkpoints between epochs."""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.report.log import Reporter, RunInfo
from puffer.report.usage import Usage
from puffer.sealed import State
from puffer.training.phases import announce
from puffer.training.ranks import Ranks
from puffer.training.runs.folder import RunFolder
from puffer.training.runs.recorder import Recorder
from puffer.training.runs.request import Request, check_resumable, refuse_if_used
from puffer.training.trainer import Trainer
from puffer.vector.machine import current_isa

LOG_SECONDS = 0.1
MILESTONES = 4  # even a run that lasts no time logs at each of these shares of its budget

Summary = dict[str, Any]


def train_run(request: Request, display: Callable[[RunInfo], Reporter] | None = None) -> Summary:
    with contextlib.ExitStack() as stack:
        ranks = Ranks()
        folder, saved = request.folder_to_resume(), None
        if folder:
            stack.callback(folder.release)
            folder.claim()
        config = request.config(folder)
        bindings.watch_env(config.definition.name, config.base.stall_timeout)
        if folder:
            announce(f"restoring {folder.path}")
            if saved := folder.checkpoints.load_newest():
                check_resumable(config, saved)
        trainer = Trainer(config, ranks, saved)
        stack.callback(trainer.close)
        if not folder:
            folder = (
                RunFolder(request.run_dir)
                if request.run_dir
                else RunFolder.new(config.definition.name)
            )
            stack.callback(folder.release)
            folder.claim()
            refuse_if_used(folder)
        recorder = stack.enter_context(contextlib.closing(Recorder(folder, config, saved)))
        trainer.start()
        run = Run(trainer, recorder, folder, saved)
        announce(f"training in {folder.path}")
        reporters = [stack.enter_context(contextlib.closing(display(run.info)))] if display else []
        return run.finish(reporters)


class Run:
    def __init__(
        self, trainer: Trainer, recorder: Recorder, folder: RunFolder, saved: State | None
    ) -> None:
        self._trainer, self._recorder, self._progress = trainer, recorder, trainer.progress
        self._config: Config = trainer.config
        self._usage = Usage()
        self.info = RunInfo(
            env=self._config.definition.name,
            folder=folder.path,
            total_steps=self._config.train.total_timesteps,
            backend=trainer.learner.backend.name,
            threads=trainer.parts.pool.threads,
            isa=current_isa(),
        )
        self._logged_epoch = self._first_epoch = self._progress.epoch
        self._logged_at, self._milestone = -np.inf, 0
        self._checkpoint()

    def finish(self, reporters: Sequence[Reporter]) -> Summary:
        stop_signal = 0
        bindings.defer_signals(True)
        for _ in self._trainer.epochs():
            stop_signal, log_due, checkpoint_due = self._agree_on_what_is_due()
            if stop_signal:
                break
            if log_due:
                self._log(reporters)
            if checkpoint_due:
                self._checkpoint()
        if self._progress.epoch != self._logged_epoch:
            self._log(reporters)
        if self._progress.epoch != self._first_epoch:
            self._checkpoint()
        reason = signal.Signals(stop_signal).name if stop_signal else self._trainer.stop_reason
        info = self.info
        facts = {"stop_reason": reason, "backend": info.backend, "threads": info.threads}
        return self._recorder.summarize(facts | {"isa": info.isa, "run_dir": str(info.folder)})

    def _agree_on_what_is_due(self) -> tuple[int, bool, bool]:
        """Clocks and signals differ between ranks, which must all take the same steps."""
        base, progress, now = self._config.base, self._progress, time.monotonic()
        milestone = int(progress.fraction * MILESTONES)
        due = [
            bindings.deferred_signal() == signal.SIGINT,
            bindings.deferred_signal() == signal.SIGTERM,
            now - self._logged_at >= LOG_SECONDS or milestone > self._milestone,
            now - self._saved_at >= base.checkpoint_seconds
            or progress.epoch % base.checkpoint_interval == 0,
        ]
        self._milestone = milestone
        interrupted, terminated, log, checkpoint = self._trainer.ranks.sum(
            np.array(due, float)
        ).tolist()
        stop_signal = signal.SIGTERM if terminated else signal.SIGINT if interrupted else 0
        return stop_signal, bool(log), bool(checkpoint)

    def _log(self, reporters: Sequence[Reporter]) -> None:
        self._logged_at, self._logged_epoch = time.monotonic(), self._progress.epoch
        log = self._trainer.log() | self._usage.log()
        for reporter in (self._recorder, *reporters):
            reporter.report(log)

    def _checkpoint(self) -> None:
        bindings.enter_phase("writing a checkpoint")
        self._saved_at = time.monotonic()
        trainer = self._trainer
        self._recorder.checkpoint(self._progress.epoch, trainer.state(), trainer.parts.architecture)
