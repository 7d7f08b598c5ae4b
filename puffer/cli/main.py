"""The entry point. Little is imported here, so that signals are handled from the first moment."""

import gc
import importlib
import os
import sys
import time

from puffer._core import bindings

BEGAN = time.monotonic()

# Each is the function NAME_command of a module, which is imported only then.
COMMANDS = {
    "train": ("train", "train a policy"),
    "eval": ("evaluate", "play a trained policy, and report its score"),
    "compare": ("evaluate", "score two players on the same episodes"),
    "match": ("evaluate", "play two policies against each other"),
    "play": ("export", "watch a policy in a browser, or play against it"),
    "export": ("export", "write a policy as a C header, an ONNX model or a page"),
    "bench": ("bench", "measure steps per second"),
    "envs": ("envs", "list the bundled envs"),
    "new": ("new", "write a small env to start from"),
    "check": ("check", "test an env under sanitizers"),
    "plot": ("plot", "draw the score of runs"),
    "sweep": ("sweep", "search for better settings"),
    "doctor": ("doctor", "report what this machine allows"),
}


class ImportsAreProgress:
    """An import hook that finds nothing. Torch can take longer to import than a stall may last."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        bindings.mark_progress()


def usage() -> str:
    lines = [f"  {name:8}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: puffer COMMAND [--help]", "       puffer --version", "", *lines])


def run(arguments: list[str]) -> int:
    from puffer.cli.console import complain, show_notices
    from puffer.errors import BadInput, RunFailed, suggestion

    show_notices()
    try:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(usage(), file=sys.stdout if arguments else sys.stderr, flush=True)
            return 0 if arguments else 2
        if arguments[0] == "--version":
            from puffer.cli.doctor import version_of

            print("puffer", version_of("puffer-runtime"), flush=True)
            return 0
        if arguments[0] not in COMMANDS:
            raise BadInput(f"unknown command {arguments[0]!r}{suggestion(arguments[0], COMMANDS)}")
        gc.disable()  # what imports make lasts, and tracing it is a tenth of a short run
        module = importlib.import_module(f"puffer.cli.{COMMANDS[arguments[0]][0]}")
        gc.freeze()
        gc.enable()
        status: int = getattr(module, f"{arguments[0]}_command")(arguments[1:])
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return 1
    except (BadInput, RunFailed, MemoryError, OSError, ImportError) as error:
        complain(str(error) or "out of memory")
        return 2 if isinstance(error, BadInput) else 1


def main() -> None:
    bindings.start_watchdog()
    sys.meta_path.insert(0, ImportsAreProgress())
    # Where threads are denied, numpy's import dies starting OpenBLAS's. Nothing here needs them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from puffer.cli.console import drop_unwritable, open_closed_streams

    open_closed_streams()
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        bindings.watch_env("", 0)
        drop_unwritable(sys.stdout)
        drop_unwritable(sys.stderr)
