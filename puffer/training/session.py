"""A whole run, from a request to a summary."""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from puffer._core import bindings
from puffer.algorithms.base import algorithm_of
from puffer.config.schema import BaseSettings
from puffer.envs.cpu import isa_for
from puffer.ranks import Ranks, under_torchrun
from puffer.report.log import Log, Reporter, RunInfo, announce
from puffer.report.trackers import open_trackers
from puffer.store.checkpoints import SavedRun
from puffer.store.files import Folder
from puffer.store.run_folder import STARTING, SUMMARY, RunFolder
from puffer.store.state import State
from puffer.training.callback import Callback
from puffer.training.delivery import Delivery
from puffer.training.evaluation import (
    Best,
    Evaluating,
    ExpertGames,
    Playing,
    check_evaluable,
    leaving_no_trace,
)
from puffer.training.logs import Logging
from puffer.training.loop import Deferral, Hook, run_epochs
from puffer.training.pacing import Clock, Pacing, on_the_clock, planned_steps, with_steps
from puffer.training.request import Request
from puffer.training.saving import KeepingSource, Saving, write_config
from puffer.training.scoring import Confirming, LastScore
from puffer.training.standing import standing
from puffer.training.trainer import Trainer

Summary = dict[str, Any]

HOW_TRAINED = ("backend", "threads", "isa", "precision", "ranks")

logger = logging.getLogger("puffer")


def train_run(
    request: Request,
    deferral: Deferral,
    display: Callable[[RunInfo], Reporter] | None = None,
    callback: Callable[[Log], object] | None = None,
) -> Summary:
    """Rank 0 alone reads and writes the run's folder, but for the journals of live task sources."""
    clock = Clock(request.startup)
    with ExitStack() as stack:
        ranks = stack.enter_context(closing(_join_ranks()))
        trainer, folder, saved = _prepare(request, ranks, clock, stack)
        own, is_resumed = folder if ranks.is_first else None, bool(saved)
        source = KeepingSource(trainer, own)
        listener = callback and Callback(callback, trainer, source, folder.path)
        hooks = _build_hooks(trainer, own, source, listener, clock, stack)
        trainer.start(folder)
        earlier = _open_record(trainer, own, hooks, saved)
        announce(f"training in {folder.path}")
        if is_resumed:
            _say_where_it_resumes(trainer, clock)
        elif clock.minutes:
            notice = "train.minutes = %g is about %s steps, which the clock will correct"
            logger.info(notice, clock.minutes, f"{trainer.progress.budget:,}")
        info = _describe(trainer, folder.path)
        if own:
            hooks.logging.trackers = open_trackers(trainer.config, info, own)
            hooks.logging.displays = [display(info)] if display else []
        for reporter in (*hooks.logging.trackers, *hooks.logging.displays):
            stack.callback(reporter.close)
        with deferral() as stop_signal:
            for hook in hooks.playing:
                hook.stop_signal = stop_signal
            run_epochs(trainer, hooks.in_order, stop_signal)
            summary = hooks.logging.latest | _outcome(trainer, info, folder, clock) | earlier
            for hook in hooks.playing:
                summary |= hook.outcome
            summary |= hooks.delivery.outcome
            _write_summary(own, summary)  # an expert that training never called may yet crash
            if more := standing(
                trainer, hooks.delivery, lambda: bool(stop_signal()) or clock.is_overdue()
            ):
                _write_summary(own, summary := summary | more)
            bindings.enter_phase("closing, with the run saved")
        if listener and listener.error:
            raise listener.error
        return summary


class _Hooks(NamedTuple):
    in_order: list[Hook]
    playing: list[Playing]
    logging: Logging
    saving: Saving
    delivery: Delivery


def _build_hooks(
    trainer: Trainer,
    folder: Folder | None,
    source: KeepingSource,
    callback: Callback | None,
    clock: Clock,
    stack: ExitStack,
) -> _Hooks:
    target, playing = trainer.config.train.stop_score, list[Playing]()
    if target is not None:
        playing.append(Confirming(trainer, target))
    if trainer.league and trainer.envs.has_expert:
        playing.append(ExpertGames(trainer, trainer.league))
    if best := Best(trainer, folder, source) if trainer.config.eval.interval else None:
        playing.append(Evaluating(trainer, best))
    last = [hook for hook in playing if isinstance(hook, Evaluating)]
    pacing = [Pacing(trainer, clock, folder, last)] if clock.minutes else []
    delivery = stack.enter_context(closing(Delivery(trainer, best)))
    playing.append(LastScore(trainer, delivery, clock.is_overdue))
    for hook in playing:
        stack.callback(hook.close)
    logs = stack.enter_context(closing(Logging(trainer, folder, playing, callback)))
    saved = [*pacing, delivery, *playing, logs, source]
    saving = Saving(trainer, folder, saved, delivery.policy)
    return _Hooks([*saved, saving], playing, logs, saving, delivery)


