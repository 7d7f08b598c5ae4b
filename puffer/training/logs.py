"""The hook that writes metrics.jsonl and episodes.jsonl, and feeds displays and trackers."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from puffer.report.log import Log, Reporter, dict_get_default, recordable, row_in
from puffer.store.files import Appender, Folder
from puffer.store.run_folder import METRICS, TRACE
from puffer.store.state import State
from puffer.system.machine import peak_memory_mb
from puffer.training.loop import Hook, Interval
from puffer.training.trainer import Trainer

LOG_SECONDS = 0.1
MILESTONES = 4  # even a run that lasts no time logs at each of these shares of its budget
ROW_SHARE = 0.002  # of a run's age lies between two rows, once that is more than LOG_SECONDS
LONGEST_GAP = 60.0  # seconds
LAG_LOGS = 1000  # a row's lags are over at most this many logs


class Logging(Hook):
    """A checkpoint notes how long the files were, and a resume cuts them back to that.

    `displays` get up to ten logs a second. `trackers` get those that become rows of metrics.jsonl.
    What the `others` have to add always makes a row, or joins the one that its step has.
    """

    def __init__(
        self,
        trainer: Trainer,
        folder: Folder | None,
        others: Sequence[Hook],
        callback: Callable[[Log], Log] | None,
    ) -> None:
        self._others, self._callback = others, callback
        self._interval = Interval(trainer.config.base.log_interval, trainer.progress)
        self._epoch = self._row_epoch = -1
        self._trainer, self._folder, self._usage = trainer, folder, Usage()
        self._logged_at, self._milestone = -math.inf, 0
        self._metrics: Appender | None = None  # on rank 0 alone, as is the trace
        self._trace: Appender | None = None
        self._since_row: deque[Log] = deque(maxlen=LAG_LOGS)
        self._added = Log()  # the last that the others gave, which displays go on showing
        self.displays: list[Reporter] = []
        self.trackers: list[Reporter] = []
        self.latest: Log = {}  # the last value of every key in a row

    def restore(self, checkpoint: State) -> None:
        if not (folder := self._folder):
            return
        metrics_bytes, trace_bytes = checkpoint["log_bytes"] if checkpoint else (0, 0)
        self._metrics = Appender(folder, METRICS, metrics_bytes)
        if self._trainer.config.base.trace_episodes or (trace_bytes and TRACE in folder.names()):
            self._trace = Appender(folder, TRACE, trace_bytes)
        self.latest = checkpoint["latest"] if checkpoint else {}
        self._row_epoch = dict_get_default(self.latest, "epoch", -1)

    def _milestones_passed(self) -> int:
        progress = self._trainer.progress
        return MILESTONES * progress.steps // progress.budget

    def _is_timely(self) -> bool:
        is_late = time.monotonic() - self._logged_at >= LOG_SECONDS
        return is_late or self._milestones_passed() > self._milestone

    def is_due(self) -> bool:
        wanted = self._callback or self._interval.is_due() or any(h.is_due() for h in self._others)
        return bool(wanted or self._is_timely())

    def after_epoch(self) -> None:
        trainer, added, is_timely = self._trainer, Log(), self._is_timely()
        self._milestone = self._milestones_passed()
        for hook in self._others:
            added |= hook.take_log()
        log = trainer.log() | self._usage.log() | added
        if self._callback and trainer.progress.epoch > self._epoch:
            added |= (own := self._callback(log))
            log |= own
        self._epoch = trainer.progress.epoch
        self._added |= added
        self._write_episodes()
        if is_timely or trainer.stop_reason:
            self._logged_at = time.monotonic()
            for display in self.displays:
                display.report(self._added | log)
        if self._metrics:
            self._since_row.append(log)
            is_new = trainer.progress.epoch > self._row_epoch
            if added or (is_new and self._wants_row(is_timely)):
                self._write_row(self._metrics, added)
            elif is_new and trainer.stop_reason:
                self.latest |= recordable(log)
        self._interval.mark()

    def _wants_row(self, is_timely: bool) -> bool:
        reason, age = self._trainer.stop_reason or "", self._trainer.progress.uptime
        if self._trainer.config.base.log_interval:  # a signal comes at no step that others share
            return self._interval.is_due() or bool(reason and not reason.startswith("SIG"))
        gap = min(ROW_SHARE * age, LONGEST_GAP)
        waited = age - dict_get_default(self.latest, "uptime", -math.inf)
        return bool(reason) or (is_timely and (gap <= LOG_SECONDS or waited >= gap))

    def _write_row(self, file: Appender, added: Log) -> None:
        logs, self._row_epoch = list(self._since_row), self._trainer.progress.epoch
        self._since_row.clear()
        row = recordable(logs[-1])
        for key, over in (("collector/lag_mean", np.mean), ("collector/lag_max", max)):
            if key in row:
                row[key] = over([dict_get_default(log, key, 0) for log in logs])  # type: ignore[operator]
        last, steps = row_in(file.last), self._trainer.progress.steps
        if dict_get_default(last, "agent_steps") == steps:
            row = recordable(added) if dict_get_default(last, "epoch") == self._row_epoch else row
            file.replace_last(json.dumps(last | row) + "\n")
        else:
            file.append(json.dumps(row) + "\n")
        self.latest |= row
        for tracker in self.trackers:
            tracker.report(row | {"agent_steps": steps})

    def _write_episodes(self) -> None:
        lines = self._trainer.take_trace()
        if lines and self._trace:
            self._trace.append(lines)

    def state(self) -> State:
        self._write_episodes()
        files = (self._metrics, self._trace)
        for file in filter(None, files):
            file.sync()
        return {"log_bytes": [file.size if file else 0 for file in files], "latest": self.latest}

    def close(self) -> None:
        for file in filter(None, (self._metrics, self._trace)):
            file.close()


class Usage:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def log(self) -> Log:
        cpus = (time.process_time() - self._cpu) / (time.monotonic() - self._wall)
        return {"util/cpus": cpus, "util/peak_memory_mb": peak_memory_mb()}
