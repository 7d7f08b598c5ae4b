"""puffer plot: a metric against steps and against seconds."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from puffer.cli.arguments import Parser
from puffer.errors import BadInput, import_extra
from puffer.report import formats
from puffer.report.intervals import mean_with_margin
from puffer.report.log import Log, metric_key, read_history, series
from puffer.store.files import user_path
from puffer.store.outputs import Output
from puffer.store.run_folder import RunFolder

AXES = {"agent_steps": "agent steps", "uptime": "seconds"}


def plot_command(arguments: list[str]) -> int:
    parser = Parser("plot", "Draw the score against steps and against seconds.")
    parser.add_argument(
        "runs", nargs="*", default=["latest"], metavar="RUN", help="a run, or a folder of seeds"
    )
    parser.add_argument(
        "--out", type=user_path, default=Path("plot.png"), metavar="FILE", help="default: plot.png"
    )
    parser.add_argument(
        "--metric", help="any key of metrics.jsonl; default: score, or selfplay/elo"
    )
    parser.add_force()
    options = parser.parse_intermixed_args(arguments)
    kind = options.out.suffix.lower()
    output = Output(options.out, kind, options.force)
    histories = {}
    for name in options.runs:
        seeds = RunFolder(user_path(name)).seeds() if name != "latest" else []
        runs = seeds or [RunFolder.find(name)]
        label = f"{name} ({formats.several(len(seeds), 'seed')})" if seeds else str(runs[0].path)
        histories[label] = [read_history(run.metrics) for run in runs]
    rated = all(rows and "selfplay/elo" in rows[-1] for runs in histories.values() for rows in runs)
    metric = metric_key(options.metric or ("selfplay/elo" if rated else "score"))
    output.write(plot_runs(histories, metric, kind.removeprefix(".")))
    print(formats.printable(f"wrote {options.out}"))
    return 0


def plot_runs(histories: Mapping[str, list[list[Log]]], metric: str, kind: str) -> bytes:
    """Each name has the rows of one or more seeds. `kind` is a picture format, such as png."""
    for name, seeds in histories.items():
        if not any(series(rows, key, metric) for key in AXES for rows in seeds):
            raise BadInput(f"{name} has logged no {metric}")
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(10, 4), layout="constrained")
    if kind not in (kinds := figure.canvas.get_supported_filetypes()):
        raise BadInput(f"--out must end in one of .{', .'.join(kinds)}")
    for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), AXES.items(), strict=True):
        lines = []
        for seeds in histories.values():
            x, mean, margin = curve_of([series(rows, key, metric) for rows in seeds])
            lines += axes.plot(x, mean, marker="." if len(x) < 20 else "")
            color = lines[-1].get_color()
            axes.fill_between(x, mean - margin, mean + margin, color=color, alpha=0.2, linewidth=0)
        axes.set(xlabel=label, ylabel=_literal(metric), xlim=0)
        axes.grid(alpha=0.3)
    axes.legend(lines, list(map(_literal, histories)), fontsize="small")
    try:
        figure.savefig(content := io.BytesIO(), format=kind, dpi=120)
    except RuntimeError as error:  # .pgf needs TeX
        raise BadInput(f"cannot draw a .{kind} file: {error}") from None
    return content.getvalue()


def curve_of(seeds: list[list[tuple[float, float]]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and its margin at each x. A seed that has ended keeps its last value, so that the
    curve does not jump as the quick ones leave it."""
    curves = [np.array(points).T for points in seeds if points] or [np.empty((2, 0))]
    x = np.unique(np.concatenate([x for x, _ in curves]))
    if len(curves) == 1:
        return curves[0][0], *mean_with_margin([curves[0][1]])
    x = x[x >= max(own[0] for own, _ in curves)]
    return x, *mean_with_margin([np.interp(x, *curve) for curve in curves])


def _literal(text: str) -> str:
    """Matplotlib reads $...$ as mathematics."""
    return formats.printable(text).replace("$", r"\$")
