"""Which instruction set's builds this process runs."""

import functools
import logging
import os

from puffer._core import bindings
from puffer.envs.building.isa_table import ISAS
from puffer.errors import BadInput, suggestion

logger = logging.getLogger("puffer")


@functools.cache  # a virtual machine is slow to answer
def supported_isas() -> tuple[str, ...]:
    """The fastest comes last."""
    return tuple(name for name in ISAS if bindings.runs_isa(name))


def current_isa() -> str:
    isas = supported_isas()
    isa = os.environ.get("PUFFER_ISA", "").lower() or isas[-1]
    if isa not in isas:
        raise BadInput(f"PUFFER_ISA={isa}: this CPU runs {', '.join(isas)}{suggestion(isa, isas)}")
    return isa


def isa_for(precision: str) -> str:
    """AMX multiplies only in bfloat16, so nothing else asks the system for it."""
    isa = current_isa()
    if isa == "amx" and not (precision == "bfloat16" and amx_works()):
        return ISAS[isa].extends
    return isa


@functools.cache
def amx_works() -> bool:
    if obstacle := bindings.start_tiles("amx"):
        logger.warning("this CPU has AMX, but it is not used: %s", obstacle)
    return not obstacle
