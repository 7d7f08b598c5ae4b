"""One trial: a `puffer train` of its own, so that no crash or hang can reach the sweep."""

import subprocess
import sys
from pathlib import Path

from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.report.history import read_history, series
from puffer.store.files import Folder, writing
from puffer.store.run_folder import RunFolder


class TrialProcess:
    def __init__(self, config: Config, sweep: Folder, name: Path, threads: int) -> None:
        folder = sweep.path / name
        self._budget, self._run = config.train.total_timesteps, RunFolder(folder / "run")
        self.settings, self._output = folder / "settings.ini", folder / "output.txt"
        sweep.write(name / "settings.ini", format_ini(config).encode())
        with writing(folder):
            command = [sys.executable, "-m", "puffer", "train", f"--config={self.settings}"]
            command += [f"--run-dir={self._run.path}", f"--vec.num-threads={threads}"]
            with self._output.open("wb") as output:
                self.process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )

    def curve(self, metric: str) -> list[tuple[float, float, float]]:
        """The share of its budget, the seconds and the metric, at each row so far."""
        rows = read_history(self._run.metrics)
        pairs = zip(
            series(rows, "agent_steps", metric), series(rows, "uptime", metric), strict=False
        )
        return [(steps / self._budget, seconds, value) for (steps, value), (seconds, _) in pairs]

    def last_words(self) -> str:
        lines = self._output.read_text(errors="replace").splitlines()
        complaints = [line for line in lines if line.startswith("puffer: ")]
        return (complaints or lines or [f"status {self.process.returncode}"])[-1].removeprefix(
            "puffer: "
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
