"""A metric against steps and against seconds."""

from collections.abc import Mapping
from pathlib import Path

from puffer.errors import BadInput, explained, import_extra
from puffer.report import formats
from puffer.report.history import series
from puffer.report.log import Log

AXES = {"agent_steps": "agent steps", "uptime": "seconds"}


def plot_runs(histories: Mapping[str, list[Log]], metric: str, out: Path) -> None:
    for name, rows in histories.items():
        if not any(series(rows, key, metric) for key in AXES):
            raise BadInput(f"{name} has logged no {metric}")
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(10, 4), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), AXES.items(), strict=True):
        lines = []
        for rows in histories.values():
            points = series(rows, key, metric)
            lines += axes.plot(
                [x for x, _ in points], [y for _, y in points], marker="." * (len(points) < 20)
            )
        axes.set(xlabel=label, ylabel=_literal(metric), xlim=0)
        axes.grid(alpha=0.3)
    axes.legend(lines, list(map(_literal, histories)), fontsize="small")
    try:
        figure.savefig(out, dpi=120)
    except OSError as error:
        raise explained(error, f"cannot write {out}") from None
    except ValueError as error:
        raise BadInput(f"cannot write {out}: {error}") from None


def _literal(text: str) -> str:
    """Matplotlib reads $...$ as mathematics."""
    return formats.printable(text).replace("$", r"\$")
