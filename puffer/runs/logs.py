"""The hook that writes metrics.jsonl and episodes.jsonl, and feeds displays and trackers."""

import json
import math
import time

from puffer.report.log import Log, Reporter, recordable
from puffer.report.usage import Usage
from puffer.runs.folder import RunFolder
from puffer.runs.hooks import Hook
from puffer.system.state import State
from puffer.system.storage import Appender
from puffer.training.trainer import Trainer

LOG_SECONDS = 0.1
MILESTONES = 4  # even a run that lasts no time logs at each of these shares of its budget


class Logging(Hook):
    """A checkpoint notes how long the files were, and a resume cuts them back to that."""

    def __init__(self, trainer: Trainer, folder: RunFolder | None) -> None:
        self._trainer, self._folder, self._usage = trainer, folder, Usage()
        self._logged_at, self._milestone = -math.inf, 0
        self._files: list[Appender] = []  # the metrics, then any episodes; on rank 0 alone
        self.reporters: list[Reporter] = []
        self.latest: Log = {}  # the last value of every key

    def restore(self, checkpoint: State) -> None:
        if folder := self._folder:
            traced = self._trainer.config.base.trace_episodes or folder.episodes.exists()
            paths = [folder.metrics, folder.episodes] if traced else [folder.metrics]
            self._files = [*map(Appender, paths, checkpoint.get("log_bytes", (0, 0)))]
            self.latest = checkpoint.get("latest", {})

    def is_due(self) -> bool:
        passed, self._milestone = self._milestone, int(self._trainer.progress.fraction * MILESTONES)
        return self._milestone > passed or time.monotonic() - self._logged_at >= LOG_SECONDS

    def after_epoch(self) -> None:
        self._logged_at = time.monotonic()
        log = self._trainer.log() | self._usage.log()
        if self._files:
            self._files[0].append(json.dumps(row := recordable(log)) + "\n")
            self.latest |= row
        self._write_episodes()
        for reporter in self.reporters:
            reporter.report(log)

    def _write_episodes(self) -> None:
        if lines := self._trainer.take_trace():
            self._files[1].append(lines)

    def state(self) -> State:
        self._write_episodes()
        for file in self._files:
            file.sync()
        return {"log_bytes": [*(file.size for file in self._files), 0][:2], "latest": self.latest}

    def close(self) -> None:
        for file in self._files:
            file.close()
