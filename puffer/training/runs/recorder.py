"""Writing a run's folder as the run goes on."""

import json
from typing import Any

from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.report.log import Log, recordable
from puffer.sealed import State
from puffer.training.policies.architecture import Architecture
from puffer.training.policies.files import encode_policy
from puffer.training.runs.folder import RunFolder
from puffer.storage import Appender, sync_folder, write_atomically


class Recorder:
    """A checkpoint notes how long the logs were, and a resume cuts them back to that."""

    def __init__(self, folder: RunFolder, config: Config, saved: State | None) -> None:
        self._folder, self._keep = folder, config.base.keep_checkpoints
        write_atomically(folder.config, format_ini(config).encode())
        self._metrics = Appender(folder.metrics, saved["metrics_bytes"] if saved else 0)
        self.latest: Log = saved["latest"] if saved else {}  # the last value of every key
        sync_folder(folder.path)

    def report(self, log: Log) -> None:
        row = recordable(log)
        self._metrics.append(json.dumps(row) + "\n")
        self.latest |= row

    def checkpoint(self, epoch: int, state: State, architecture: Architecture) -> None:
        self._metrics.sync()
        logs = {"metrics_bytes": self._metrics.size, "latest": self.latest}
        self._folder.checkpoints.save(epoch, state | logs, self._keep)
        write_atomically(
            self._folder.policy, encode_policy(architecture, state["learner"]["weights"])
        )

    def summarize(self, facts: dict[str, Any]) -> dict[str, Any]:
        summary = self.latest | facts
        write_atomically(self._folder.summary, json.dumps(summary, indent=2).encode() + b"\n")
        return summary

    def close(self) -> None:
        self._metrics.close()
