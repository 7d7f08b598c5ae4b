"""The live view of a run on a terminal."""

import contextlib
import math
import time
from collections.abc import Iterable, Sequence

from rich import box
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from puffer.report import formats
from puffer.report.formats import drains
from puffer.report.log import Log, RunInfo, finite, team_scores

WIDTH = 96
MAX_ROWS = 12
HISTORY = 1024
DRAW_SECONDS = 0.25
FIRST_FRAMES = 6  # are drawn however fast they come, so that a very short run still moves

_LOSSES = ("policy", "value", "entropy", "approx_kl", "clip_fraction", "explained_variance")
_EPISODES = ("score", "perf", "episode_return", "episode_length")
_RATINGS = ("elo", "win_rate", "pool_size")


def sparkline(values: Sequence[float], width: int, marks: str = "▁▂▃▄▅▆▇█") -> str:
    if not values:
        return formats.DASH
    count = min(width, len(values))
    shown = [values[(i + 1) * len(values) // count - 1] for i in range(count)]
    low, span = min(shown), max(shown) - min(shown)
    return "".join(marks[round((v - low) / span * (len(marks) - 1)) if span else 0] for v in shown)


class Dashboard:
    """It draws on the caller's thread, and starts none."""

    def __init__(self, info: RunInfo, console: Console | None = None) -> None:
        self._info, self._log = info, Log()
        self._charted = "env/score"
        self._scores: list[float] = []
        self._stride = self._reports = 1  # the history keeps every `stride`th score
        self._drawn_at, self._stale = -math.inf, False
        self._live = Live(console=console, auto_refresh=False)
        with contextlib.suppress(OSError):
            self._live.start()
        self._draw()

    def report(self, log: Log) -> None:
        self._log, self._stale = log, True
        self._reports += 1
        self._charted = "selfplay/elo" if "selfplay/pool_size" in log else "env/score"
        if (score := finite(log, self._charted)) is not None and self._reports % self._stride == 0:
            self._scores.append(score)
        if len(self._scores) > HISTORY:
            self._scores, self._stride = self._scores[::2], 2 * self._stride
        if self._reports <= FIRST_FRAMES or time.monotonic() - self._drawn_at >= DRAW_SECONDS:
            self._draw()

    def close(self) -> None:
        if self._stale:
            self._live.update(self._panel())
        with contextlib.suppress(OSError):
            self._live.stop()

    def _draw(self) -> None:
        if not drains(self._live.console.file):
            return
        self._drawn_at, self._stale = time.monotonic(), False
        with contextlib.suppress(OSError):  # a terminal that went away must not end the run
            self._live.update(self._panel(), refresh=True)

    def _panel(self) -> Panel:
        info, console = self._info, self._live.console
        width = min(WIDTH, console.width)
        # Tables keep their whole width, and move to another row where there is too little.
        losses = [name for name in _LOSSES if f"loss/{name}" in self._log]
        has_any = any(key.startswith("loss/") for key in self._log)
        tables = (
            self._run(),
            self._numbers("loss/", losses if has_any else _LOSSES),
            self._numbers("env/", _EPISODES),
        )
        judged = [self._numbers("eval/", _EPISODES)] if "eval/episodes" in self._log else []
        rated = [self._numbers("selfplay/", _RATINGS)] if self._charted != "env/score" else []
        columns = Columns([*tables, *rated, *judged], padding=(0, 2), expand=True)
        marks = "_.-=+*#@" if console.options.ascii_only else "▁▂▃▄▅▆▇█"
        history = Text.assemble(
            (f"{self._charted.partition('/')[2]:6}", "dim"),
            (sparkline(self._scores, max(width - 10, 1), marks), "green"),
        )
        threads = formats.several(info.threads, "thread")
        title = f"puffer | {info.env} | {info.backend} | {threads} | {info.isa}"
        return Panel(
            Group(self._progress(), "", columns, "", history),
            title=Text(formats.printable(title), "bold"),
            subtitle=Text(formats.printable(info.folder), "dim"),
            box=box.ROUNDED,
            border_style="cyan",
            width=width,
        )

    def _progress(self) -> RenderableType:
        total, steps = formats.budget(self._log, self._info), finite(self._log, "agent_steps")
        left = formats.duration(formats.seconds_left(self._log, total))
        row = Table.grid(padding=(0, 2), expand=True)
        row.add_column(ratio=1)
        caption = f"{formats.count(steps)} / {formats.count(total)} steps, {left} left"
        row.add_row(ProgressBar(total, steps or 0, complete_style="cyan"), Text(caption))
        return row

    def _run(self) -> RenderableType:
        log, uptime = self._log, finite(self._log, "uptime")

        def share(key: str) -> str:
            seconds = finite(log, key)
            return f"{seconds / uptime:.0%}" if seconds is not None and uptime else formats.DASH

        rows = [
            ("SPS", formats.count(finite(log, "SPS"))),
            ("uptime", formats.duration(uptime)),
            ("epoch", formats.number(finite(log, "epoch"))),
            ("collecting", share("perf/collect")),
            ("learning", share("perf/learn")),
            ("CPUs", formats.number(finite(log, "util/cpus"))),
            ("memory, MB", formats.count(finite(log, "util/peak_memory_mb"))),
        ]
        return _table("run", rows, value_width=7)

    def _numbers(self, prefix: str, always: Sequence[str]) -> RenderableType:
        present = (key.removeprefix(prefix) for key in self._log if key.startswith(prefix))
        teams = (key.removeprefix(prefix) for key in team_scores(self._log, prefix))
        own = (name for name in present if "/" not in name or not team_scores(self._log, prefix))
        names = list(dict.fromkeys([*always, *teams, *own]))[:MAX_ROWS]
        return _table(
            prefix[:-1], ((n, formats.number(finite(self._log, prefix + n))) for n in names)
        )


def _table(title: str, rows: Iterable[tuple[str, str]], value_width: int = 10) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(overflow="fold")
    table.add_column(no_wrap=True, justify="right", min_width=value_width)
    table.add_row(Text(title, "bold cyan"))
    for name, value in rows:
        table.add_row(Text(formats.printable(name), "dim"), Text(value))
    return table
