"""Running trials, and judging them: which is the best so far, and which cannot become it."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from puffer.config.ini import format_ini
from puffer.config.schema import Config
from puffer.report.log import finite, read_history, series
from puffer.store.files import Folder, writing
from puffer.store.run_folder import RunFolder
from puffer.system.processes import start_child

MIN_TRIALS_TO_PRUNE = 5
QUARTER_WAY, HALF_WAY = 0.25, 0.5
NEAR_BEST = 0.01  # of the best score; the quickest trial this near to it wins
Curve = Sequence[tuple[float, float, float]]


class TrialProcess:
    """A `puffer train` of its own, so that no crash or hang can reach the sweep."""

    def __init__(self, config: Config, sweep: Folder, name: Path, threads: int, judge: str) -> None:
        """`judge` is the metric that gives its score at the end."""
        folder, self._judge = sweep.path / name, judge
        self._budget, self._run = config.train.total_timesteps, RunFolder(folder / "run")
        self._seconds = 60 * (config.train.minutes or 0)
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
        return [
            (seconds / self._seconds if self._seconds else steps / self._budget, seconds, value)
            for (steps, value), (seconds, _) in pairs
        ]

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


@dataclass(frozen=True)
class Outcome:
    number: int
    status: str  # done, pruned or failed
    score: float | None = None
    seconds: float | None = None
    detail: str = ""
    half_way: float | None = None  # its score when half its budget was spent
    quarter_way: float | None = None


def score_at(curve: Curve, share_of_budget: float) -> float | None:
    return next((value for share, _, value in curve if share >= share_of_budget), None)


def winner(done: Sequence[Outcome], sign: int) -> Outcome:
    best = max(sign * (each.score or 0) for each in done)
    near = (each for each in done if sign * (each.score or 0) >= best - NEAR_BEST * abs(best))
    return min(near, key=lambda each: each.seconds or 0)


def is_hopeless(curve: Curve, done: Sequence[Outcome], sign: int) -> bool:
    """Among the trials that have finished, it was in the worst quarter after a quarter of its
    budget, or in the worse half after half; or it is behind the winner after thrice its time.

    Optuna's own pruners take one objective, and there are two here.
    """
    if len(done) < MIN_TRIALS_TO_PRUNE or not curve:
        return False
    earlier = [each.quarter_way for each in done], [each.half_way for each in done]
    for quartile, share in enumerate((QUARTER_WAY, HALF_WAY)):
        own, marks = score_at(curve, share), [sign * x for x in earlier[quartile] if x is not None]
        is_known = len(marks) >= MIN_TRIALS_TO_PRUNE
        if own is not None and is_known and sign * own < statistics.quantiles(marks)[quartile]:
            return True
    best, (_, seconds, value) = winner(done, sign), curve[-1]
    return seconds > 3 * (best.seconds or 0) and sign * value < sign * (best.score or 0)
