"""puffer plot"""

from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.report import formats
from puffer.report.history import metric_key, read_history
from puffer.report.plots import plot_runs
from puffer.store.files import user_path
from puffer.store.outputs import Output
from puffer.store.run_folder import RunFolder


def main(arguments: list[str]) -> int:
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
