"""Naming what the process is doing: for the user at start-up, and for the watchdog."""

import logging

from puffer._core import bindings

logger = logging.getLogger("puffer")


def announce(phase: str) -> None:
    bindings.enter_phase(phase)
    logger.info("%s", phase)
