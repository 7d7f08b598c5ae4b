"""A whole run, from a request to a summary."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from puffer._core import bindings
from puffer.building.isa import current_isa
from puffer.config.ini import format_ini
from puffer.config.schema import BaseSettings
from puffer.report.announce import announce
from puffer.report.log import Reporter, RunInfo
from puffer.report.trackers import open_trackers
from puffer.runs.env_copy import keep_copy
from puffer.runs.folder import RunFolder
from puffer.runs.hooks import run_epochs
from puffer.runs.logs import Logging
from puffer.runs.request import Earlier, Request
from puffer.runs.saving import Saving
from puffer.system.storage import sync_folder, write_atomically
from puffer.training.ranks import Ranks, under_torchrun
from puffer.training.trainer import Trainer

Summary = dict[str, Any]


def train_run(request: Request, display: Callable[[RunInfo], Reporter] | None = None) -> Summary:
    """Rank 0 alone reads and writes the run's folder, but for the journals of live task sources."""
    with ExitStack() as stack:
        ranks = stack.enter_context(closing(_join_ranks()))
        leads = ranks.rank == 0
        found = request.claim_earlier_run(stack) if leads else None
        shared = ranks.broadcast({"earlier": found})["earlier"]
        earlier = Earlier(*shared) if shared else None
        config, saved = request.config(earlier), earlier.state if earlier else None
        bindings.watch_env(config.definition.name, config.base.stall_timeout)
        ranks.configure(config)
        trainer = stack.enter_context(closing(Trainer(config, ranks, saved)))

        path = earlier.path if earlier else leads and request.claim_new_folder(config, stack)
        folder = RunFolder(Path(ranks.broadcast({"path": path})["path"]))
        logging = stack.enter_context(closing(Logging(trainer, folder if leads else None)))
        saving = Saving(trainer, folder if leads else None, [logging])
        if leads:
            write_atomically(folder.config, format_ini(trainer.config).encode())
            keep_copy(config.definition, folder.env)
            sync_folder(folder.path)
        logging.restore(saved or {})
        trainer.start(folder.path / "tasks")
        del found, shared, earlier, saved  # a checkpoint may be large
        saving.after_epoch()
        announce(f"training in {folder.path}")
        info = _describe(trainer, folder.path)
        if leads:
            logging.reporters = open_trackers(config, info) + ([display(info)] if display else [])
        for reporter in logging.reporters:
            stack.callback(reporter.close)
        bindings.defer_signals(True)
        reason = run_epochs(trainer, [logging, saving])
        summary = logging.latest | _outcome(trainer, info, reason)
        if leads:
            write_atomically(folder.summary, json.dumps(summary, indent=2).encode() + b"\n")
        bindings.enter_phase("closing, with the run saved")
        bindings.defer_signals(False)
        return summary


def _join_ranks() -> Ranks:
    bindings.watch_env("", BaseSettings.stall_timeout)
    if not under_torchrun():
        return Ranks()
    announce("joining the other ranks")
    from puffer.training.distributed import TorchRanks

    return TorchRanks(BaseSettings.stall_timeout)


def _describe(trainer: Trainer, folder: Path) -> RunInfo:
    return RunInfo(
        env=trainer.config.definition.name,
        folder=folder,
        total_steps=trainer.config.train.total_timesteps,
        backend=trainer.learner.backend.name,
        threads=trainer.batch.pool.threads,
        isa=current_isa(),
        first_step=trainer.progress.steps,
    )


def _outcome(trainer: Trainer, info: RunInfo, reason: str | None) -> Summary:
    facts = {"stop_reason": reason, "backend": info.backend, "threads": info.threads}
    facts |= {"isa": info.isa, "ranks": trainer.ranks.size, "run_dir": str(info.folder)}
    if reason == "out_of_tasks" and trainer.dealer:
        facts["stop_detail"] = trainer.dealer.ending
    return facts