def _open_record(trainer: Trainer, folder: Folder | None, hooks: _Hooks, saved: State) -> Summary:
    """Brings the folder to where the run starts. The checkpoint, which may fail, comes first.
    Gives what its summary must keep."""
    for hook in hooks.in_order:
        hook.restore(saved)
    saved.clear()  # a checkpoint may be large
    earlier = _how_it_was_trained(folder) if folder and trainer.stop_reason else {}
    hooks.saving.after_epoch()
    if folder:
        write_config(trainer.config, folder)
        folder.remove(SUMMARY)
        folder.remove(STARTING)
    return earlier


def _write_summary(folder: Folder | None, summary: Summary) -> None:
    if folder:
        folder.write(SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")


def _say_where_it_resumes(trainer: Trainer, clock: Clock) -> None:
    steps, total = trainer.progress.steps, trainer.progress.budget
    if trainer.progress.is_over and clock.minutes:
        notice = "nothing is left to train: the run has had %.2g minutes, and train.minutes = %g "
        logger.warning(notice + "counts those", clock.spent / 60, clock.minutes)
    elif trainer.progress.is_over:
        logger.warning(
            "nothing is left to train: the run has made %s steps, and train.total_timesteps = %s "
            "counts those",
            f"{steps:,}",
            f"{total:,}",
        )
    else:
        logger.info("going on from step %s of %s", f"{steps:,}", f"{total:,}")


def _prepare(
    request: Request, ranks: Ranks, clock: Clock, stack: ExitStack
) -> tuple[Trainer, Folder, State]:
    """Gives the checkpoint too, or an empty one. Bad input is refused before a folder is made."""
    folder, found = request.claim_earlier_run(stack) if ranks.is_first else (None, None)
    shared = ranks.broadcast(found)
    earlier = SavedRun(*shared) if shared else None
    config, saved = request.config(earlier), (earlier and earlier.state) or {}
    bindings.watch_env(config.definition.name, config.base.stall_timeout)
    if config.guessed:
        request = with_steps(request, config, planned_steps(request, config, clock, ranks))
        with leaving_no_trace():
            config = request.config()
    config = on_the_clock(config, clock, saved)
    trainer = stack.enter_context(closing(Trainer(ranks.configure(config), ranks, saved)))
    check_evaluable(trainer)
    if ranks.is_first and not folder:
        folder = request.claim_new_folder(config, stack)
    path = ranks.broadcast(str(folder.path) if folder else "")
    return trainer, folder or stack.enter_context(closing(Folder(Path(path)))), saved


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
        total_steps=trainer.progress.budget,
        backend=trainer.learner.backend.name,
        threads=trainer.batch.pool.threads,
        isa=isa_for(trainer.precision),
        first_step=trainer.progress.steps,
        shown=algorithm_of(trainer.config).shown,
    )


def _how_it_was_trained(folder: Folder) -> Summary:
    """A resume that has nothing left to train must not put its own machine on record."""
    summary = RunFolder(folder.lasting_path).summary()
    return {key: summary[key] for key in HOW_TRAINED if key in summary}


def _outcome(trainer: Trainer, info: RunInfo, folder: Folder, clock: Clock) -> Summary:
    reason = trainer.stop_reason
    path = folder.lasting_path.resolve() if folder.has_moved else folder.path
    facts: Summary = {"stop_reason": reason, "backend": info.backend, "threads": info.threads}
    facts |= {"isa": info.isa, "precision": trainer.precision}
    facts |= {"ranks": trainer.ranks.size, "run_dir": str(path)}
    if clock.minutes:
        facts["minutes"] = clock.minutes
        facts["stop_reason"] = "minutes" if reason == "total_timesteps" else reason
    if reason == "out_of_tasks" and trainer.dealer:
        facts["stop_detail"] = trainer.dealer.ending
    return facts
