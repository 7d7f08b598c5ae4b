"""Naming what the process is doing: for the user at start-up, and for the watchdog."""

import contextlib
import logging
from collections.abc import Iterator

from puffer._core import bindings

logger = logging.getLogger("puffer")


def announce(phase: str) -> None:
    bindings.enter_phase(phase)
    logger.info("%s", phase)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For work that repeats, whose phases and notices have been seen."""

    def refuse(record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)
