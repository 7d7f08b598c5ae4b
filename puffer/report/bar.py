"""The progress bar of `puffer.train`."""

import sys

from tqdm import tqdm

from puffer.report import formats
from puffer.report.log import Log, RunInfo, dict_get_default


class _Steps(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # or tqdm starts a thread that outlives the run


class Bar:
    """Plain text, which a notebook shows without any widget."""

    def __init__(self, info: RunInfo) -> None:
        self._total = info.total_steps
        self._bar = _Steps(
            desc=formats.printable(info.env),
            total=info.total_steps,
            initial=min(info.first_step, info.total_steps),
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=sys.stderr.isatty(),
        )

    def report(self, log: Log) -> None:
        bar, score = self._bar, dict_get_default(log, "env/score")
        if score is not None:
            bar.set_postfix_str(f"score {formats.number(score)}", refresh=False)
        steps: float = dict_get_default(log, "agent_steps", 0)
        bar.update(min(steps, self._total) - bar.n)

    def close(self) -> None:
        self._bar.close()
