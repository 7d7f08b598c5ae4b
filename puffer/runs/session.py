"""A whole run: its folder, its trainer, and the logs and checkpoints between epochs."""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.building.isa import current_isa
from puffer.config.schema import BaseSettings
from puffer.report.announce import announce
from puffer.report.log import Reporter, RunInfo
from puffer.report.trackers import open_trackers
from puffer.report.usage import Usage
from puffer.runs.recorder import Recorder
from puffer.runs.request import Earlier, Request
from puffer.training.ranks import Ranks, under_torchrun
from puffer.training.trainer import Trainer

LOG_SECONDS = 0.1
MILESTONES = 4  # even a run that lasts no time logs at each of these shares of its budget

Summary = dict[str, Any]


def train_run(request: Request, display: Callable[[RunInfo], Reporter] | None = None) -> Summary:
    """Rank 0 alone reads and writes the run's folder, but for the journals of live task sources."""
    with contextlib.ExitStack() as stack:
        ranks = stack.enter_context(contextlib.closing(_join_ranks()))
        leads = ranks.rank == 0
        found = request.claim_earlier_run(stack) if leads else None
        shared = ranks.broadcast({"earlier": found})["earlier"]
        earlier = Earlier(*shared) if shared else None
        config, saved = request.config(earlier), earlier.state if earlier else None
        bindings.watch_env(config.definition.name, config.base.stall_timeout)
        ranks.configure(config)
        trainer = stack.enter_context(contextlib.closing(Trainer(config, ranks, saved)))

        path = earlier.path if earlier else leads and request.claim_new_folder(config, stack)
        folder = Path(ranks.broadcast({"path": path})["path"])
        recorder = Recorder(folder, trainer.config, saved) if leads else None
        if recorder:
            stack.callback(recorder.close)
        trainer.start(folder / "tasks")
        run = Run(trainer, recorder, folder)
        del found, shared, earlier, saved  # a checkpoint may be large
        announce(f"training in {folder}")
        reporters = open_trackers(config, run.info) if leads else []
        reporters += [display(run.info)] if display and leads else []
        for reporter in reporters:
            stack.callback(reporter.close)
        return run.finish(reporters)


def _join_ranks() -> Ranks:
    bindings.watch_env("", BaseSettings.stall_timeout)
    if not under_torchrun():
        return Ranks()
    announce("joining the other ranks")
    from puffer.training.distributed import TorchRanks

    return TorchRanks(BaseSettings.stall_timeout)


class Run:
    def __init__(self, trainer: Trainer, recorder: Recorder | None, folder: Path) -> None:
        self._trainer, self._recorder, self._progress = trainer, recorder, trainer.progress
        self._usage = Usage()
        self.info = RunInfo(
            env=trainer.config.definition.name,
            folder=folder,
            total_steps=trainer.config.train.total_timesteps,
            backend=trainer.learner.backend.name,
            threads=trainer.parts.pool.threads,
            isa=current_isa(),
            first_step=self._progress.steps,
        )
        self._first_epoch = self._progress.epoch
        self._logged_at, self._milestone = -np.inf, 0
        self._checkpoint()
        self._asked_at = time.monotonic()

    def finish(self, reporters: Sequence[Reporter]) -> Summary:
        stop_signal = 0
        bindings.defer_signals(True)
        for _ in self._trainer.epochs():
            stop_signal, log_due, checkpoint_due = self._agree_on_what_is_due()
            if stop_signal or self._trainer.stop_reason:
                break
            if log_due:
                self._log(reporters)
            if checkpoint_due:
                self._checkpoint()
        if self._progress.epoch != self._first_epoch:
            self._checkpoint(last_words=lambda: self._log(reporters))
        summary = self._summarize(stop_signal)
        bindings.enter_phase("closing, with the run saved")
        bindings.defer_signals(False)
        return summary

    def _agree_on_what_is_due(self) -> tuple[int, bool, bool]:
        """Clocks and signals differ between ranks, which must all take the same steps."""
        base, progress, now = self._trainer.config.base, self._progress, time.monotonic()
        milestone = int(progress.fraction * MILESTONES)
        next_chance, self._asked_at = 2 * now - self._asked_at, now  # if epochs keep their length
        due = [
            bindings.deferred_signal() == signal.SIGINT,
            bindings.deferred_signal() == signal.SIGTERM,
            now - self._logged_at >= LOG_SECONDS or milestone > self._milestone,
            next_chance - self._saved_at >= base.checkpoint_seconds
            or progress.epoch % base.checkpoint_interval == 0,
        ]
        self._milestone = milestone
        votes = self._trainer.ranks.sum(np.array(due, float))
        interrupted, terminated, log, checkpoint = votes.tolist()
        stop_signal = signal.SIGTERM if terminated else signal.SIGINT if interrupted else 0
        return stop_signal, bool(log), bool(checkpoint)

    def _log(self, reporters: Sequence[Reporter]) -> None:
        self._logged_at = time.monotonic()
        log, trace = self._trainer.log() | self._usage.log(), self._trainer.take_trace()
        if self._recorder:
            self._recorder.record(log, trace)
        for reporter in reporters:
            reporter.report(log)

    def _checkpoint(self, last_words: Callable[[], None] | None = None) -> None:
        bindings.enter_phase("writing a checkpoint")
        self._saved_at = time.monotonic()
        trainer = self._trainer
        with trainer.at_rest() as state:
            if last_words:
                last_words()
            trace = trainer.take_trace()
            if self._recorder:
                self._recorder.checkpoint(
                    self._progress.epoch, state, trace, trainer.parts.architecture
                )

    def _summarize(self, stop_signal: int) -> Summary:
        info, dealer = self.info, self._trainer.parts.dealer
        reason = signal.Signals(stop_signal).name if stop_signal else self._trainer.stop_reason
        facts = {
            "stop_reason": reason,
            "backend": info.backend,
            "threads": info.threads,
            "isa": info.isa,
            "ranks": self._trainer.ranks.size,
            "run_dir": str(info.folder),
        }
        if reason == "out_of_tasks" and dealer:
            facts["stop_detail"] = dealer.ending
        return self._recorder.summarize(facts) if self._recorder else facts
