"""puffer sweep"""

from collections.abc import Sequence
from contextlib import ExitStack

from puffer._core import bindings
from puffer.cli.arguments import Parser
from puffer.config.entries import Entry
from puffer.config.parameters import Parameter
from puffer.config.schema import Config
from puffer.errors import RunFailed
from puffer.report import formats
from puffer.store.files import user_path
from puffer.sweep.study import Sweep
from puffer.sweep.trials import Outcome, winner
from puffer.training.request import Request

WORKERS = Parameter(int, 1, "trials at once, sharing the CPUs", 1, 1024)


def sweep_command(arguments: list[str]) -> int:
    parser = Parser(
        "sweep",
        "Search the [sweep.*] ranges for score against time, for --sweep.max-runs trials.",
    )
    parser.add_argument("env", nargs="?")
    parser.add_config()
    parser.add_argument(
        "--sweep-dir",
        type=user_path,
        metavar="DIR",
        help="default: sweeps/ENV; one that holds a sweep goes on",
    )
    parser.add_number("workers", WORKERS)
    options, settings = parser.parse_with_settings(arguments)

    def configure(more: Sequence[Entry]) -> Config:
        return Request(options.env, options.config, [*settings, *more]).config()

    with ExitStack() as stack:
        return search(Sweep(configure, settings, options.sweep_dir, options.workers, stack))


def search(sweep: Sweep) -> int:
    bindings.defer_signals(True)
    for outcome in sweep.run():
        show(outcome)
    if sweep.done:
        print(f"\nthe best {sweep.space.metric} for the time taken:")
        for outcome in sweep.front():
            show(outcome)
        best = winner(sweep.done, sweep.space.sign)
        print(formats.printable(f"trial {best.number}'s settings are in {sweep.best_settings()}"))
    elif not bindings.deferred_signal():
        raise RunFailed(f"no trial finished: see {sweep.folder / 'trials'}")
    return 128 + bindings.deferred_signal() if bindings.deferred_signal() else 0


def show(outcome: Outcome) -> None:
    result = f"{formats.number(outcome.score):>8} in {formats.duration(outcome.seconds):>6}"
    print(
        formats.printable(f"trial {outcome.number:<4}{outcome.status:7}{result}  {outcome.detail}"),
        flush=True,
    )
