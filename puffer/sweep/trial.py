"""One trial: a `puffer train` of its own, so that no crash or hang can reach the sweep."""

import sys
from pathlib import Path

from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.report.history import read_history, series
from puffer.report.log import finite
from puffer.store.files import Folder, writing
from puffer.store.run_folder import RunFolder
from puffer.system.children import start_child


class TrialProcess:
    def __init__(self, config: Config, sweep: Folder, name: Path, threads: int, judge: str) -> None:
        """`judge` is the metric that gives its score at the end."""
        folder, self._judge = sweep.path / name, judge
        self._budget, self._run = config.train.total_timesteps, RunFolder(folder / "run")
        self.settings, self._output = folder / "settings.ini", folder / "output.txt"
        sweep.write(name / "settings.ini", format_ini(config).encode())
        with writing(folder):
            command = [sys.executable, "-m", "puffer", "train", f"--config={self.settings}"]
            command += [f"--run-dir={self._run.path}", f"--vec.num-threads={threads}"]
            if judge.startswith("eval/") and not config.eval.interval:
                command.append(f"--eval.interval={2**62}")  # at its end alone
            with self._output.open("ab") as output:
                self.process = start_child(command, stdout=output, stderr=output)

    def curve(self, metric: str) -> list[tuple[float, float, float]]:
        """The share of its budget, the seconds and the metric, at each row so far."""
        rows = read_history(self._run.metrics)
        if metric == "env/score" and rows and "selfplay/pool_size" in rows[0]:
            metric = self._judge  # against itself a policy's score says nothing
        pairs = zip(
            series(rows, "agent_steps", metric), series(rows, "uptime", metric), strict=False
        )
        return [(steps / self._budget, seconds, value) for (steps, value), (seconds, _) in pairs]

    def last_score(self) -> float | None:
        rows = read_history(self._run.metrics)
        return finite(rows[-1], self._judge) if rows else None

    def error_message(self) -> str:
        lines = self._output.read_text(errors="replace").splitlines()
        complaints = [line for line in lines if line.startswith("puffer: ")]
        return (complaints or lines or [f"status {self.process.returncode}"])[-1].removeprefix(
            "puffer: "
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
