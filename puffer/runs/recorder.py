"""Writing a run's folder as the run goes on."""

import json
from pathlib import Path
from typing import Any

from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.policy.architecture import Architecture
from puffer.policy.files import encode_policy
from puffer.report.log import Log, recordable
from puffer.runs.env_copy import keep_copy
from puffer.runs.folder import RunFolder
from puffer.system.state import State
from puffer.system.storage import Appender, sync_folder, write_atomically


class Recorder:
    """A checkpoint notes how long the logs were, and a resume cuts them back to that."""

    def __init__(self, path: Path, config: Config, saved: State | None) -> None:
        self._folder, self._keep = RunFolder(path), config.base.keep_checkpoints
        write_atomically(self._folder.config, format_ini(config).encode())
        keep_copy(config.definition, self._folder.env)
        metrics_bytes, episodes_bytes = saved["log_bytes"] if saved else (0, 0)
        self._metrics = Appender(self._folder.metrics, metrics_bytes)
        self._episodes = None
        if config.base.trace_episodes or self._folder.episodes.exists():
            self._episodes = Appender(self._folder.episodes, episodes_bytes)
        self._latest: Log = saved["latest"] if saved else {}  # the last value of every key
        sync_folder(path)

    def record(self, log: Log, trace: str) -> None:
        row = recordable(log)
        self._metrics.append(json.dumps(row) + "\n")
        self._latest |= row
        if self._episodes:
            self._episodes.append(trace)

    def checkpoint(self, epoch: int, state: State, trace: str, architecture: Architecture) -> None:
        self._metrics.sync()
        if self._episodes:
            self._episodes.append(trace)
            self._episodes.sync()
        sizes = [self._metrics.size, self._episodes.size if self._episodes else 0]
        self._folder.checkpoints.save(
            epoch, state | {"log_bytes": sizes, "latest": self._latest}, self._keep
        )
        write_atomically(
            self._folder.policy, encode_policy(architecture, state["learner"]["weights"])
        )

    def summarize(self, facts: dict[str, Any]) -> dict[str, Any]:
        summary = self._latest | facts
        write_atomically(self._folder.summary, json.dumps(summary, indent=2).encode() + b"\n")
        return summary

    def close(self) -> None:
        self._metrics.close()
        if self._episodes:
            self._episodes.close()
