"""TensorBoard and Weights & Biases. Whatever one of them does, the run goes on."""

import contextlib
import functools
import logging
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from puffer._core.bindings import mark_progress
from puffer.config.schema import Config
from puffer.errors import BadInput, import_extra
from puffer.report.log import Log, Reporter, RunInfo, dict_get_default, recordable
from puffer.store.files import Folder

MAX_BACKLOG = 10_000  # rows
CLOSE_SECONDS = 30.0

logger = logging.getLogger("puffer")


def open_trackers(config: Config, info: RunInfo, folder: Folder) -> list[Reporter]:
    wanted: dict[str, Callable[[Path], Reporter]] = {}
    if config.base.tensorboard:
        wanted["TensorBoard"] = functools.partial(TensorBoard, info)
    if config.base.wandb:
        wanted["Weights & Biases"] = functools.partial(WeightsAndBiases, info, config=config)
    return [Isolated(name, build, folder) for name, build in wanted.items()]


class Isolated:
    """Builds and feeds a reporter on its own thread, so that it can neither raise nor block."""

    def __init__(self, name: str, build: Callable[[Path], Reporter], folder: Folder) -> None:
        self._name, self._build = name, build
        self._rows: queue.SimpleQueue[Log | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        try:
            with contextlib.ExitStack() as undo:
                # The thread may outlive the run's descriptor, whose number another run may take.
                self._folder = undo.enter_context(contextlib.closing(Folder(folder.lasting_path)))
                self._thread.start()
                undo.pop_all()
        except (RuntimeError, BadInput) as error:
            logger.warning("going on without %s: %s", name, error)

    def _serve(self) -> None:
        try:
            with (
                contextlib.closing(self._folder) as folder,
                contextlib.closing(self._build(folder.lasting_path)) as reporter,
            ):
                while (log := self._rows.get()) is not None:
                    reporter.report(log)
        except (Exception, SystemExit) as error:
            logger.warning("going on without %s: %s", self._name, error)

    def report(self, log: Log) -> None:
        if self._thread.is_alive() and self._rows.qsize() < MAX_BACKLOG:
            self._rows.put(recordable(log))

    def close(self) -> None:
        self._rows.put(None)
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._thread.is_alive() and time.monotonic() < deadline:
            mark_progress()
            self._thread.join(0.1)
        if self._thread.is_alive():
            logger.warning(
                "%s did not finish in %g s, and may lack the last rows", self._name, CLOSE_SECONDS
            )


class TensorBoard:
    """Uses TensorBoard's own writer, since torch's would import torch."""

    def __init__(self, info: RunInfo, folder: Path) -> None:
        writers = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._events = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._writer = writers.EventFileWriter(str(folder / "tensorboard"))
        # This has readers drop what an earlier process logged after the checkpoint.
        self._add(info.first_step + 1, session_log={"status": "START"})

    def _add(self, step: int, **content: Any) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, **content))

    def report(self, log: Log) -> None:
        if (step := dict_get_default(log, "agent_steps")) is not None:
            self._add(
                step, summary={"value": [{"tag": k, "simple_value": v} for k, v in log.items()]}
            )

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, info: RunInfo, folder: Path, config: Config) -> None:
        wandb, base = import_extra("wandb", "wandb"), config.base
        # The folder keeps the id, so that a resume continues the same run there.
        if not (id_file := folder / "wandb-id").exists():
            with contextlib.closing(Folder(folder)) as opened:
                opened.write(id_file.name, secrets.token_hex(6).encode())
        with _wandb_kept_in(folder / "wandb"):
            self._run = wandb.init(
                id=id_file.read_text().strip(),
                resume="allow",
                dir=str(folder),
                name=f"{info.env}/{info.folder.name}",
                project=base.wandb_project,
                group=base.wandb_group,
                tags=[base.tag] if base.tag else [],
                config={name: vars(section) for name, section in config.sections().items()}
                | {"env": config.env},
                allow_val_change=True,
                settings=wandb.Settings(console="off", silent=True),
            )
        self._run.define_metric("*", step_metric="agent_steps")

    def report(self, log: Log) -> None:
        self._run.log(log)

    def close(self) -> None:
        self._run.finish()


@contextlib.contextmanager
def _wandb_kept_in(folder: Path) -> Iterator[None]:
    """Its service starts with these variables, and would otherwise write in the home folder."""
    unset = [name for name in ("CACHE", "DATA") if f"WANDB_{name}_DIR" not in os.environ]
    os.environ.update({f"WANDB_{name}_DIR": str(folder / name.lower()) for name in unset})
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(f"WANDB_{name}_DIR", None)
