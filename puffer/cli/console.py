"""Messages on standard error, and results on standard output."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from puffer.report import formats


def open_closed_streams() -> None:
    """Otherwise the next file opened would take the number, and what an env prints with it."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def drop_unwritable(stream: TextIO) -> None:
    """Python would try to write it again at exit, and change the status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(message: str) -> None:
    text = "\n".join(map(formats.printable, message.expandtabs().split("\n")))
    with contextlib.suppress(OSError):
        print(f"puffer: {text}", file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            complain(record.getMessage())
            return
        with contextlib.suppress(OSError):
            print(formats.printable(record.getMessage()), flush=True)


def show_notices() -> None:
    logger = logging.getLogger("puffer")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.WARNING)


def show_phases() -> None:
    """On standard output, so that bad input leaves one line on standard error."""
    logging.getLogger("puffer").setLevel(logging.INFO)


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """Sends what envs and libraries print to standard error, so that JSON stands alone."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        import ctypes

        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def show_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    width = max(map(len, result), default=0)
    for key, value in result.items():
        text = formats.number(value) if isinstance(value, float) else str(value)
        print(formats.printable(f"{key:{width}}  {text}"))


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = [*dict.fromkeys(key for row in rows for key in row if row[key] is not None)]
    cells = ([row.get(key, "") for key in keys] for row in rows)
    lines = [
        keys,
        *([formats.number(x) if isinstance(x, float) else str(x) for x in row] for row in cells),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        print(formats.printable("  ".join(map(str.rjust, line, widths))))
