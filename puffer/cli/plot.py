"""puffer plot"""

from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.report import formats
from puffer.report.history import metric_key, read_history
from puffer.report.plots import plot_runs
from puffer.runs.folder import RunFolder
from puffer.system.storage import user_path


def main(arguments: list[str]) -> int:
    parser = Parser("plot", "Draw the score against steps and against seconds.")
    parser.add_argument("runs", nargs="*", default=["latest"], metavar="RUN")
    parser.add_argument(
        "--out", type=user_path, default=Path("plot.png"), metavar="FILE", help="default: plot.png"
    )
    parser.add_argument("--metric", default="score", help="any key of metrics.jsonl")
    options = parser.parse_intermixed_args(arguments)
    folders = map(RunFolder.find, options.runs)
    histories = {str(folder.path): read_history(folder.metrics) for folder in folders}
    plot_runs(histories, metric_key(options.metric), options.out)
    print(formats.printable(f"wrote {options.out}"))
    return 0
